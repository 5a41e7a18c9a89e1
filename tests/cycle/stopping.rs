//! Fatal stops, and shutdown on request.

use tokio::time::sleep;
use tower_ballast::cycle::{CycleError, Freshness};
use tower_ballast::{CircuitBreaker, FailurePolicy, Tier};

use crate::common::{assert_contains_all, ms, secs};
use crate::support::{A, B, C, Fixture, Hook, ScriptedNode, node};

fn build_fixture_with(motor: ScriptedNode) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("late", "S")).order(2).done().unwrap();
    fixture.add_scripted(node("early", "S")).order(0).done().unwrap();
    fixture.add_scripted(motor).order(1).failure_policy(FailurePolicy::Fatal).done().unwrap();
    fixture.add_scripted(node("guard", "S")).tier(Tier::Safety).done().unwrap();
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_fatal_stop_makes_the_faulted_node_safe_first_and_shuts_down_in_reverse() {
    let mut fixture = build_fixture_with(
        node("motor", "F").with_delay(Hook::Safe, 30).with_delay(Hook::Shutdown, 5),
    );
    assert_eq!(fixture.run_to_fatal_stop(ms(10)).await, ("motor".into(), 1));
    assert_eq!(fixture.callers(Hook::Tick), ["guard", "early", "motor"]);
    assert_eq!(fixture.callers(Hook::Safe), ["motor", "late", "early", "guard"]);
    assert_eq!(fixture.callers(Hook::Shutdown), ["late", "motor", "early", "guard"]);
    assert_eq!(
        (fixture.call_times("early", Hook::Safe), fixture.call_times("early", Hook::Shutdown)),
        (vec![0], vec![35])
    );
}

#[tokio::test(start_paused = true)]
async fn the_faulted_node_does_not_wait_for_a_slow_sibling() {
    let mut fixture = build_fixture_with(node("motor", "F"));
    fixture.add_scripted(node("slow", "H")).order(1).done().unwrap();
    fixture.run_to_fatal_stop(ms(10)).await;
    assert_eq!(fixture.call_times("motor", Hook::Safe), [0]);
}

#[tokio::test(start_paused = true)]
async fn hooks_that_fail_panic_or_hang_are_recorded_and_affect_no_other_node() {
    for (script, took) in [("F", 0), ("P", 0), ("H", 3_000)] {
        let mut fixture = build_fixture_with(
            node("motor", "F").on(Hook::Safe, script).on(Hook::Shutdown, script),
        );
        fixture.run_to_fatal_stop(ms(10)).await;
        assert_eq!(
            (
                fixture.callers(Hook::Safe).len(),
                fixture.callers(Hook::Shutdown).len(),
                fixture.elapsed_millis()
            ),
            (5, 4, took)
        );
        let [_, safe_state, second_try, shutdown] = &fixture.errors("motor")[..] else {
            panic!("{:?}", fixture.errors("motor"))
        };
        assert_contains_all(safe_state, &["enter_safe_state"]);
        assert_eq!(second_try, safe_state);
        assert_contains_all(shutdown, &["shutdown"]);
    }
}

#[tokio::test(start_paused = true)]
async fn shutting_down_twice_calls_each_hook_once_and_ends_the_ticks() {
    let mut fixture = build_fixture_with(node("motor", "S"));
    fixture.run_ticks(1).await;
    fixture.shutdown().await;
    fixture.shutdown().await;
    assert!(matches!(fixture.tick().await, Err(CycleError::ShutDown)));
    for hook in [Hook::Tick, Hook::Safe, Hook::Shutdown] {
        assert_eq!(fixture.callers(hook).len(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_hangs_does_not_keep_its_node_from_being_made_safe_and_shut_down() {
    let mut fixture = Fixture::with_policy(
        node("it", "F").on(Hook::Init, "SH"),
        FailurePolicy::restart(3, ms(100)),
    );
    fixture.tick_at(0).await;
    fixture.tick_at(100).await;
    fixture.shutdown().await;
    assert_eq!(
        (fixture.call_times("it", Hook::Safe), fixture.call_times("it", Hook::Shutdown)),
        (vec![0, 1_100], vec![1_100])
    );
}

/// Its last restart fails at 12 s, between two ticks.
fn build_failing_fixture() -> Fixture {
    let subject = node("it", "F").on(Hook::Init, "SF").with_delay(Hook::Init, 2_000);
    Fixture::with_policy(subject, FailurePolicy::restart(1, ms(100)))
}

#[tokio::test(start_paused = true)]
async fn a_fatal_stop_between_ticks_does_not_wait_for_the_next() {
    let mut fixture = build_failing_fixture();
    assert_eq!(fixture.run_to_fatal_stop(secs(10)).await, ("it".into(), 3));
    assert_eq!(fixture.call_times("other", Hook::Safe), [12_000]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_reports_does_not_hide_a_fatal_stop() {
    let (mut fixture, shared) =
        (build_failing_fixture(), CircuitBreaker::new("bus", Tier::Planning.breaker_config()));
    for name in 0..100 {
        fixture.add_scripted(node(name.to_string(), "S")).breaker(shared.clone()).done().unwrap();
    }
    fixture.tick_at(0).await;
    fixture.tick_at(10_000).await;
    for _ in 0..1_000 {
        shared.force_open();
        shared.reset();
    }
    sleep(secs(2)).await;
    assert_contains_all(fixture.tick().await.unwrap_err(), &["fatal", "broken"]);
}

#[tokio::test(start_paused = true)]
async fn outputs_go_stale_at_a_stop_and_expire() {
    for (script, motors) in [("SF", None), ("S", Some(Freshness::LastGood))] {
        let mut fixture = build_fixture_with(node("motor", script).with_output(A));
        fixture.add_scripted(node("map", "S").with_output(B)).every(100).done().unwrap();
        fixture.add_scripted(node("check", "S").with_output(C)).tier(Tier::Safety).done().unwrap();
        fixture.run_ticks(1).await;
        assert_eq!(fixture.tick().await.is_ok(), script == "S");
        fixture.shutdown().await;
        let all = |fixture: &Fixture| [A, B, C].map(|key| fixture.freshness(&key));
        assert_eq!(all(&fixture), [motors, Some(Freshness::LastGood), None]);
        sleep(secs(5)).await;
        assert_eq!(all(&fixture), [None; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn listeners_are_notified_of_a_fatal_tick_after_the_safe_states_and_before_the_shutdown() {
    let mut fixture = build_fixture_with(node("motor", "F").with_delay(Hook::Shutdown, 5));
    fixture.add_scripted(node("arm", "S").with_delay(Hook::Safe, 30)).done().unwrap();
    let ((tell, told), start) = (std::sync::mpsc::channel(), tokio::time::Instant::now());
    fixture.on_tick(move |summary, _| tell.send((start.elapsed(), summary.failed.len())).unwrap());
    fixture.run_to_fatal_stop(ms(10)).await;
    assert_eq!(told.try_iter().collect::<Vec<_>>(), [(ms(30), 1)]);
}
