//! Pipelines inside pipelines and layers, and layers inside pipelines.

use std::cell::Cell;
use std::fmt::Debug;
use std::future::ready;

use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::{BoxError, CallError, CircuitState, Class, ErrorKind, RetryBudgetLayer};

use crate::common::three_attempt_budget;
use crate::support::{QueryError, create_pipeline, fail_attempt};

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error(transparent)]
    Query(CallError<QueryError>),
}

fn count_nested_attempts<E: Debug + 'static>(wrap: impl Fn(CallError<QueryError>) -> E) -> u32 {
    let (outer, inner, attempt_count) = (create_pipeline(), create_pipeline(), Cell::new(0));
    let query = || inner.run_blocking(|| fail_attempt(&attempt_count)).map_err(&wrap);
    outer.run_blocking(query).unwrap_err();
    attempt_count.get()
}

#[test]
fn nested_pipelines_do_not_multiply_attempts() {
    assert_eq!(count_nested_attempts(|error| error), 3);
    assert_eq!(count_nested_attempts(BoxError::from), 3);
    assert_eq!(count_nested_attempts(anyhow::Error::from), 3);
    assert_eq!(count_nested_attempts(|error| anyhow::Error::from(error).context("query")), 3);
    assert_eq!(count_nested_attempts(AppError::Query), 3);
    assert_eq!(count_nested_attempts(|error| BoxError::from(AppError::Query(error))), 3);
}

#[test]
fn handled_inner_error_does_not_prevent_the_retry_of_another_error() {
    let log_and_replace = |error: CallError<QueryError>| format!("{error:?}");
    assert_eq!(count_nested_attempts(log_and_replace), 9);
}

#[test]
fn inner_rejection_does_not_open_the_outer_breaker() {
    let outer = create_pipeline().classify(|_: &anyhow::Error| Class::Transient);
    let inner = create_pipeline();
    inner.breaker().force_open();
    for _ in 0..6 {
        let query = || anyhow::Ok(inner.run_blocking(|| anyhow::Ok(()))?);
        let error = outer.run_blocking(query).unwrap_err();
        assert_eq!((error.kind(), error.class()), (ErrorKind::CircuitOpen, Class::Ignored));
    }
    assert_eq!(outer.breaker().state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn retry_layer_and_pipeline_do_not_multiply_attempts_in_either_order() {
    let layer = RetryBudgetLayer::new(three_attempt_budget().build().unwrap());
    let (pipeline, attempt_count) = (create_pipeline(), Cell::new(0));
    let query = || ready(fail_attempt(&attempt_count));

    layer.layer(service_fn(|()| pipeline.run(query))).oneshot(()).await.unwrap_err();
    assert_eq!(attempt_count.take(), 3);

    pipeline.run(|| layer.layer(service_fn(|()| query())).oneshot(())).await.unwrap_err();
    assert_eq!(attempt_count.take(), 3);
}
