//! Which services share a store.

use tokio::time::advance;
use tower_ballast::LastGoodStore;

use crate::common::secs;
use crate::support::{Fixture, create_layer, declined};

#[tokio::test(start_paused = true)]
async fn services_wrapped_by_one_layer_never_mix_their_responses() {
    let layer = create_layer();
    let [first, second, third] = [&layer, &layer, &layer.clone()].map(Fixture::new);
    first.succeed(1, 10).await;
    second.succeed(1, 20).await;
    assert_eq!(
        [
            first.get_stale_value(1).await,
            second.get_stale_value(1).await,
            third.get_stale_value(1).await
        ],
        [Some(10), Some(20), None]
    );
}

#[tokio::test(start_paused = true)]
async fn a_given_store_outlives_each_service_and_shares_refusals() {
    let layer = create_layer().store(LastGoodStore::new(10));
    Fixture::new(&layer).succeed(1, 10).await;
    assert_eq!(Fixture::new(&layer).get_stale_value(1).await, Some(10));
    Fixture::new(&layer).call(1, declined()).await;
    assert_eq!(Fixture::new(&layer).get_stale_value(1).await, None);
}

#[tokio::test(start_paused = true)]
async fn layers_that_share_a_store_apply_their_own_ttl() {
    let store = LastGoodStore::new(10);
    let [strict, lenient] =
        [1, 60].map(|ttl| Fixture::new(&create_layer().ttl(secs(ttl)).store(store.clone())));
    strict.succeed(1, 10).await;
    advance(secs(30)).await;
    assert_eq!(
        (strict.get_stale_value(1).await, lenient.get_stale_value(1).await),
        (None, Some(10))
    );
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_forget_the_key_that_is_being_served() {
    let store = LastGoodStore::new(10);
    let layer = create_layer().store(store.clone());
    layer.subscribe(move |_| store.forget(&1));
    let fixture = Fixture::new(&layer);
    fixture.succeed(1, 10).await;
    assert_eq!(
        (fixture.get_stale_value(1).await, fixture.get_stale_value(1).await),
        (Some(10), None)
    );
}
