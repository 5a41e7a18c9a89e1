//! `Duration::MAX` in every setting means "for ever", and overflows nothing.

use std::time::Duration;

use tokio::time::{advance, timeout};
use tower::{Layer, ServiceExt};
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::*;

use crate::support::*;

const MAX: Duration = Duration::MAX;
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

fn create_unbounded_retry(backoff: Backoff) -> RetryBudgetLayer {
    let builder = RetryBudget::builder().deadline(MAX).attempt_timeout(MAX).backoff(backoff);
    RetryBudgetLayer::new(builder.build().unwrap()).classify_error(Fault::verdict)
}

#[tokio::test(start_paused = true)]
async fn an_attempt_may_take_a_year() {
    let script = Script::new([Step::fail().after(YEAR), Step::ok(1)]);
    let service = create_unbounded_retry(Backoff::exponential(MS, f64::MAX, MAX)).layer(script);
    assert_eq!(service.oneshot(()).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_never_ends_ends_the_call_now() {
    for (backoff, step) in [
        (Backoff::fixed(MAX), Step::fail()),
        (Backoff::exponential(MAX, 2.0, MAX), Step::fail()),
        (Backoff::fixed(MS), Step::fail_as(Class::Throttled.after(MAX))),
    ] {
        let error =
            call(&create_unbounded_retry(backoff).layer(repeat_step(step))).await.unwrap_err();
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::DeadlineExceeded, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_remembers_and_holds_indefinitely() {
    let builder = BreakerConfig::builder()
        .failure_streak(1, MAX)
        .failures_within(2, MAX)
        .failure_rate(1.0, Window::Time(MAX), 3)
        .slow_call_rate(MAX, 0.1, Window::Time(MAX), 1)
        .cooldown(Backoff::exponential(MAX, 2.0, MAX).jitter(0.1))
        .forgive_after(MAX)
        .probe_timeout(MAX)
        .blame_dropped_after(MAX);
    let breaker = CircuitBreaker::new("prices", builder.build().unwrap());
    for expected in [CircuitState::Closed, CircuitState::Open] {
        let (_dropped, failed) = (breaker.try_acquire().unwrap(), breaker.try_acquire().unwrap());
        failed.record(Class::Transient.after(MAX));
        advance(YEAR).await;
        assert_eq!(breaker.state(), expected);
    }
    assert!(!breaker.try_acquire().unwrap_err().to_string().is_empty());
    let gated = CircuitBreakerLayer::new(breaker).gating().layer(repeat_step(Step::ok(1)));
    assert!(timeout(YEAR, gated.oneshot(())).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_policy_holds_indefinitely() {
    let restart = Restart::new(u32::MAX, MAX).max_hold(MAX).forgive_after(MAX).init_timeout(MAX);
    for settings in [FailurePolicy::skip(1, MAX), restart.into()] {
        let service = create_policy_layer(settings).layer(repeat_step(Step::fail()));
        call(&service).await.unwrap_err();
        advance(YEAR).await;
        assert_eq!(call(&service).await.unwrap_err().kind(), ErrorKind::Suppressed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_is_served_indefinitely() {
    let service = create_last_good_layer().ttl(MAX).layer(Script::new([Step::ok(1), Step::fail()]));
    call(&service).await.unwrap();
    advance(YEAR).await;
    assert_eq!(call(&service).await.unwrap().age(), YEAR);
}
