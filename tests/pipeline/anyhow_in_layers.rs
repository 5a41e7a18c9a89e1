//! The Tower layers find the root of an `anyhow::Error`.

use std::future::ready;

use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::{CircuitBreaker, CircuitBreakerLayer, CircuitState, Class, RetryBudgetLayer};

use crate::common::{three_attempt_budget, threshold_1_config};
use crate::support::QueryError::{self, MissingRow};

const CREATE_ERRORS: [fn() -> anyhow::Error; 2] =
    [|| MissingRow.into(), || anyhow::Error::from(MissingRow).context("query").context("request")];

#[tokio::test(start_paused = true)]
async fn retry_hook_and_downcast_ref_find_the_root() {
    let layer = RetryBudgetLayer::new(three_attempt_budget().build().unwrap())
        .classify_error(QueryError::get_class);
    for create_error in CREATE_ERRORS {
        let service = layer.layer(service_fn(|()| ready(Err::<(), _>(create_error()))));
        let error = service.oneshot(()).await.unwrap_err();
        assert_eq!((error.class(), error.attempts()), (Class::Declined, 1));
        assert_eq!(error.downcast_ref(), Some(&MissingRow));
    }
}

#[tokio::test(start_paused = true)]
async fn breaker_hook_and_downcast_ref_find_the_root() {
    let breaker = CircuitBreaker::new("database", threshold_1_config().build().unwrap());
    let layer = CircuitBreakerLayer::new(breaker.clone()).classify_error(QueryError::get_class);
    for create_error in CREATE_ERRORS {
        let service = layer.layer(service_fn(|()| ready(Err::<(), _>(create_error()))));
        assert_eq!(service.oneshot(()).await.unwrap_err().downcast_ref(), Some(&MissingRow));
        assert_eq!(breaker.state(), CircuitState::Closed);
    }
}
