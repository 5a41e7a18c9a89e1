//! Last-good above the other layers.

use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::{
    BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitState, ErrorKind, FailureHandler,
    FailurePolicy, FailurePolicyLayer, RetryBudget, RetryBudgetLayer,
};

use crate::common::{ms, secs};
use crate::support::CallSummary::{Fresh, LastResort, Stale};
use crate::support::{FAILED, create_layer};

fn breaker() -> CircuitBreaker {
    CircuitBreaker::new("prices", BreakerConfig::builder().failure_threshold(3).build().unwrap())
}

#[tokio::test(start_paused = true)]
async fn stale_responses_do_not_keep_the_breaker_from_opening() {
    let (breaker, script) = (breaker(), Script::new([Step::ok(10), Step::fail()]));
    let stack = (create_layer(), CircuitBreakerLayer::new(breaker.clone())).layer(script.clone());
    stack.clone().oneshot(1).await.unwrap();
    for cause in [ErrorKind::Inner, ErrorKind::Inner, ErrorKind::Inner, ErrorKind::CircuitOpen] {
        let served = stack.clone().oneshot(1).await.unwrap();
        assert_eq!((served.cause(), served.into_inner()), (Some(cause), 10));
    }
    assert_eq!((breaker.state(), script.calls()), (CircuitState::Open, 4));
    assert_eq!(stack.oneshot(2).await.unwrap_err().retry_after(), Some(secs(30)));
}

#[tokio::test(start_paused = true)]
async fn only_while_open_passes_failures_on_and_serves_rejections() {
    let stack = ServiceBuilder::new()
        .layer(create_layer().only_while_open().or_value(7))
        .layer(CircuitBreakerLayer::new(breaker()))
        .service(Script::new([Step::ok(10), Step::fail()]));
    let while_closed = [(1, Fresh(10)), (1, FAILED), (2, FAILED), (1, FAILED)];
    let while_open = [(1, Stale(10, ms(0))), (2, LastResort(7))];
    for (key, expected) in while_closed.into_iter().chain(while_open) {
        assert_eq!(expected, stack.clone().oneshot(key).await.into());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_response_reports_which_layer_ended_the_call() {
    use ErrorKind::{DeadlineExceeded, Exhausted, Panicked, Suppressed};
    let handler = FailureHandler::new("prices", FailurePolicy::skip(3, secs(30))).unwrap();
    let script = Script::new([Step::ok(10)]);
    let stack = ServiceBuilder::new()
        .layer(create_layer())
        .layer(FailurePolicyLayer::new(handler))
        .layer(RetryBudgetLayer::new(RetryBudget::default()))
        .service(script.clone());
    stack.clone().oneshot(1).await.unwrap();
    for (step, cause) in [
        (Step::fail(), Exhausted),
        (Step::hang(), DeadlineExceeded),
        (Step::panic("boom"), Panicked),
        (Step::ok(20), Suppressed),
    ] {
        script.set([step]);
        let served = stack.clone().oneshot(1).await.unwrap();
        assert_eq!((served.cause(), served.into_inner()), (Some(cause), 10));
    }
}

#[tokio::test(start_paused = true)]
async fn readiness_is_that_of_the_inner_service() {
    let script = Script::new([Step::ok(10).unready_for(secs(1)), Step::die()]);
    let service = create_layer().layer(script.clone());
    assert_eq!(Fresh(10), service.clone().oneshot(1).await.into());
    assert_eq!(script.call_times(), [secs(1)]);
    assert!(service.ready_oneshot().await.unwrap_err().downcast_ref::<Fault>().is_some());
}
