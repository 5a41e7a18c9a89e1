//! Tower's `load_shed` beneath and between the layers.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::load_shed::error::Overloaded;
use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{
    BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitBreakers, CircuitState, Class,
    RetryBudget, RetryBudgetLayer,
};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_shed_call_is_not_retried_and_trips_no_breaker() {
    let breaker = CircuitBreaker::new("prices", BreakerConfig::default());
    let service = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new(breaker.clone()))
        .layer(RetryBudgetLayer::new(RetryBudget::network()))
        .load_shed()
        .concurrency_limit(0)
        .service(Script::new([Step::ok(1)]));
    for _ in 0..20 {
        let error = service.clone().oneshot(()).await.unwrap_err();
        assert_eq!((error.class(), error.attempts()), (Class::Ignored, 1));
    }
    assert_eq!(breaker.state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn load_shed_between_a_keyed_breaker_and_the_retry_layer_sheds() {
    let breakers = CircuitBreakers::new("shards", BreakerConfig::default());
    let service = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::keyed(breakers, |shard: &u8| *shard))
        .load_shed()
        .layer(RetryBudgetLayer::new(RetryBudget::network()))
        .concurrency_limit(1)
        .service(Script::new([Step::ok(1).after(5 * SECOND)]));
    let first = tokio::spawn(service.clone().oneshot(7));
    sleep(SECOND).await;

    let start = Instant::now();
    let error = service.oneshot(7).await.unwrap_err();
    assert!(error.downcast_ref::<Overloaded>().is_some(), "{error}");
    assert_eq!((start.elapsed(), first.await.unwrap().unwrap()), (Duration::ZERO, 1));
}
