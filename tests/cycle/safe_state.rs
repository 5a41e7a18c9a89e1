//! When a node is put in its safe state, and how often.

use tower_ballast::cycle::NodeBuilder;
use tower_ballast::{CircuitBreaker, FailurePolicy, Tier};

use crate::common::{ms, secs};
use crate::support::{Fixture, Hook, ScriptedNode, node};

fn build_guarded_fixture(
    subject: ScriptedNode,
    set_up: impl FnOnce(NodeBuilder<'_>) -> NodeBuilder<'_>,
) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "S")).tier(Tier::Safety).done().unwrap();
    set_up(fixture.add_scripted(subject)).done().unwrap();
    fixture
}

/// Triggers an emergency that lasts one tick.
pub async fn trigger_emergency(fixture: &mut Fixture) {
    fixture.breaker("guard").unwrap().force_open();
    assert!(fixture.run_ticks(1).await.emergency_mode);
    fixture.control().reset_emergency();
}

#[tokio::test(start_paused = true)]
async fn a_running_init_is_cancelled_without_counting_a_failure_and_begun_again_afterwards() {
    for (policy, restarts) in [(FailurePolicy::restart(1, ms(100)), 1), (FailurePolicy::Ignore, 0)]
    {
        let subject = node("it", "S").on(Hook::Init, "FHS");
        let mut fixture = build_guarded_fixture(subject, |builder| builder.failure_policy(policy));
        fixture.tick_at(0).await;
        fixture.tick_at(100).await;
        trigger_emergency(&mut fixture).await;
        assert_eq!(fixture.call_times("it", Hook::Safe), [1_100]);
        assert!(fixture.tick_at(2_000).await.is_healthy());
        assert_eq!(fixture.call_times("it", Hook::Init), [0, 100, 2_000]);
        let policy = fixture.policy("it");
        assert_eq!((policy.restart_count, policy.total_failures), (restarts, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_not_repeated_for_a_node_that_has_not_been_called_since() {
    let breaker = || CircuitBreaker::new("it", Tier::Safety.breaker_config());
    for mut fixture in [
        build_guarded_fixture(node("it", "F"), |builder| builder.breaker(breaker())),
        build_guarded_fixture(node("it", "F"), |builder| {
            builder.failure_policy(FailurePolicy::skip(1, secs(60)))
        }),
        build_guarded_fixture(node("it", "F"), |builder| {
            builder.failure_policy(FailurePolicy::restart(1, secs(60)))
        }),
    ] {
        for _ in 0..3 {
            assert!(!fixture.run_ticks(2).await.emergency_mode);
            trigger_emergency(&mut fixture).await;
        }
        fixture.shutdown().await;
        assert_eq!(
            (fixture.call_count("it", Hook::Safe), fixture.call_count("it", Hook::Shutdown)),
            (1, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_fails_in_an_emergency_gets_one_more_try_at_the_stop() {
    for (script, tries) in [("S", 1), ("FS", 2), ("F", 2), ("P", 2), ("H", 2)] {
        let mut fixture =
            build_guarded_fixture(node("it", "S").on(Hook::Safe, script), |builder| builder);
        trigger_emergency(&mut fixture).await;
        assert_eq!(fixture.call_count("it", Hook::Safe), 1);
        fixture.shutdown().await;
        fixture.shutdown().await;
        assert_eq!(fixture.call_count("it", Hook::Safe), tries);
    }
}
