//! Layer configurations and helpers for the stack tests.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::common::threshold_3_config;

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

/// Opens after three consecutive failures, has a cooldown of 10 s and closes after one success.
pub fn create_breaker_config() -> BreakerConfig {
    threshold_3_config().build().unwrap()
}

pub fn create_breaker() -> CircuitBreaker {
    CircuitBreaker::new("prices", create_breaker_config())
}

pub fn create_open_breaker() -> CircuitBreaker {
    let breaker = create_breaker();
    (0..3).for_each(|_| breaker.try_acquire().unwrap().record(Class::Transient));
    breaker
}

/// Creates a retry layer with three attempts and a backoff of 100 ms.
pub fn create_retry_layer() -> RetryBudgetLayer {
    let builder = RetryBudget::builder().max_attempts(3).backoff(100 * MS);
    RetryBudgetLayer::new(builder.deadline(60 * SECOND).build().unwrap())
}

pub fn create_handler(policy: impl Into<FailurePolicy>) -> FailureHandler {
    FailureHandler::new("camera", policy).unwrap()
}

pub fn create_policy_layer(policy: impl Into<FailurePolicy>) -> FailurePolicyLayer {
    FailurePolicyLayer::new(create_handler(policy))
}

pub fn create_last_good_layer() -> LastGoodLayer<(), (), u32> {
    LastGoodLayer::latest().ttl(60 * SECOND)
}

pub fn repeat_step(step: Step<u32>) -> Script<u32> {
    Script::new([step])
}

/// Calls a clone of `service`. In paused time, the timeout turns a deadlock into a test failure.
pub async fn call<S: Service<()> + Clone>(service: &S) -> Result<S::Response, S::Error> {
    tokio::time::timeout(HOUR, service.clone().oneshot(())).await.expect("deadlock")
}

pub async fn does_panic(future: impl Future) -> bool {
    AssertUnwindSafe(future).catch_unwind().await.is_err()
}

/// A service with a boxed error, as a third-party layer would return.
pub type BoxedTestService = BoxCloneService<(), u32, BoxError>;

pub fn box_test_service<S>(service: S) -> BoxedTestService
where
    S: Service<(), Response = u32, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
{
    BoxCloneService::new(service.map_err(Into::into))
}

pub fn downcast_error(error: BoxError) -> Error {
    *error.downcast().expect("the error is ours")
}

/// A layer in one of its modes.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Retry,
    Breaker,
    GatingBreaker,
    KeyedBreaker,
    Policy,
    LastGood,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Retry,
        Self::Breaker,
        Self::GatingBreaker,
        Self::KeyedBreaker,
        Self::Policy,
        Self::LastGood,
    ];

    pub fn pairs() -> impl Iterator<Item = (Self, Self)> {
        Self::ALL.into_iter().flat_map(|outer| Self::ALL.map(|inner| (outer, inner)))
    }

    pub fn wrap(self, inner: BoxedTestService) -> BoxedTestService {
        self.wrap_with_classifier(Classifier::new(), inner)
    }

    pub fn wrap_with_classifier(
        self,
        classifier: Classifier,
        inner: BoxedTestService,
    ) -> BoxedTestService {
        let single = CircuitBreakerLayer::new(create_breaker()).classifier(classifier.clone());
        match self {
            Self::Retry => {
                box_test_service(create_retry_layer().classifier(classifier).layer(inner))
            }
            Self::Breaker => box_test_service(single.layer(inner)),
            Self::GatingBreaker => box_test_service(single.gating().layer(inner)),
            Self::KeyedBreaker => {
                let breakers = CircuitBreakers::new("shards", create_breaker_config());
                let layer = CircuitBreakerLayer::keyed(breakers, |(): &()| 7);
                box_test_service(layer.classifier(classifier).layer(inner))
            }
            Self::Policy => box_test_service(
                create_policy_layer(FailurePolicy::Ignore).classifier(classifier).layer(inner),
            ),
            Self::LastGood => {
                let service = create_last_good_layer().classifier(classifier).layer(inner);
                box_test_service(service.map_response(Served::into_inner))
            }
        }
    }
}
