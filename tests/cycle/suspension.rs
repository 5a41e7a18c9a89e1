//! A node that is no longer ticked enters its safe state once, in that tick.

use tower_ballast::cycle::{CycleError, NodeBuilder, SkipReason};
use tower_ballast::{CircuitBreaker, FailurePolicy, Tier};

use crate::common::{assert_contains_all, ms, secs};
use crate::support::{A, B, Fixture, Hook, node};

/// Ticks once a second, and returns `R` for each tick that leaves the motor running, or else `-`.
async fn trace_motor(fixture: &mut Fixture, tick_count: u64) -> String {
    let mut trace = String::new();
    for second in 0..tick_count {
        fixture.tick_at(second * 1_000).await;
        trace.push(if fixture.is_running("motor") { 'R' } else { '-' });
    }
    trace
}

#[tokio::test(start_paused = true)]
async fn an_expired_input_stops_the_motor_until_its_writer_recovers() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("planner", "SFFFFFFS").with_output(A)).done().unwrap();
    fixture.add_scripted(node("motor", "S")).order(1).reads(&A).done().unwrap();
    assert_eq!(trace_motor(&mut fixture, 9).await, "RRRRR--RR");
    assert_eq!(fixture.call_count("motor", Hook::Safe), 1);
}

#[tokio::test(start_paused = true)]
async fn a_veto_or_a_failed_check_stops_the_motor() {
    for (script, expected) in
        [("SVVS", "R--RR"), ("SFS", "R-RRR"), ("SPS", "R-RRR"), ("SHS", "R-RRR")]
    {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("guard", script)).tier(Tier::Safety).done().unwrap();
        fixture.add_scripted(node("motor", "S")).done().unwrap();
        assert_eq!(trace_motor(&mut fixture, 5).await, expected, "{script}");
        assert_eq!(fixture.call_count("motor", Hook::Safe), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn its_own_breaker_or_policy_stops_the_motor_in_the_tick_that_fails() {
    let configurations: [fn(NodeBuilder<'_>) -> NodeBuilder<'_>; 3] = [
        |motor| {
            let config = Tier::Execution.breaker_config().to_builder();
            motor.breaker_config(config.failure_threshold(1).cooldown(secs(3)).build().unwrap())
        },
        |motor| motor.failure_policy(FailurePolicy::skip(1, secs(3))),
        |motor| motor.failure_policy(FailurePolicy::restart(1, secs(3))),
    ];
    for configure in configurations {
        let mut fixture = Fixture::new();
        configure(fixture.add_scripted(node("motor", "SFS"))).done().unwrap();
        assert_eq!(trace_motor(&mut fixture, 6).await, "R---RR");
        assert_eq!(fixture.call_times("motor", Hook::Safe), [1_000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shared_breaker_that_a_later_node_opens_stops_the_motor_in_that_tick() {
    let (mut fixture, bus) =
        (Fixture::new(), CircuitBreaker::new("bus", Tier::Safety.breaker_config()));
    fixture.add_scripted(node("motor", "S")).breaker(bus.clone()).done().unwrap();
    for name in ["left", "right"] {
        fixture.add_scripted(node(name, "SF")).order(1).breaker(bus.clone()).done().unwrap();
    }
    assert_eq!(trace_motor(&mut fixture, 3).await, "R--");
}

#[tokio::test(start_paused = true)]
async fn its_own_rate_does_not_stop_the_motor_but_a_veto_between_its_runs_does() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "SSSSVS")).tier(Tier::Safety).done().unwrap();
    fixture.add_scripted(node("motor", "S")).every(3).done().unwrap();
    assert_eq!(trace_motor(&mut fixture, 7).await, "RRRR--R");
}

#[tokio::test(start_paused = true)]
async fn the_motor_does_not_wait_for_a_slower_check_than_the_one_that_vetoes() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "SV")).tier(Tier::Safety).done().unwrap();
    fixture
        .add_scripted(node("slow", "S").with_delay(Hook::Tick, 40))
        .tier(Tier::Safety)
        .done()
        .unwrap();
    fixture.add_scripted(node("motor", "S")).done().unwrap();
    fixture.run_ticks(2).await;
    assert_eq!(fixture.call_times("motor", Hook::Safe), [40]);
}

#[tokio::test(start_paused = true)]
async fn the_sensors_of_a_guard_keep_running_so_that_its_veto_can_end() {
    let mut fixture = Fixture::new();
    fixture
        .add_scripted(node("guard", "SVVVS"))
        .tier(Tier::Safety)
        .reads_optional(&B)
        .done()
        .unwrap();
    fixture.add_scripted(node("lidar", "S").with_output(A)).tier(Tier::Knowledge).done().unwrap();
    fixture
        .add_scripted(node("obstacles", "S").with_output(B))
        .tier(Tier::Perception)
        .reads(&A)
        .done()
        .unwrap();
    fixture.add_scripted(node("camera", "S")).tier(Tier::Perception).done().unwrap();
    fixture.run_ticks(5).await;
    let tick_counts =
        ["lidar", "obstacles", "camera"].map(|name| fixture.call_count(name, Hook::Tick));
    assert_eq!(tick_counts, [5, 5, 2]);
    assert_eq!(fixture.callers(Hook::Safe), ["camera"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_safe_state_is_retried_on_each_tick_and_shown_until_it_succeeds() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "SV")).tier(Tier::Safety).done().unwrap();
    fixture.add_scripted(node("motor", "S").on(Hook::Safe, "FPFS")).done().unwrap();
    fixture.run_ticks(1).await;
    for attempt_count in 1..=3 {
        assert_contains_all(
            &fixture.run_ticks(1).await.unsafe_nodes["motor"],
            &["enter_safe_state"],
        );
        assert_eq!(fixture.call_count("motor", Hook::Safe), attempt_count);
    }
    assert!(fixture.run_ticks(1).await.unsafe_nodes.is_empty());
    fixture.run_ticks(5).await;
    assert_eq!(fixture.call_count("motor", Hook::Safe), 4);
}

#[tokio::test(start_paused = true)]
async fn run_returns_an_error_if_a_safe_state_never_succeeds() {
    for script in ["F", "P", "H"] {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("motor", "S").on(Hook::Safe, script)).done().unwrap();
        let control = fixture.control();
        fixture.on_tick(move |_, _| control.stop());
        let Err(CycleError::SafeStateFailed { nodes, .. }) = fixture.run(ms(10)).await else {
            panic!("expected `SafeStateFailed` for {script}")
        };
        assert!(nodes.keys().eq(["motor"]));
        assert_eq!(fixture.call_count("motor", Hook::Shutdown), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_safe_state_costs_no_tick_and_is_not_overtaken_by_the_next() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "SVS")).tier(Tier::Safety).done().unwrap();
    fixture.add_scripted(node("motor", "S").with_delay(Hook::Safe, 35)).done().unwrap();
    let (sender, reasons) = std::sync::mpsc::channel();
    fixture.on_tick(move |summary, _| sender.send(summary.skipped.get("motor").cloned()).unwrap());
    assert_eq!(fixture.run_for(ms(10), ms(65)).await, 7);
    assert_eq!(fixture.call_times("motor", Hook::Tick), [0, 50, 60]);
    assert_eq!(reasons.try_iter().nth(2), Some(Some(SkipReason::EnteringSafeState)));
}
