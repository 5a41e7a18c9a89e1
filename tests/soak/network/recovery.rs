//! The recovery phase, and the checks for leaked permits and waiters.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::pool::EndpointState;
use tower_ballast::*;

use super::callers::{CLIENT_COUNT, call};
use super::stack::{PERMANENT_KEY_COUNT, Stack};
use crate::callers::OutcomeKind;
use crate::common::{ms, secs};
use crate::dependency::{FaultProfile, Key, Request};
use crate::harness::Clock;

/// The paused time in which calls must close every breaker and restore every endpoint.
const RECOVERY_TIMEOUT: Duration = secs(120);
/// An idle period in which every learned limit expires: 50 intervals at the lowest rate.
const LIMIT_TTL: Duration = secs(1001);
/// The documented number of calls that can wait at the breakers of one group.
const MAX_BREAKER_WAITERS: usize = 10_000;

fn create_healthy_request(key: Key) -> Request {
    let fault_profile = FaultProfile::Healthy;
    Request { key, id: fastrand::u64(..), fault_profile, attempts: Arc::default() }
}

/// Returns when calls have closed every breaker and restored every endpoint. Only a forced breaker
/// is reset manually.
pub async fn recover(stack: &Stack) {
    let budget = RetryBudget::builder().max_attempts(1).deadline(Duration::MAX);
    stack.set_budget(budget.build().unwrap());
    stack.breakers.set_config(BreakerConfig::network());
    for key in 0..PERMANENT_KEY_COUNT {
        let snapshot = stack.breakers.snapshot(&key);
        if snapshot.state == CircuitState::Open && snapshot.retry_after.is_none() {
            stack.breakers.reset(&key);
        }
    }
    // A learned rate takes at least 15 s to expire, which is too long in real time.
    let is_paused = stack.clock == Clock::Paused;
    stack.rate_limiter.set_config(RateConfig::builder().adaptive(is_paused).build().unwrap());
    stack.adaptive_limit.set_config(LimitConfig::default());
    // A backup gets no calls, so all endpoints become primary ones. They keep their state.
    let names = stack.pool.snapshot().into_iter().map(|endpoint| endpoint.name);
    let names = names.chain(["spare".to_owned()]);
    stack.pool.set_endpoints(names.map(|name| (name, stack.create_endpoint(false))));
    stack.pool.set_backups(None::<(String, _)>);
    stack.pool.snapshot().iter().for_each(|endpoint| assert!(stack.pool.undrain(&endpoint.name)));

    let started_at = Instant::now();
    while !is_healthy(stack).await {
        assert!(
            !is_paused || started_at.elapsed() < RECOVERY_TIMEOUT,
            "no recovery: {:?}, {:?}",
            stack.breakers.snapshots(),
            stack.pool.snapshot()
        );
        sleep(ms(if is_paused { 500 } else { 1 })).await;
    }
    stack.assert_is_idle();
    assert_no_permit_leaked(stack).await;
    if is_paused {
        sleep(LIMIT_TTL).await;
        let limiters = stack.registry.snapshot().components;
        assert!(limiters.iter().all(|entry| entry.status.state == "idle"), "{limiters:?}");
        // These calls also make the limiters remove their expired keys.
        assert!(is_healthy(stack).await);
    }
}

/// Calls each key that has a breaker through each client, and returns true if all has recovered.
async fn is_healthy(stack: &Stack) -> bool {
    let is_open = |entry: &(Key, breaker::BreakerSnapshot)| entry.1.state != CircuitState::Closed;
    let open_keys = stack.breakers.snapshots().into_iter().filter(is_open).map(|entry| entry.0);
    let calls = (0..PERMANENT_KEY_COUNT).chain(open_keys).flat_map(|key| {
        (0..CLIENT_COUNT)
            .map(move |index| async move { call(stack, index, &create_healthy_request(key)).await })
    });
    let outcomes = join_all(calls).await;
    // The penalty of an endpoint takes seconds to fade, which is too long in real time.
    let are_endpoints_healthy = stack.clock == Clock::Real
        || stack.pool.snapshot().iter().all(|endpoint| endpoint.state == EndpointState::Healthy);
    outcomes.iter().all(|outcome_kind| *outcome_kind == OutcomeKind::Fresh)
        && are_endpoints_healthy
        && !stack.breakers.snapshots().iter().any(is_open)
        && stack.pipeline.breaker().state() == CircuitState::Closed
}

/// With a concurrency limit of 1 and no queue, one leaked permit rejects every call for its key.
async fn assert_no_permit_leaked(stack: &Stack) {
    let config = LimitConfig::builder().max_concurrency(1).max_waiters(0);
    stack.adaptive_limit.set_config(config.build().unwrap());
    for key in 0..PERMANENT_KEY_COUNT {
        stack.create_endpoint(false).oneshot(create_healthy_request(key)).await.unwrap();
    }
    stack.adaptive_limit.set_config(LimitConfig::default());
}

/// Fills the waiter slots of the breakers. A leaked slot would leave room for fewer calls.
pub async fn assert_no_breaker_waiter_leaked(stack: &Stack) {
    let service = CircuitBreakerLayer::keyed(stack.breakers.clone(), |_: &()| 0)
        .layer(service_fn(|()| async { Err::<Infallible, _>("connection refused") }));
    while stack.breakers.state(&0) == CircuitState::Closed {
        sleep(ms(20)).await;
        service.clone().oneshot(()).await.unwrap_err();
    }
    let start_waiter = |_| {
        let mut call = Box::pin(tokio::task::unconstrained(service.clone().oneshot(())));
        call.as_mut().now_or_never().is_none().then_some(call)
    };
    let waiters: Vec<_> = (0..2 * MAX_BREAKER_WAITERS).filter_map(start_waiter).collect();
    assert_eq!(waiters.len(), MAX_BREAKER_WAITERS);
}
