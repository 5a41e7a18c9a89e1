//! The failure policies, as the scheduler applies them.

use tower_ballast::PolicyState::{Active, Recovered, Suppressed};
use tower_ballast::cycle::{CycleError, SkipReason};
use tower_ballast::{ErrorKind, FailurePolicy, PolicyState, Tier};

use crate::common::{assert_contains_all, ms, secs};
use crate::support::{A, Fixture, Hook, node};

async fn collect_states(fixture: &mut Fixture, ticks: &[u64]) -> Vec<(PolicyState, u32)> {
    let mut states = Vec::new();
    for &at in ticks {
        fixture.tick_at(at).await;
        states.push((fixture.policy("it").state, fixture.policy("it").failure_count));
    }
    states
}

#[tokio::test(start_paused = true)]
async fn skip_suppresses_on_each_third_failure_for_exactly_the_cooldown() {
    let mut fixture = Fixture::with_policy(node("it", "F"), FailurePolicy::skip(3, secs(30)));
    let round = [(Active, 1), (Active, 2), (Suppressed, 0)];
    assert_eq!(collect_states(&mut fixture, &[0; 3]).await, round);
    assert_eq!(fixture.tick_at(29_999).await.skipped["it"], SkipReason::Suppressed);
    assert_eq!(collect_states(&mut fixture, &[30_000; 3]).await, round);
    assert_eq!(fixture.call_times("it", Hook::Tick), [0, 0, 0, 30_000, 30_000, 30_000]);
}

#[tokio::test(start_paused = true)]
async fn a_success_zeroes_the_skip_count() {
    let mut fixture = Fixture::with_policy(node("it", "FFSFF"), FailurePolicy::skip(3, secs(30)));
    assert_eq!(
        collect_states(&mut fixture, &[0; 5]).await,
        [1, 2, 0, 1, 2].map(|count| (Active, count))
    );
}

#[tokio::test(start_paused = true)]
async fn restart_doubles_its_hold_and_runs_init_and_the_safe_state_each_time() {
    for (restarts, runs) in [(3, &[0, 100, 300, 700][..]), (5, &[0, 100, 300, 700, 1_500, 3_100])] {
        let mut fixture =
            Fixture::with_policy(node("it", "F"), FailurePolicy::restart(restarts, ms(100)));
        assert_eq!(fixture.run_to_fatal_stop(ms(10)).await.0, "it");
        assert_eq!(fixture.call_times("it", Hook::Tick), runs);
        assert_eq!(fixture.call_times("it", Hook::Init), runs);
        assert_eq!(fixture.call_times("it", Hook::Safe), runs);
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_does_not_shorten_the_next_hold() {
    let mut fixture = Fixture::with_policy(node("it", "FSFS"), FailurePolicy::restart(3, ms(100)));
    for at in [0, 100, 100] {
        fixture.tick_at(at).await;
    }
    assert_eq!(fixture.tick_at(299).await.skipped["it"], SkipReason::Restarting);
    assert!(fixture.tick_at(300).await.is_healthy());
}

#[tokio::test(start_paused = true)]
async fn a_crash_a_second_after_each_start_is_fatal_the_fourth_time() {
    let mut fixture =
        Fixture::with_policy(node("it", "SPSPSPSP"), FailurePolicy::restart(3, ms(100)));
    assert_eq!(fixture.run_to_fatal_stop(secs(1)).await, ("it".into(), 8));
}

#[tokio::test(start_paused = true)]
async fn a_crash_a_day_is_never_fatal() {
    let mut fixture =
        Fixture::with_policy(node("it", "PSPSPSPSPSPS"), FailurePolicy::restart(3, ms(100)));
    for day in (0..6).map(|day| day * 86_400_000) {
        assert_eq!(collect_states(&mut fixture, &[day, day + 100]).await[1], (Recovered, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_is_permanent_and_neither_retry_nor_last_good_hides_it() {
    for policy in [FailurePolicy::Fatal, FailurePolicy::restart(0, ms(100))] {
        let mut fixture = Fixture::new();
        fixture
            .add_scripted(node("it", "STTTS").with_output(A))
            .tier(Tier::Knowledge)
            .failure_policy(policy)
            .done()
            .unwrap();
        fixture.run_ticks(1).await;
        for _ in 0..2 {
            let Err(CycleError::Fatal { cause, tick_id: 2, .. }) = fixture.tick().await else {
                panic!("it goes on")
            };
            assert_eq!(cause.kind(), ErrorKind::Stopped);
            assert_contains_all(cause, &["it", "busy"]);
        }
        assert_eq!(
            (fixture.call_count("it", Hook::Tick), fixture.call_count("it", Hook::Safe)),
            (4, 1)
        );
        assert!(fixture.blackboard().get(&A).is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn with_ignore_or_no_policy_a_thousand_panics_are_all_counted() {
    let mut fixture = Fixture::with_policy(node("ignored", "P"), FailurePolicy::Ignore);
    fixture.add_scripted(node("plain", "P")).done().unwrap();
    fixture.run_ticks(1_000).await;
    for name in ["ignored", "plain"] {
        assert_eq!(
            (fixture.call_count(name, Hook::Tick), fixture.policy(name).total_failures),
            (1_000, 1_000)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_does_not_reset_the_breaker() {
    let mut fixture = Fixture::new();
    fixture
        .add_scripted(node("it", "F"))
        .breaker_config(Tier::Safety.breaker_config())
        .failure_policy(FailurePolicy::restart(3, ms(100)))
        .done()
        .unwrap();
    for at in [0, 100] {
        fixture.tick_at(at).await;
    }
    assert_eq!(fixture.tick_at(300).await.skipped["it"], SkipReason::CircuitOpen);
    assert_eq!((fixture.call_count("it", Hook::Tick), fixture.policy("it").restart_count), (2, 2));
}
