//! Candidates from other crates. They read the system clock, so they run in real time.
//!
//! Each makes up to three attempts inside its breaker, with the harness's attempt timeout, if any.

use std::time::Duration;

use failsafe::futures::CircuitBreaker as _;
use seatbelt::breaker::Breaker;
use seatbelt::retry::Retry;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::{ServiceBuilder, ServiceExt, service_fn};
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::retry::{RetryBudgetBuilder, RetryLayer};

use crate::candidates::{erase_error, wrap_with_timeout};
use crate::client::{Client, Failure};

pub fn wrap_with_tower_resilience(client: Client, attempt_timeout: Option<Duration>) -> Client {
    let layers = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::builder().build().unwrap())
        .layer(RetryLayer::builder().max_attempts(3).build());
    erase_error(layers.service(wrap_with_timeout(client, attempt_timeout)))
}

/// Uses the best of four configurations, selected by their results in the eight standard scenarios.
pub fn wrap_with_tuned_tower_resilience(
    client: Client,
    attempt_timeout: Option<Duration>,
) -> Client {
    let breaker = CircuitBreakerLayer::builder()
        .consecutive_failures(20)
        .wait_duration_in_open(Duration::from_millis(250));
    let budget = RetryBudgetBuilder::new().token_bucket().tokens_per_second(10.0).build().unwrap();
    let layers = ServiceBuilder::new()
        .layer(breaker.build().unwrap())
        .layer(RetryLayer::builder().max_attempts(3).budget(budget).build());
    erase_error(layers.service(wrap_with_timeout(client, attempt_timeout)))
}

pub fn wrap_with_seatbelt(client: Client, attempt_timeout: Option<Duration>) -> Client {
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let recovery = |result: &Result<(), Failure>| match result {
        Ok(()) => RecoveryInfo::never(),
        Err(_) => RecoveryInfo::retry(),
    };
    let breaker = Breaker::layer("faults", &context)
        .recovery_with(move |result, _| recovery(result))
        .rejected_input_error(|_, _| Failure::UNAVAILABLE);
    let retry = Retry::layer("faults", &context)
        .clone_input()
        .recovery_with(move |result, _| recovery(result))
        .max_retry_attempts(2);
    erase_error(
        ServiceBuilder::new()
            .layer(breaker)
            .layer(retry)
            .service(wrap_with_timeout(client, attempt_timeout)),
    )
}

/// failsafe has no retry layer, so this candidate uses the one from tower-resilience.
pub fn wrap_with_failsafe(client: Client, attempt_timeout: Option<Duration>) -> Client {
    let retry = ServiceBuilder::new().layer(RetryLayer::builder().max_attempts(3).build());
    let (breaker, client) = (
        failsafe::Config::new().build(),
        retry.service(wrap_with_timeout(client, attempt_timeout)),
    );
    erase_error(service_fn(move |call| breaker.call(client.clone().oneshot(call))))
}
