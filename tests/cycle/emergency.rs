//! Entering and leaving emergency mode.

use tower_ballast::cycle::{Freshness, Scheduler, SkipReason, topics};
use tower_ballast::{PolicyState, Restart, RetryBudget, Tier};

use crate::common::ms;
use crate::support::{A, Fixture, Hook, node};

fn build_guarded_fixture(scheduler: Scheduler, guard: &'static str) -> Fixture {
    let mut fixture = Fixture::with_scheduler(scheduler);
    fixture
        .add_scripted(node("guard", guard).with_input(A))
        .tier(Tier::Safety)
        .reads_optional(&A)
        .done()
        .unwrap();
    fixture.add_scripted(node("lidar", "S").with_output(A)).tier(Tier::Perception).done().unwrap();
    fixture.add_scripted(node("drive", "S")).order(9).done().unwrap();
    fixture
}

fn stop_published_in(fixture: &Fixture) -> Option<u64> {
    fixture.blackboard().get(&topics::EMERGENCY_STOP).map(|stop| stop.tick_id)
}

#[tokio::test(start_paused = true)]
async fn two_failures_or_panics_make_all_others_safe_once_and_call_them_no_more() {
    for script in ["F", "P", "H"] {
        let mut fixture = build_guarded_fixture(Scheduler::new(), script);
        assert!(fixture.run_ticks(2).await.emergency_mode);
        assert_eq!(fixture.callers(Hook::Safe), ["lidar", "drive"]);
        let emergency = fixture.blackboard().get(&topics::EMERGENCY).unwrap();
        assert_eq!(
            (emergency.open_safety_circuits.join(","), emergency.tick_id),
            ("guard".into(), 2)
        );
        let stop = fixture.blackboard().get(&topics::EMERGENCY_STOP).unwrap();
        assert_eq!((stop.reason, stop.tick_id), ("safety_circuit_open", 2));
        assert_eq!(fixture.run_ticks(3).await.skipped["drive"], SkipReason::Emergency);
        assert_eq!(
            fixture.callers(Hook::Tick),
            ["guard", "lidar", "guard", "guard", "guard", "guard"]
        );
        assert_eq!(fixture.callers(Hook::Safe).len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn three_passes_after_the_cooldown_end_it_and_withdraw_the_stop() {
    let mut fixture = build_guarded_fixture(Scheduler::new(), "FFS");
    fixture.run_ticks(2).await;
    for at in [1, 2, 3, 59_999, 60_000, 61_000] {
        assert!(fixture.tick_at(at).await.emergency_mode);
        assert_eq!(stop_published_in(&fixture), Some(2));
    }
    fixture.tick_at(62_000).await;
    assert!(
        stop_published_in(&fixture).is_none()
            && fixture.blackboard().get(&topics::EMERGENCY).is_none()
    );
    assert!(fixture.tick_at(63_000).await.is_healthy());
    assert_eq!(fixture.call_times("drive", Hook::Tick), [63_000]);
}

#[tokio::test(start_paused = true)]
async fn with_manual_reset_only_a_reset_made_during_the_emergency_ends_it() {
    let mut fixture = build_guarded_fixture(Scheduler::new().manual_reset(true), "FFS");
    fixture.control().reset_emergency();
    fixture.run_ticks(2).await;
    for at in [60_000, 61_000, 62_000, 63_000] {
        assert!(fixture.tick_at(at).await.emergency_mode);
    }
    fixture.control().reset_emergency();
    assert!(fixture.tick_at(64_000).await.is_healthy());
    assert_eq!(
        (fixture.call_times("drive", Hook::Tick), stop_published_in(&fixture)),
        (vec![64_000], None)
    );
}

#[tokio::test(start_paused = true)]
async fn the_stop_is_renewed_on_each_tick_that_does_not_pass() {
    let mut fixture = build_guarded_fixture(Scheduler::new(), "FFSFSVS");
    for published in [None, Some(2), Some(2), Some(4), Some(4), Some(6), Some(6)] {
        fixture.run_ticks(1).await;
        assert_eq!(stop_published_in(&fixture), published);
    }
}

#[tokio::test(start_paused = true)]
async fn failures_in_the_cooldown_count_for_neither_breaker_nor_policy() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "FFFPS")).tier(Tier::Safety).done().unwrap();
    fixture.run_ticks(3).await;
    fixture.tick_at(59_000).await;
    assert_eq!(fixture.policy("guard").total_failures, 2);
    assert_eq!(fixture.tick_at(60_000).await.half_open_circuits, ["guard"]);
}

