//! Each service gives access to its inner service.

use tower::Layer;
use tower_ballast::testing::FaultLayer;
use tower_ballast::{
    BreakerConfig, CircuitBreaker, CircuitBreakerLayer, FailureHandler, FailurePolicy,
    FailurePolicyLayer, RetryBudget, RetryBudgetLayer,
};

/// Checks a service that wraps the number 1.
macro_rules! assert_accessors {
    ($service:expr) => {
        let mut service = $service;
        assert_eq!(*service.get_ref(), 1);
        *service.get_mut() = 2;
        assert_eq!(service.into_inner(), 2);
    };
}

#[test]
fn plain_services_return_their_inner_service() {
    let breaker = CircuitBreaker::new("prices", BreakerConfig::default());
    let handler = FailureHandler::new("prices", FailurePolicy::Ignore).unwrap();
    assert_accessors!(CircuitBreakerLayer::new(breaker).layer(1));
    assert_accessors!(FailurePolicyLayer::new(handler).layer(1));
    assert_accessors!(RetryBudgetLayer::new(RetryBudget::default()).layer(1));
    assert_accessors!(FaultLayer::new(0).layer(1));
}

#[cfg(feature = "full")]
#[test]
fn protocol_services_return_their_inner_service() {
    use tower_ballast::grpc::GrpcLayer;
    use tower_ballast::http::{AxumLayer, HttpLayer, ReqwestLayer};

    assert_accessors!(HttpLayer::new().layer(1).into_inner().into_inner());
    assert_accessors!(ReqwestLayer::new().layer(1));
    assert_accessors!(AxumLayer::new().layer(1));
    assert_accessors!(GrpcLayer::new().layer(1));
}
