//! Nodes that the tick does not wait for.

use tower_ballast::cycle::{Freshness, NodeBuilder, SkipReason};
use tower_ballast::{FailurePolicy, Tier};

use crate::common::{assert_contains_all, ms, secs};
use crate::support::{A, B, Fixture, Hook, ScriptedNode, node};

fn add_planner(fixture: &mut Fixture, planner: ScriptedNode) -> NodeBuilder<'_> {
    fixture.add_scripted(planner.with_output(B)).tier(Tier::Planning).background()
}

#[tokio::test(start_paused = true)]
async fn a_run_reads_at_its_start_and_is_published_by_the_first_tick_after_its_end() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("lidar", "S").with_output(A)).done().unwrap();
    let planner = node("planner", "S").with_delay(Hook::Tick, 35).with_input(A);
    add_planner(&mut fixture, planner).reads(&A).done().unwrap();
    let mut plans = Vec::new();
    for tick in 0..9 {
        assert!(fixture.tick_at(tick * 10).await.is_healthy());
        plans.push(fixture.blackboard().get(&B).map_or(0, |plan| *plan));
    }
    assert_eq!(plans, [0, 0, 0, 0, 1, 1, 1, 1, 5]);
    assert_eq!(fixture.last_input("planner"), Some((5, Freshness::Fresh, 0)));
    assert_eq!(fixture.blackboard().get(&B).unwrap().age, ms(5));
}

#[tokio::test(start_paused = true)]
async fn slow_and_hung_nodes_cost_no_tick() {
    let mut fixture = Fixture::new();
    add_planner(&mut fixture, node("planner", "S").with_delay(Hook::Tick, 40)).done().unwrap();
    let telemetry = node("telemetry", "H").on(Hook::Init, "SH");
    let restart = FailurePolicy::restart(100, ms(10));
    fixture.add_scripted(telemetry).background().failure_policy(restart).done().unwrap();
    assert_eq!(fixture.run_for(ms(10), ms(9_995)).await, 1_000);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_the_breaker_and_last_good_apply() {
    let mut fixture = Fixture::new();
    add_planner(&mut fixture, node("planner", "SH")).done().unwrap();
    fixture.tick_at(0).await;
    fixture.tick_at(200).await;
    let summary = fixture.tick_at(400).await;
    assert_contains_all(&summary.failed["planner"], &["timed out"]);
    assert_eq!(summary.degraded_keys, ["b"]);
    for tick in 3..12 {
        fixture.tick_at(tick * 200).await;
    }
    assert_eq!(fixture.tick_at(5_000).await.skipped["planner"], SkipReason::CircuitOpen);
    assert_eq!((fixture.call_count("planner", Hook::Safe), fixture.freshness(&B)), (1, None));
}

#[tokio::test(start_paused = true)]
async fn retries_apply() {
    let mut fixture = Fixture::new();
    add_planner(&mut fixture, node("planner", "TS")).done().unwrap();
    fixture.tick_at(0).await;
    assert_eq!(fixture.tick_at(50).await.retries("planner"), 1);
    assert_eq!(fixture.freshness(&B), Some(Freshness::Fresh));
}

#[tokio::test(start_paused = true)]
async fn a_fatal_failure_stops_the_loop_before_the_next_tick_is_due() {
    let mut fixture = Fixture::new();
    let planner = add_planner(&mut fixture, node("planner", "F").with_delay(Hook::Tick, 30));
    planner.failure_policy(FailurePolicy::Fatal).done().unwrap();
    fixture.add_scripted(node("motor", "S")).done().unwrap();
    assert_eq!(fixture.run_to_fatal_stop(secs(10)).await.0, "planner");
    assert_eq!(fixture.call_times("motor", Hook::Safe), [30]);
    assert_contains_all(fixture.tick().await.unwrap_err(), &["broken"]);
}

#[tokio::test(start_paused = true)]
async fn a_veto_cancels_the_run_without_a_failure_and_the_next_tick_starts_another() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "SVS")).tier(Tier::Safety).done().unwrap();
    add_planner(&mut fixture, node("planner", "H")).done().unwrap();
    fixture.tick_at(0).await;
    assert_eq!(fixture.tick_at(10).await.skipped["planner"], SkipReason::Safety);
    assert_eq!(fixture.call_times("planner", Hook::Safe), [10]);
    fixture.tick_at(20).await;
    fixture.tick_at(30).await;
    assert_eq!(fixture.call_times("planner", Hook::Tick), [0, 20]);
    assert_eq!(fixture.policy("planner").total_failures, 0);
}

#[test]
fn a_safety_node_or_a_gate_is_refused() {
    let mut fixture = Fixture::new();
    let guard = fixture.add_scripted(node("guard", "S")).tier(Tier::Safety).background().done();
    assert_eq!(guard.unwrap_err().field(), "guard.background");
    let gate = fixture.add_scripted(node("gate", "S")).gate().background().done();
    assert_eq!(gate.unwrap_err().field(), "gate.background");
}
