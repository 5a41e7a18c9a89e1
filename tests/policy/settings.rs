//! Checking a policy, and replacing it while calls run.

use std::time::Duration;

use tokio::time::advance;
use tower_ballast::{ErrorKind, FailureHandler, FailurePolicy, PolicyState, Restart};

use crate::common::{ms, secs};
use crate::support::{Fixture, parse_steps};

#[tokio::test(start_paused = true)]
async fn an_invalid_policy_is_refused_with_its_field_and_changes_nothing() {
    let (node, restart) =
        (Fixture::new(FailurePolicy::Fatal, parse_steps("S")), Restart::new(3, secs(2)));
    for (policy, field) in [
        (FailurePolicy::skip(0, secs(1)), "max_failures"),
        (FailurePolicy::skip(1, Duration::ZERO), "cooldown"),
        (restart.max_hold(secs(1)).into(), "max_hold"),
        (restart.forgive_after(Duration::ZERO).into(), "forgive_after"),
        (restart.init_timeout(Duration::ZERO).into(), "init_timeout"),
    ] {
        assert_eq!(FailureHandler::new("camera", policy).unwrap_err().field(), field);
        assert_eq!(node.handler.set_policy(policy).unwrap_err().field(), field);
        assert_eq!(node.handler.state(), PolicyState::Armed);
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_are_safe() {
    let endless = Restart::new(u32::MAX, Duration::MAX).forgive_after(Duration::MAX);
    for policy in [FailurePolicy::skip(1, Duration::MAX), endless.into()] {
        let node = Fixture::new(policy, parse_steps("FS"));
        node.call_repeatedly(1).await;
        advance(secs(365 * 86_400)).await;
        assert_eq!(node.outcome().await, Err(ErrorKind::Suppressed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_policy_keeps_the_count_and_acts_on_the_next_failure() {
    let node = Fixture::new(FailurePolicy::Ignore, parse_steps("F"));
    node.call_repeatedly(5).await;
    node.handler.set_policy(FailurePolicy::skip(3, secs(30))).unwrap();
    assert_eq!(node.outcome().await, Err(ErrorKind::Inner));
    assert_eq!(node.handler.state(), PolicyState::Suppressed);
}

#[tokio::test(start_paused = true)]
async fn a_hold_and_a_stop_outlast_their_policy() {
    let node = Fixture::new(FailurePolicy::skip(1, secs(30)), parse_steps("F"));
    node.call_repeatedly(1).await;
    node.handler.set_policy(FailurePolicy::Fatal).unwrap();
    assert_eq!(node.outcome().await, Err(ErrorKind::Suppressed));
    assert_eq!(node.advance_past_suspension().await, secs(30));
    assert_eq!(node.outcome().await, Err(ErrorKind::Stopped));
    node.handler.set_policy(FailurePolicy::Ignore).unwrap();
    assert_eq!((node.outcome().await, node.script.calls()), (Err(ErrorKind::Stopped), 2));
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_fails_after_its_policy_was_replaced_does_not_deadlock_the_node() {
    let node = Fixture::new(FailurePolicy::restart(3, ms(100)), parse_steps("FS"));
    node.init.set(parse_steps("F"));
    node.call_repeatedly(1).await;
    node.handler.set_policy(FailurePolicy::Ignore).unwrap();
    node.advance_past_suspension().await;
    assert_eq!(node.outcome().await, Err(ErrorKind::Suppressed));
    assert_eq!((node.outcome().await, node.init.calls()), (Ok(()), 1));
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_replace_the_policy() {
    let node = Fixture::new(FailurePolicy::Ignore, parse_steps("F"));
    let handler = node.handler.clone();
    node.handler.subscribe(move |_| handler.set_policy(FailurePolicy::Fatal).unwrap());
    assert_eq!(node.outcome().await, Err(ErrorKind::Inner));
    assert_eq!(node.outcome().await, Err(ErrorKind::Stopped));
}
