//! Stops, emergencies and drops that come while a node runs, or between ticks.

use tokio::time::{sleep, timeout};
use tower_ballast::cycle::{Freshness, SkipReason, topics};
use tower_ballast::{FailurePolicy, Tier};

use crate::common::{ms, secs};
use crate::support::{A, Fixture, Hook, node};

/// The planner hangs from its second tick on.
fn build_robot() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "S")).tier(Tier::Safety).done().unwrap();
    fixture.add_scripted(node("planner", "SH")).deadline(secs(20)).done().unwrap();
    fixture.add_scripted(node("motor", "S").with_output(A)).order(1).done().unwrap();
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_stop_or_an_emergency_during_a_slow_node_starts_the_safe_states_at_once() {
    for cause in ["stop", "emergency_stop", "breaker"] {
        let mut fixture = build_robot();
        fixture.run_ticks(1).await;
        let (control, breaker) = (fixture.control(), fixture.breaker("guard").unwrap().clone());
        let interrupt = async {
            sleep(secs(1)).await;
            match cause {
                "stop" => control.stop(),
                "emergency_stop" => control.emergency_stop(),
                _ => breaker.force_open(),
            }
        };
        let summary = tokio::join!(fixture.run_ticks(1), interrupt).0;
        assert_eq!(
            (fixture.elapsed_millis(), fixture.call_count("motor", Hook::Tick)),
            (1_000, 1),
            "{cause}"
        );
        assert_eq!(
            ["planner", "motor"].map(|name| fixture.call_times(name, Hook::Safe)),
            [[1_000]; 2]
        );
        assert_eq!((summary.emergency_mode, summary.failed.len()), (cause != "stop", 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_emergency_stop_acts_between_ticks_and_only_a_reset_ends_it() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("motor", "S")).done().unwrap();
    let control = fixture.control();
    let operate = async {
        sleep(secs(1)).await;
        control.emergency_stop();
        sleep(secs(100)).await;
        assert_eq!(control.summary().unwrap().skipped["motor"], SkipReason::Emergency);
        control.reset_emergency();
    };
    tokio::join!(fixture.run_for(secs(10), secs(115)), operate);
    assert_eq!(fixture.call_times("motor", Hook::Tick), [0, 110_000]);
    assert_eq!(fixture.call_times("motor", Hook::Safe), [1_000, 115_000]);
}

#[tokio::test(start_paused = true)]
async fn an_emergency_stop_overrides_an_earlier_reset() {
    let mut fixture = build_robot();
    fixture.control().emergency_stop();
    fixture.control().reset_emergency();
    fixture.control().emergency_stop();
    assert!(fixture.run_ticks(1).await.emergency_mode);
    assert_eq!(fixture.blackboard().get(&topics::EMERGENCY_STOP).unwrap().reason, "requested");
}

#[tokio::test(start_paused = true)]
async fn the_motor_does_not_wait_for_the_safe_state_of_a_fatal_node() {
    let mut fixture =
        Fixture::with_policy(node("it", "SH").on(Hook::Safe, "H"), FailurePolicy::Fatal);
    fixture.run_to_fatal_stop(secs(1)).await;
    assert_eq!(fixture.call_times("other", Hook::Safe), [2_000]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_future_of_run_or_tick_starts_the_safe_states() {
    // With a period of 1 s, `run` is dropped between ticks.
    for period in [Some(ms(10)), Some(secs(1)), None] {
        let mut fixture = build_robot();
        if let Some(period) = period {
            timeout(ms(500), fixture.run(period)).await.unwrap_err();
        } else {
            fixture.run_ticks(1).await;
            timeout(ms(500), fixture.tick()).await.unwrap_err();
        }
        assert_eq!(
            ["planner", "motor"].map(|name| fixture.call_times(name, Hook::Safe)),
            [[500]; 2]
        );
        assert_eq!(fixture.freshness(&A), Some(Freshness::LastGood));
    }
}

#[test]
fn dropping_the_scheduler_starts_the_safe_states_with_or_without_its_runtime() {
    for keeps_runtime in [true, false] {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let mut fixture = build_robot();
        runtime.block_on(fixture.run_ticks(1));
        let _runtime = keeps_runtime.then_some(runtime);
        fixture.drop_scheduler();
        assert_eq!(fixture.callers(Hook::Safe), ["guard", "planner", "motor"]);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_scheduler_makes_a_running_background_node_safe_without_yielding() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("motor", "H")).background().done().unwrap();
    fixture.tick_at(0).await;
    fixture.tick_at(10).await;
    fixture.drop_scheduler();
    assert_eq!(fixture.callers(Hook::Safe), ["motor"]);
}

#[tokio::test(start_paused = true)]
async fn an_emergency_stop_acts_during_the_first_inits() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("motor", "S")).done().unwrap();
    fixture.add_scripted(node("map", "S").with_delay(Hook::Init, 25_000)).done().unwrap();
    let control = fixture.control();
    let interrupt = async {
        sleep(secs(1)).await;
        control.emergency_stop();
    };
    tokio::join!(fixture.run_ticks(1), interrupt);
    assert_eq!(fixture.call_times("motor", Hook::Safe), [1_000]);
}

#[tokio::test(start_paused = true)]
async fn an_emergency_stop_that_is_reset_before_the_next_tick_still_runs_the_safe_states() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("motor", "S")).done().unwrap();
    fixture.run_ticks(1).await;
    fixture.control().emergency_stop();
    fixture.control().reset_emergency();
    assert!(fixture.run_ticks(1).await.is_healthy());
    assert_eq!(
        (fixture.call_count("motor", Hook::Safe), fixture.control().anomalies().len()),
        (1, 1)
    );
}
