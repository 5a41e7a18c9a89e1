//! Calls that complete out of order.

use tower_ballast::LastGoodStore;
use tower_ballast::testing::Step;

use crate::common::secs;
use crate::support::CallSummary::{Fresh, Stale};
use crate::support::{Fixture, create_layer, declined};

#[tokio::test(start_paused = true)]
async fn a_slow_call_gets_its_own_response_and_leaves_the_newer_value() {
    let fixture = Fixture::new(&create_layer());
    let slow = fixture.start_call(1, Step::ok(10).after(secs(2)));
    fixture.succeed(1, 20).await;
    assert_eq!(Fresh(10), slow.await.into());
    assert_eq!(fixture.fail(1).await, Stale(20, secs(2)));
}

#[tokio::test(start_paused = true)]
async fn a_slow_failure_is_served_with_the_newer_value_and_a_slow_refusal_leaves_it() {
    let fixture = Fixture::new(&create_layer());
    let (refusal, failure) =
        (fixture.start_call(1, declined()), fixture.start_call(1, Step::fail()));
    fixture.succeed(1, 20).await;
    refusal.await.unwrap_err();
    assert_eq!(failure.await.unwrap().into_inner(), 20);
}

#[tokio::test(start_paused = true)]
async fn an_older_call_does_not_restore_a_refused_key_and_a_newer_one_does() {
    let fixture = Fixture::new(&create_layer());
    let (same_key, other_key) =
        (fixture.start_call(1, Step::ok(10)), fixture.start_call(2, Step::ok(20)));
    fixture.call(1, declined()).await;
    tokio::try_join!(same_key, other_key).unwrap();
    assert_eq!(fixture.stored_keys(3).await, [2]);
    fixture.succeed(1, 30).await;
    assert_eq!(fixture.get_stale_value(1).await, Some(30));
}

#[tokio::test(start_paused = true)]
async fn a_late_refusal_does_not_shorten_the_reach_of_a_newer_one() {
    let fixture = Fixture::new(&create_layer());
    let (oldest, between) =
        (fixture.start_call(1, declined()), fixture.start_call(1, Step::ok(10)));
    fixture.call(1, declined()).await;
    oldest.await.unwrap_err();
    between.await.unwrap();
    assert_eq!(fixture.get_stale_value(1).await, None);
}

#[tokio::test(start_paused = true)]
async fn an_older_call_does_not_restore_what_was_forgotten_manually() {
    type Forget = fn(&LastGoodStore<u32, u64>);
    for (forget, left) in [((|store| store.forget(&1)) as Forget, &[2][..]), (|s| s.clear(), &[])] {
        let store = LastGoodStore::new(1_000);
        let fixture = Fixture::new(&create_layer().store(store.clone()));
        fixture.succeed(1, 10).await;
        fixture.succeed(2, 20).await;
        let slow = fixture.start_call(1, Step::ok(11));
        forget(&store);
        slow.await.unwrap();
        assert_eq!((&fixture.stored_keys(3).await[..], store.len()), (left, left.len()));
        fixture.succeed(1, 12).await;
        assert_eq!(fixture.get_stale_value(1).await, Some(12));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_stays_forgotten_through_a_flood_of_other_refusals() {
    let fixture = Fixture::new(&create_layer().capacity(10));
    let slow = fixture.start_call(0, Step::ok(10));
    for key in 0..1_000 {
        fixture.call(key, declined()).await;
    }
    slow.await.unwrap();
    assert_eq!(fixture.get_stale_value(0).await, None);
}

#[tokio::test(start_paused = true)]
async fn one_key_that_is_refused_over_and_over_does_not_keep_others_from_being_stored() {
    let fixture = Fixture::new(&create_layer().capacity(10));
    let slow = fixture.start_call(1, Step::ok(10));
    for _ in 0..1_000 {
        fixture.call(2, declined()).await;
    }
    slow.await.unwrap();
    assert_eq!(fixture.get_stale_value(1).await, Some(10));
}
