//! The nodes' breakers, and what is published about them.

use tower_ballast::cycle::{Key, SkipReason, topics};
use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitState, Tier};

use crate::common::assert_contains_all;
use crate::support::{Fixture, Hook, node};

#[tokio::test(start_paused = true)]
async fn a_node_that_always_hangs_is_skipped_from_the_sixth_tick_and_its_sibling_never() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("it", "H")).tier(Tier::Knowledge).done().unwrap();
    fixture.add_scripted(node("sibling", "S")).tier(Tier::Knowledge).done().unwrap();
    for count in 1..=5 {
        fixture.run_ticks(1).await;
        assert_eq!(fixture.breaker("it").unwrap().snapshot().failure_count, count);
    }
    let summary = fixture.run_ticks(1).await;
    assert_eq!((&summary.skipped["it"], summary.failed.len()), (&SkipReason::CircuitOpen, 0));
    assert_eq!(
        (fixture.call_count("it", Hook::Tick), fixture.call_count("sibling", Hook::Tick)),
        (5, 6)
    );
}

#[tokio::test(start_paused = true)]
async fn a_trip_a_probe_and_the_recovery_are_published() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("it", "FFFFFS")).tier(Tier::Knowledge).done().unwrap();
    let (state, tripped) = (topics::state("it"), tokio::time::Instant::now());
    assert_eq!(fixture.run_ticks(5).await.open_circuits, ["it"]);
    let opened =
        fixture.blackboard().get(&Key::<topics::CircuitOpened>::new("circuit.it.opened")).unwrap();
    assert_eq!((&*opened.module, opened.tier, opened.tick_id), ("it", Some(Tier::Knowledge), 5));
    assert_contains_all(opened.last_error.as_ref().unwrap(), &["broken"]);
    let status = fixture.blackboard().get(&state).unwrap();
    assert_eq!(
        (status.state, status.failure_count, status.opened_at),
        (CircuitState::Open, 5, Some(tripped))
    );

    assert_eq!(fixture.tick_at(30_000).await.half_open_circuits, ["it"]);
    let probing = fixture.blackboard().get(&topics::probing("it")).unwrap();
    assert_eq!((&*probing.module, probing.downtime_s, probing.attempt), ("it", 30.0, 1));

    assert!(fixture.tick_at(31_000).await.is_healthy());
    let closed = fixture.blackboard().get(&topics::closed("it")).unwrap();
    assert_eq!((&*closed.module, closed.downtime_s, closed.probe_successes), ("it", 31.0, 2));
    let status = fixture.blackboard().get(&state).unwrap();
    assert_eq!(
        (status.state, status.failure_count, status.opened_at),
        (CircuitState::Closed, 0, None)
    );
}

#[tokio::test(start_paused = true)]
async fn nodes_share_a_breaker_only_when_given_one_handle() {
    let (mut fixture, config) = (Fixture::new(), Tier::Safety.breaker_config());
    let bus = CircuitBreaker::new("bus", config);
    fixture.add_scripted(node("left", "F")).breaker(bus.clone()).done().unwrap();
    fixture.add_scripted(node("right", "F")).breaker(bus).done().unwrap();
    fixture.add_scripted(node("own", "F")).breaker_config(config).done().unwrap();
    assert_eq!(fixture.run_ticks(1).await.open_circuits, ["left", "right"]);
    assert_eq!(fixture.blackboard().get(&topics::opened("left")).unwrap().tick_id, 1);
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_receives_each_event_of_a_shared_breaker_once() {
    let (mut fixture, (sender, receiver)) = (Fixture::new(), std::sync::mpsc::channel());
    let bus = CircuitBreaker::new("bus", BreakerConfig::default());
    fixture.subscribe(move |event| sender.send(event.kind.name()).unwrap());
    for name in ["left", "right"] {
        fixture.add_scripted(node(name, "S")).breaker(bus.clone()).done().unwrap();
    }
    bus.force_open();
    assert_eq!(receiver.try_iter().collect::<Vec<_>>(), ["opened"]);
}
