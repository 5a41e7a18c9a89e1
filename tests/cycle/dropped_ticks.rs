//! A `tick()` future that is dropped before it ends.

use tokio::time::timeout;
use tower_ballast::FailurePolicy;
use tower_ballast::cycle::Freshness::{Fresh, LastGood};

use crate::common::{assert_contains_all, ms};
use crate::support::{A, B, C, Fixture, Hook, node};

async fn cancel_tick(fixture: &mut Fixture) {
    assert!(timeout(ms(10), fixture.tick()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn the_next_tick_runs_completely_and_no_failure_is_counted() {
    let mut fixture = Fixture::with_policy(node("it", "HS").with_output(A), FailurePolicy::Fatal);
    cancel_tick(&mut fixture).await;
    assert!(fixture.blackboard().get(&A).is_none());
    let summary = fixture.run_ticks(1).await;
    assert_eq!((summary.tick_id, summary.is_healthy()), (2, true));
    assert_eq!(fixture.callers(Hook::Tick), ["it", "it", "other"]);
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_init_is_repeated_with_its_whole_time_and_a_finished_one_is_not() {
    let mut fixture =
        Fixture::with_policy(node("it", "S").with_delay(Hook::Init, 5_000), FailurePolicy::Fatal);
    fixture.add_scripted(node("quick", "S")).done().unwrap();
    cancel_tick(&mut fixture).await;
    assert!(fixture.run_ticks(1).await.is_healthy());
    assert_eq!(fixture.callers(Hook::Init), ["it", "quick", "it", "other"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_at_a_lower_rate_runs_in_the_next_tick_only_if_it_was_abandoned() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("it", "HS").with_output(A)).every(100).done().unwrap();
    fixture.add_scripted(node("map", "S").with_output(B)).every(100).done().unwrap();
    cancel_tick(&mut fixture).await;
    fixture.run_ticks(1).await;
    assert_eq!(
        [A, B].map(|key| fixture.blackboard().get(&key).map(|value| *value)),
        [Some(2), Some(1)]
    );
}

#[tokio::test(start_paused = true)]
async fn the_outputs_of_failed_and_abandoned_nodes_go_stale() {
    let mut fixture = Fixture::new();
    for (script, key) in [("SF", A), ("SH", B), ("S", C)] {
        fixture.add_scripted(node(key.name(), script).with_output(key.clone())).done().unwrap();
    }
    fixture.run_ticks(1).await;
    cancel_tick(&mut fixture).await;
    assert_eq!([A, B, C].map(|key| fixture.freshness(&key)), [LastGood, LastGood, Fresh].map(Some));
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_fatal_stop_is_finished_by_the_next_tick() {
    for slow in [Hook::Safe, Hook::Shutdown] {
        let mut fixture =
            Fixture::with_policy(node("it", "F").with_delay(slow, 50), FailurePolicy::Fatal);
        cancel_tick(&mut fixture).await;
        assert_contains_all(fixture.tick().await.unwrap_err(), &["tick 1", "broken"]);
        assert_eq!(fixture.callers(Hook::Safe), ["it", "other"]);
        assert_eq!(fixture.callers(Hook::Shutdown), ["other", "it"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fatal_failure_in_a_dropped_tick_is_returned_by_whatever_ends_the_scheduler() {
    for stop_first in [false, true] {
        let mut fixture = Fixture::with_policy(node("it", "F"), FailurePolicy::Fatal);
        fixture.add_scripted(node("slow", "H").with_delay(Hook::Safe, 50)).done().unwrap();
        cancel_tick(&mut fixture).await;
        if stop_first {
            fixture.control().stop();
        }
        assert_contains_all(fixture.tick().await.unwrap_err(), &["fatal", "broken"]);
        assert_eq!(fixture.callers(Hook::Tick), ["it"]);
    }
}
