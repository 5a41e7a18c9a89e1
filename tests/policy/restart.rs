//! `restart`: its holds, its limit and its forgiveness.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, advance};
use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::testing::Step;
use tower_ballast::{
    BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitState, ErrorKind, EventKind,
    FailurePolicy, FailurePolicyLayer, PolicyState, Restart,
};

use crate::common::{ms, secs};
use crate::support::{Fixture, parse_steps};

/// The holds of a node that always fails, up to its stop.
async fn collect_suspensions(node: &Fixture) -> Vec<Duration> {
    let mut holds = Vec::new();
    while node.outcome().await == Err(ErrorKind::Inner) {
        holds.push(node.advance_past_suspension().await);
    }
    assert_eq!(node.handler.state(), PolicyState::Stopped);
    holds
}

/// Which of 20 crashes is fatal, if the node runs for `uptime` before each.
async fn fatal_crash(restart: Restart, uptime: Duration) -> Option<usize> {
    let node = Fixture::new(restart, [Step::fail().after(uptime)]);
    for crash in 1..=20 {
        if node.outcome().await == Err(ErrorKind::Stopped) {
            return Some(crash);
        }
        node.advance_past_suspension().await;
    }
    None
}

#[tokio::test(start_paused = true)]
async fn holds_double_and_the_failure_after_the_last_restart_is_fatal() {
    let node = Fixture::new(FailurePolicy::restart(3, ms(100)), parse_steps("F"));
    for _ in 0..1_000 {
        node.call_repeatedly(1).await;
        advance(ms(1)).await;
    }
    assert_eq!(node.script.call_times(), [0, 100, 300, 700].map(ms));
    assert_eq!(node.init.call_times(), [100, 300, 700].map(ms));
    assert_eq!((node.handler.state(), node.safe_state_count()), (PolicyState::Stopped, 1));
}

#[tokio::test(start_paused = true)]
async fn five_restarts_are_used_up_after_3100_ms() {
    let (node, start) =
        (Fixture::new(FailurePolicy::restart(5, ms(100)), parse_steps("F")), Instant::now());
    assert_eq!(collect_suspensions(&node).await, [100, 200, 400, 800, 1_600].map(ms));
    assert_eq!(start.elapsed(), ms(3_100));
}

#[tokio::test(start_paused = true)]
async fn a_success_does_not_reset_the_restart_count() {
    let node = Fixture::new(FailurePolicy::restart(3, ms(100)), parse_steps("FSF"));
    assert_eq!(node.handler.state(), PolicyState::Healthy);
    node.call_repeatedly(1).await;
    assert_eq!(node.handler.state(), PolicyState::Backoff);
    node.advance_past_suspension().await;
    assert_eq!((node.outcome().await, node.handler.state()), (Ok(()), PolicyState::Recovered));
    node.call_repeatedly(1).await;
    assert_eq!(node.call().await.unwrap_err().retry_after(), Some(ms(200)));

    use EventKind::{Failed, Restarting, Resumed};
    let [first, second] = [1, 2].map(|restart| Restarting { restart, hold: restart * ms(100) });
    assert_eq!(node.events(), [Failed, first, Resumed, Failed, second]);
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_is_fatal_and_one_crash_a_day_is_not() {
    let restart = Restart::new(3, ms(100));
    assert_eq!(fatal_crash(restart, secs(1)).await, Some(4));
    assert_eq!(fatal_crash(restart, secs(86_400)).await, None);
}

#[tokio::test(start_paused = true)]
async fn ten_minutes_without_a_failure_forgive_earlier_restarts() {
    let node = Fixture::new(FailurePolicy::restart(3, ms(100)), parse_steps("FS"));
    node.call_repeatedly(1).await;
    advance(ms(599_999)).await;
    assert_eq!((node.outcome().await, node.handler.state()), (Ok(()), PolicyState::Recovered));
    advance(ms(1)).await;
    let snapshot = node.handler.snapshot();
    assert_eq!((snapshot.state, snapshot.restart_count), (PolicyState::Healthy, 0));
}

#[tokio::test(start_paused = true)]
async fn forgiveness_can_be_shortened_or_switched_off() {
    let restart = Restart::new(3, ms(100));
    assert_eq!(fatal_crash(restart.forgive_after(secs(1)), secs(1)).await, None);
    assert_eq!(fatal_crash(restart.forgive_after(Duration::MAX), secs(86_400)).await, Some(4));
}

#[tokio::test(start_paused = true)]
async fn a_long_hold_does_not_count_towards_forgive_after() {
    for hold in [secs(600), secs(3_600)] {
        assert_eq!(fatal_crash(Restart::new(3, hold), secs(1)).await, Some(4), "{hold:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_hold_is_capped() {
    let restart = Restart::new(4, secs(10));
    for (restart, expected) in [
        (restart, [10, 20, 30, 30]),
        (Restart::new(4, secs(45)), [45; 4]),
        (restart.max_hold(secs(15)), [10, 15, 15, 15]),
        (restart.max_hold(Duration::MAX), [10, 20, 40, 80]),
    ] {
        assert_eq!(
            collect_suspensions(&Fixture::new(restart, parse_steps("F"))).await,
            expected.map(secs)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn ten_calls_that_report_one_crash_cause_one_restart() {
    let node = Fixture::new(FailurePolicy::restart(1, ms(100)), [Step::fail().after(ms(5))]);
    assert_eq!(join_all((0..10).map(|_| node.outcome())).await, [Err(ErrorKind::Inner); 10]);
    let snapshot = node.handler.snapshot();
    assert_eq!((snapshot.restart_count, snapshot.total_failures), (1, 10));

    node.script.set(parse_steps("S"));
    assert_eq!(node.advance_past_suspension().await, ms(100));
    assert_eq!((node.outcome().await, node.init.calls()), (Ok(()), 1));
}

#[tokio::test(start_paused = true)]
async fn a_failure_from_before_the_restart_is_not_held_against_it() {
    let plan = [Step::fail().after(secs(5)), Step::fail(), Step::ok(())];
    let node = Fixture::new(FailurePolicy::restart(1, ms(100)), plan);
    let crash_and_recover = async {
        node.call_repeatedly(1).await;
        node.advance_past_suspension().await;
        node.outcome().await
    };
    let outcomes = tokio::join!(node.outcome(), crash_and_recover);
    assert_eq!(outcomes, (Err(ErrorKind::Inner), Ok(())));
    assert_eq!(node.handler.state(), PolicyState::Recovered);
}

#[tokio::test(start_paused = true)]
async fn above_a_breaker_each_counts_a_call_once_and_a_restart_leaves_it_open() {
    let node = Fixture::new(FailurePolicy::restart(5, ms(100)), parse_steps("F"));
    let config = BreakerConfig::builder().failure_threshold(2).build().unwrap();
    let breaker = CircuitBreaker::new("link", config);
    let stack = ServiceBuilder::new()
        .layer(FailurePolicyLayer::new(node.handler.clone()))
        .layer(CircuitBreakerLayer::new(breaker.clone()))
        .service(node.script.clone());
    for state in [CircuitState::Closed, CircuitState::Open] {
        stack.clone().oneshot(()).await.unwrap_err();
        assert_eq!(breaker.state(), state);
        node.advance_past_suspension().await;
    }
    assert_eq!(stack.oneshot(()).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    assert_eq!((node.init.calls(), node.handler.snapshot().total_failures), (2, 2));
}
