//! The `Error` constructors and the service accessors that a layer outside the crate uses.

use std::error::Error as StdError;
use std::io;
use std::time::Duration;

use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{
    BoxError, BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitState, Class, Classifier,
    Error, ErrorKind, LastGoodLayer, RetryBudget, RetryBudgetLayer,
};

const RETRY_AFTER: Duration = Duration::from_secs(2);

fn create_rejection() -> Error {
    Error::overloaded("uploads", Some(RETRY_AFTER))
}

#[track_caller]
fn assert_is_rejection(error: &Error) {
    assert_eq!(error.kind(), ErrorKind::Overloaded);
    assert_eq!(error.class(), Class::Ignored);
    assert_eq!(error.attempts(), 0);
    assert_eq!(error.retry_after(), Some(RETRY_AFTER));
    assert_eq!(error.to_string(), "`uploads` is overloaded");
    assert!(error.source().is_none());
}

#[test]
fn overloaded_preserves_retry_after() {
    for retry_after in [None, Some(Duration::ZERO), Some(RETRY_AFTER), Some(Duration::MAX)] {
        assert_eq!(Error::overloaded("uploads", retry_after).retry_after(), retry_after);
    }
}

#[test]
fn from_inner_wraps_another_error_type() {
    let error = Error::from_inner(io::Error::other("connection reset"));
    assert_eq!(error.kind(), ErrorKind::Inner);
    assert_eq!(error.class(), Class::Transient);
    assert_eq!(error.attempts(), 1);
    assert_eq!(error.to_string(), "connection reset");
    assert!(error.source().unwrap().is::<io::Error>());
}

#[test]
fn from_inner_returns_an_error_unchanged() {
    assert_is_rejection(&Error::from_inner(create_rejection()));
    assert_is_rejection(&Error::from_inner(BoxError::from(create_rejection())));
}

#[test]
fn from_inner_inherits_the_class_of_a_nested_error() {
    let error = Error::from_inner(io::Error::other(create_rejection()));
    assert_eq!(error.kind(), ErrorKind::Inner);
    assert_eq!(error.class(), Class::Ignored);
    assert_eq!(error.attempts(), 0);
    assert_eq!(error.retry_after(), Some(RETRY_AFTER));
}

#[tokio::test(start_paused = true)]
async fn outer_hook_classifies_the_result_of_from_inner() {
    let script = Script::<()>::new([Step::fail_with(|| Error::from_inner("not found"))]);
    let classifier = Classifier::new().any_error(|_| Some(Class::Declined));
    let layer = RetryBudgetLayer::new(RetryBudget::default()).classifier(classifier);
    let error = layer.layer(script).oneshot(()).await.unwrap_err();
    assert_eq!(error.class(), Class::Declined);
}

#[tokio::test(start_paused = true)]
async fn overloaded_is_neither_retried_nor_counted_by_a_breaker() {
    let script = Script::<()>::new([Step::fail_with(create_rejection)]);
    let config = BreakerConfig::builder().failure_threshold(1).build().unwrap();
    let breaker = CircuitBreaker::new("uploads", config);
    let service = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new(breaker.clone()))
        .layer(RetryBudgetLayer::new(RetryBudget::default()))
        .service(script.clone());

    assert_is_rejection(&service.oneshot(()).await.unwrap_err());
    assert_eq!(script.calls(), 1);
    assert_eq!(breaker.state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn last_good_falls_back_on_overloaded() {
    let script = Script::new([Step::ok(7), Step::fail_with(create_rejection)]);
    let service = LastGoodLayer::latest().layer(script);
    service.clone().oneshot(()).await.unwrap();

    let served = service.oneshot(()).await.unwrap();
    assert_eq!(served.cause(), Some(ErrorKind::Overloaded));
    assert_eq!(served.into_inner(), 7);
}

#[tokio::test(start_paused = true)]
async fn last_good_service_exposes_its_inner_service() {
    let mut service = LastGoodLayer::<(), (), u32>::latest().layer(Script::new([Step::ok(1)]));
    *service.get_mut() = Script::new([Step::ok(2)]);
    assert_eq!(service.clone().oneshot(()).await.unwrap().into_inner(), 2);
    assert_eq!(service.get_ref().calls(), 1);
    assert_eq!(service.into_inner().oneshot(()).await.unwrap(), 2);
}
