//! An `init` that fails, panics, hangs or is slow.

use tokio::time::sleep;
use tower_ballast::cycle::{Freshness, SkipReason};
use tower_ballast::{FailurePolicy, Restart};

use crate::common::{assert_contains_all, ms, secs};
use crate::support::{A, Fixture, Hook, node};

#[tokio::test(start_paused = true)]
async fn a_bad_first_init_uses_a_restart_and_the_node_is_not_called() {
    for (script, took) in [("FS", 0), ("PS", 0), ("HS", 30_000)] {
        let mut fixture = Fixture::with_policy(
            node("it", "S").on(Hook::Init, script),
            FailurePolicy::restart(3, ms(100)),
        );
        assert!(fixture.run_ticks(1).await.failed.keys().eq(["it"]));
        assert_eq!(
            (fixture.policy("it").restart_count, fixture.call_count("other", Hook::Tick)),
            (1, 1)
        );
        assert!(fixture.tick_at(took + 100).await.is_healthy());
        assert_eq!(fixture.call_times("it", Hook::Tick), [u128::from(took) + 100]);
    }
}

#[tokio::test(start_paused = true)]
async fn bad_restarts_are_used_up_and_recorded_while_the_others_run() {
    for (script, error) in [("SF", "broken"), ("SP", "boom"), ("SH", "timed out")] {
        let policy = Restart::new(3, ms(100)).init_timeout(ms(2_050));
        let mut fixture = Fixture::with_policy(node("it", "F").on(Hook::Init, script), policy);
        let (_, ticks) = fixture.run_to_fatal_stop(ms(100)).await;
        assert_eq!(
            (fixture.call_count("it", Hook::Init), fixture.call_count("it", Hook::Tick)),
            (4, 1)
        );
        assert_eq!(fixture.call_count("other", Hook::Tick) as u64, ticks - 1);
        assert_contains_all(fixture.tick().await.unwrap_err(), &[error]);
        let errors = fixture.errors("it");
        assert_eq!(errors.len(), 4, "{errors:?}");
        errors[1..].iter().for_each(|text| assert_contains_all(text, &[error]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_may_outlast_the_deadline_and_delays_one_tick_only() {
    let mut fixture = Fixture::with_policy(
        node("it", "FS").with_delay(Hook::Init, 5_000),
        FailurePolicy::restart(1, ms(100)),
    );
    fixture.run_ticks(1).await;
    for at in [6_000, 8_000] {
        assert_eq!(fixture.tick_at(at).await.skipped["it"], SkipReason::Restarting);
    }
    assert!(fixture.tick_at(12_000).await.is_healthy());
    assert_eq!(fixture.call_times("other", Hook::Tick), [5_000, 7_000, 8_000, 12_000]);
}

#[tokio::test(start_paused = true)]
async fn without_a_policy_a_failed_init_is_tried_again_once_a_tick() {
    let mut fixture =
        Fixture::with_policy(node("it", "S").on(Hook::Init, "FPFS"), FailurePolicy::Ignore);
    for ticks in 1..=3 {
        assert!(fixture.run_ticks(1).await.failed.keys().eq(["it"]));
        assert_eq!(fixture.call_count("it", Hook::Init), ticks);
    }
    assert_eq!(
        (fixture.call_count("it", Hook::Tick), fixture.call_count("other", Hook::Tick)),
        (0, 3)
    );
    assert!(fixture.run_ticks(1).await.is_healthy());
}

#[tokio::test(start_paused = true)]
async fn a_fatal_init_starts_no_later_order() {
    let mut fixture =
        Fixture::with_policy(node("it", "S").on(Hook::Init, "F"), FailurePolicy::Fatal);
    assert_contains_all(fixture.tick().await.unwrap_err(), &["tick 1", "broken"]);
    for hook in [Hook::Init, Hook::Safe, Hook::Shutdown] {
        assert_eq!(fixture.callers(hook), ["it"]);
    }
    assert!(fixture.callers(Hook::Tick).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_repeated_init_may_outlast_the_deadline() {
    for policy in [FailurePolicy::Ignore, FailurePolicy::skip(1, ms(100))] {
        let subject = node("it", "S").on(Hook::Init, "FS").with_delay(Hook::Init, 5_000);
        let mut fixture = Fixture::with_policy(subject, policy);
        fixture.run_ticks(1).await;
        for at in [6_000, 8_000] {
            assert_eq!(fixture.tick_at(at).await.skipped["it"], SkipReason::Restarting);
        }
        assert!(fixture.tick_at(12_000).await.is_healthy());
        assert_eq!(fixture.call_times("it", Hook::Init), [0, 6_000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_cancels_the_first_inits() {
    let mut fixture =
        Fixture::with_policy(node("it", "S").on(Hook::Init, "H"), FailurePolicy::Fatal);
    let control = fixture.control();
    let stop = async {
        sleep(ms(70)).await;
        control.stop();
    };
    tokio::join!(fixture.run(ms(10)), stop).0.unwrap();
    assert_eq!(fixture.call_times("it", Hook::Safe), [70]);
    assert_eq!(
        (fixture.callers(Hook::Init), fixture.callers(Hook::Tick).len()),
        (vec!["it".into()], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_fatal_init_does_not_wait_for_that_of_a_sibling() {
    let mut fixture =
        Fixture::with_policy(node("it", "S").on(Hook::Init, "F"), FailurePolicy::Fatal);
    fixture.add_scripted(node("slow", "S").on(Hook::Init, "H")).done().unwrap();
    assert_eq!(
        (fixture.run_to_fatal_stop(secs(1)).await, fixture.elapsed_millis()),
        (("it".into(), 1), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn inputs_are_read_after_the_wait_for_a_restart() {
    for (ttl, last_input) in [(400, None), (401, Some((1, Freshness::LastGood, 400)))] {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("source", "SF").with_output(A)).ttl(ms(ttl)).done().unwrap();
        let subject = node("it", "FS").with_input(A).with_delay(Hook::Init, 300);
        let restart = FailurePolicy::restart(1, ms(100));
        fixture
            .add_scripted(subject)
            .order(1)
            .reads_optional(&A)
            .failure_policy(restart)
            .done()
            .unwrap();
        fixture.tick_at(0).await;
        fixture.tick_at(400).await;
        assert_eq!(
            (fixture.call_times("it", Hook::Tick), fixture.last_input("it")),
            (vec![300, 700], last_input)
        );
    }
}
