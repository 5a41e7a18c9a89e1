//! The inputs that a node reads: fresh, stale, derived or missing.

use std::time::Duration;

use tower_ballast::cycle::Freshness::{Derived, Fresh, LastGood};
use tower_ballast::cycle::{Key, SkipReason, node_fn};
use tower_ballast::{FailurePolicy, Tier};

use crate::support::{A, B, C, Fixture, Hook, node};

#[tokio::test(start_paused = true)]
async fn the_output_of_a_node_whose_breaker_is_open_is_read_as_stale() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("memory", "SF").with_output(A)).tier(Tier::Knowledge).done().unwrap();
    fixture
        .add_scripted(node("reader", "S").with_input(A))
        .tier(Tier::Perception)
        .reads(&A)
        .done()
        .unwrap();
    fixture.run_ticks(6).await;
    let summary = fixture.tick_at(1_000).await;
    assert_eq!(summary.skipped["memory"].to_string(), "circuit_open");
    assert_eq!(fixture.last_input("reader"), Some((1, LastGood, 1_000)));
    assert_eq!(summary.degraded_keys, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn of_a_recent_an_expired_and_an_unwritten_key_only_the_first_is_there() {
    let mut fixture = Fixture::new();
    for (script, key) in [("SSF", A), ("SF", B), ("F", C)] {
        fixture.add_scripted(node(key.name(), script).with_output(key.clone())).done().unwrap();
    }
    fixture.tick_at(0).await;
    fixture.tick_at(3_000).await;
    assert_eq!(fixture.tick_at(4_999).await.degraded_keys, ["a", "b"]);
    assert_eq!(fixture.tick_at(5_000).await.degraded_keys, ["a"]);
    assert_eq!(
        [A, B, C].map(|key| fixture.blackboard().get(&key).map(|value| *value)),
        [Some(2), None, None]
    );
}

#[tokio::test(start_paused = true)]
async fn staleness_passes_down_a_chain_with_the_oldest_age_until_the_source_recovers() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("a", "SFFS").with_output(A)).done().unwrap();
    fixture.add_scripted(node("b", "SSFS").with_output(B)).order(1).reads(&A).done().unwrap();
    fixture.add_scripted(node("c", "S").with_output(C)).order(2).reads(&B).done().unwrap();
    fixture.add_scripted(node("end", "S").with_input(C)).order(3).reads(&C).done().unwrap();
    fixture.tick_at(0).await;
    assert_eq!(fixture.tick_at(1_000).await.degraded_keys, ["a", "b", "c"]);
    assert_eq!(fixture.blackboard().get(&B).unwrap().freshness, Derived);
    assert_eq!(fixture.last_input("end"), Some((2, Derived, 1_000)));
    fixture.tick_at(2_000).await;
    assert_eq!(fixture.last_input("end"), Some((3, Derived, 2_000)));
    assert!(fixture.tick_at(3_000).await.is_healthy());
    assert_eq!(fixture.last_input("end"), Some((4, Fresh, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_missing_input_is_none_if_optional_and_skips_the_node_without_counting_a_failure_if_required()
 {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("source", "F").with_output(A)).done().unwrap();
    fixture
        .add_scripted(node("needs", "S"))
        .tier(Tier::Planning)
        .failure_policy(FailurePolicy::Fatal)
        .reads(&A)
        .done()
        .unwrap();
    fixture
        .add_scripted(node("copes", "S").with_input(A))
        .order(1)
        .reads_optional(&A)
        .done()
        .unwrap();
    assert_eq!(fixture.run_ticks(20).await.skipped["needs"], SkipReason::MissingInput("a".into()));
    assert_eq!((fixture.last_input("copes"), fixture.call_count("needs", Hook::Tick)), (None, 0));
    assert_eq!(fixture.breaker("needs").unwrap().snapshot().failure_count, 0);
}

#[tokio::test(start_paused = true)]
async fn a_key_of_the_same_or_a_later_order_is_read_as_of_the_previous_tick() {
    for order in [0, 1] {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("writer", "S").with_output(A)).order(order).done().unwrap();
        fixture.add_scripted(node("reader", "S").with_input(A)).reads_optional(&A).done().unwrap();
        fixture.tick_at(0).await;
        assert_eq!(fixture.last_input("reader"), None);
        fixture.tick_at(100).await;
        assert_eq!(fixture.last_input("reader"), Some((1, Fresh, 100)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_feedback_loop_becomes_fresh_again() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("a", "SFS").with_output(A)).reads_optional(&B).done().unwrap();
    fixture.add_scripted(node("b", "S").with_output(B)).order(1).reads(&A).done().unwrap();
    assert_eq!(fixture.run_ticks(3).await.degraded_keys, ["a", "b"]);
    assert!(fixture.run_ticks(1).await.is_healthy());
}

#[tokio::test(start_paused = true)]
async fn a_value_that_panics_when_it_is_dropped_affects_no_node() {
    struct PanicOnDrop;

    impl Drop for PanicOnDrop {
        fn drop(&mut self) {
            panic!("dropped");
        }
    }

    const PANIC_ON_DROP: Key<PanicOnDrop> = Key::new("brittle");
    // Among its last holders are the reader's inputs, last-good and the failed tick.
    let writer = node_fn("writer", |tick| {
        (0..2).for_each(|_| tick.write(&PANIC_ON_DROP, PanicOnDrop));
        if tick.id() == 3 { Err("broken".into()) } else { Ok(()) }
    });
    let mut fixture = Fixture::new();
    fixture.add(writer).ttl(Duration::ZERO).writes(&PANIC_ON_DROP).done().unwrap();
    fixture
        .add_scripted(node("reader", "S"))
        .order(1)
        .reads_optional(&PANIC_ON_DROP)
        .done()
        .unwrap();
    assert!(fixture.run_ticks(2).await.is_healthy());
    assert_eq!(fixture.run_ticks(1).await.failed["writer"], "broken");
    assert!(fixture.run_ticks(2).await.is_healthy());
    assert_eq!(fixture.call_count("reader", Hook::Tick), 5);
}