#[tokio::test(start_paused = true)]
async fn safety_nodes_get_one_attempt_each() {
    let mut fixture = build_guarded_fixture(Scheduler::new(), "F");
    fixture
        .add_scripted(node("eager", "SST"))
        .tier(Tier::Safety)
        .retry_budget(RetryBudget::default())
        .done()
        .unwrap();
    fixture.run_ticks(3).await;
    assert_eq!(fixture.call_count("eager", Hook::Tick), 3);
}

#[tokio::test(start_paused = true)]
async fn safety_nodes_read_last_good_inputs_until_they_expire() {
    let mut fixture = build_guarded_fixture(Scheduler::new(), "SF");
    fixture.run_ticks(3).await;
    fixture.tick_at(4_999).await;
    assert_eq!(fixture.last_input("guard"), Some((2, Freshness::LastGood, 4_999)));
    fixture.tick_at(5_000).await;
    assert_eq!(fixture.last_input("guard"), None);
}

#[tokio::test(start_paused = true)]
async fn it_lasts_until_every_safety_breaker_has_closed_and_can_come_again() {
    let mut fixture = build_guarded_fixture(Scheduler::new(), "FFS");
    fixture.add_scripted(node("second", "SSFFSSSSSSSF")).tier(Tier::Safety).done().unwrap();
    for at in [0, 0, 1_000, 10_000, 60_000, 61_000, 62_000] {
        fixture.tick_at(at).await;
    }
    assert!(fixture.control().is_emergency());
    for at in [70_000, 71_000, 72_000, 73_000, 74_000, 75_000] {
        fixture.tick_at(at).await;
    }
    assert_eq!(fixture.call_times("drive", Hook::Tick), [73_000]);
    assert_eq!(fixture.call_times("drive", Hook::Safe), [0, 74_000]);
}

#[tokio::test(start_paused = true)]
async fn a_safe_state_that_hangs_or_panics_delays_one_tick_and_no_other_node() {
    for script in ["H", "P"] {
        let mut fixture = build_guarded_fixture(Scheduler::new(), "F");
        fixture.add_scripted(node("bad", "S").on(Hook::Safe, script)).done().unwrap();
        fixture.run_ticks(2).await;
        assert_eq!(
            (fixture.call_times("drive", Hook::Safe), fixture.errors("bad").len()),
            (vec![0], 1)
        );
        assert_eq!(fixture.run_ticks(1).await.wall_ms, 0.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_the_emergency_interrupts_is_still_due_and_uses_up_no_other() {
    let mut fixture = build_guarded_fixture(Scheduler::new(), "SSFFS");
    let restart = Restart::new(1, ms(100));
    fixture
        .add_scripted(node("arm", "FS").on(Hook::Init, "SHS"))
        .failure_policy(restart)
        .done()
        .unwrap();
    for at in [0, 100, 2_000, 3_000, 4_000] {
        fixture.tick_at(at).await;
    }
    assert_eq!(
        (fixture.call_count("arm", Hook::Init), fixture.call_count("arm", Hook::Safe)),
        (2, 2)
    );
    assert_eq!(fixture.policy("arm").state, PolicyState::Backoff);
    for at in [70_000, 71_000, 72_000, 73_000, 74_000] {
        fixture.tick_at(at).await;
    }
    let after = fixture.policy("arm");
    assert_eq!((after.state, after.restart_count), (PolicyState::Recovered, 1));
    assert_eq!(fixture.call_count("arm", Hook::Init), 3);
}
