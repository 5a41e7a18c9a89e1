//! An output that stays unchanged or unwritten is a failure.

use tower_ballast::Tier;
use tower_ballast::cycle::{Node, node_fn};

use crate::common::{assert_contains_all, ms, secs};
use crate::support::{A, Fixture, Hook, node};

fn build_sensor(get_value: fn(u64) -> Option<u64>) -> impl Node {
    node_fn("sensor", move |tick| {
        get_value(tick.id()).into_iter().for_each(|value| tick.write(&A, value));
        Ok(())
    })
}

/// Ticks once a second, and returns `F` for each tick in which the sensor fails, or else `.`.
async fn trace_failures(fixture: &mut Fixture, tick_count: u64) -> String {
    let mut trace = String::new();
    for second in 0..tick_count {
        let summary = fixture.tick_at(second * 1_000).await;
        trace.push(if summary.failed.contains_key("sensor") { 'F' } else { '.' });
    }
    trace
}

#[tokio::test(start_paused = true)]
async fn a_frozen_output_fails_until_it_changes() {
    let mut fixture = Fixture::new();
    let sensor = build_sensor(|tick_id| Some(if tick_id < 7 { tick_id.min(2) } else { tick_id }));
    fixture.add(sensor).writes(&A).max_unchanged(&A, secs(3)).done().unwrap();
    assert_eq!(trace_failures(&mut fixture, 8).await, "....FF..");
    assert_contains_all(&fixture.errors("sensor")[0], &["stalled", "`a`", "unchanged", "3s"]);
    assert_eq!(fixture.policy("sensor").total_failures, 2);
}

#[tokio::test(start_paused = true)]
async fn an_unwritten_output_fails_but_a_constant_one_does_not() {
    let mut fixture = Fixture::new();
    let sensor = build_sensor(|tick_id| (!(6..10).contains(&tick_id)).then_some(0));
    fixture.add(sensor).writes(&A).max_unwritten(&A, secs(3)).done().unwrap();
    assert_eq!(trace_failures(&mut fixture, 11).await, ".......FF..");
}

#[tokio::test(start_paused = true)]
async fn a_frozen_sensor_opens_its_breaker_fails_its_probes_and_keeps_the_motor_stopped() {
    let mut fixture = Fixture::new();
    let sensor = fixture.add(build_sensor(|_| Some(0))).tier(Tier::Perception);
    sensor.writes(&A).max_unchanged(&A, secs(3)).done().unwrap();
    fixture.add_scripted(node("motor", "S")).tier(Tier::Execution).reads(&A).done().unwrap();
    trace_failures(&mut fixture, 100).await;
    assert_eq!(fixture.control().summary().unwrap().open_circuits, ["sensor"]);
    assert_eq!(fixture.call_times("motor", Hook::Tick).last(), Some(&6_000));
}

#[tokio::test(start_paused = true)]
async fn the_time_in_which_a_node_is_suspended_does_not_count() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "SSVVVVVS")).tier(Tier::Safety).done().unwrap();
    fixture.add(build_sensor(|_| Some(0))).writes(&A).max_unchanged(&A, secs(3)).done().unwrap();
    assert_eq!(trace_failures(&mut fixture, 10).await, ".........F");
}

#[test]
fn a_key_that_is_not_an_output_is_refused() {
    let refusal = Fixture::new().add_scripted(node("it", "S")).max_unchanged(&A, secs(1)).done();
    assert_eq!(refusal.unwrap_err().field(), "it.max_unchanged");
}

#[tokio::test(start_paused = true)]
async fn a_hung_background_run_stalls_before_its_deadline() {
    let mut fixture = Fixture::new();
    let sensor =
        fixture.add_scripted(node("sensor", "SHS").with_output(A)).background().deadline(secs(30));
    sensor.max_unwritten(&A, ms(2_500)).done().unwrap();
    assert_eq!(trace_failures(&mut fixture, 6).await, "....F.");
}
