//! The introductory example, word for word, and what each of its values then does.

use std::time::Duration;
use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::{
    Backoff, BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitState, Class, Classifier,
    ErrorKind, FailureHandler, FailurePolicy, FailurePolicyLayer, LastGoodLayer, RetryBudget,
    RetryBudgetLayer, Tier,
};

use tower::Layer;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{ConfigError, PolicyState};

use crate::support::{call, repeat_step};

#[derive(Clone)]
struct Query {
    symbol: String,
    shard: u32,
}

#[derive(Clone, Debug, PartialEq)]
struct Price(u32);

impl Price {
    fn is_frozen(&self) -> bool {
        self.0 == 0
    }
}

impl std::fmt::Display for Price {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} cents", self.0)
    }
}

#[derive(Debug, PartialEq)]
enum PriceError {
    Timeout,
    Corrupt,
}

impl PriceError {
    fn is_timeout(&self) -> bool {
        *self == Self::Timeout
    }
}

impl std::fmt::Display for PriceError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for PriceError {}

fn query_for(shard: u32) -> Query {
    Query { symbol: "ACME".into(), shard }
}

#[rustfmt::skip]
#[tokio::test(start_paused = true)]
async fn the_introductory_example_runs_as_written() -> Result<(), ConfigError> {
    let timeout = Step::fail_with(|| PriceError::Timeout);
    let feed = Script::new([timeout.clone(), Step::ok(Price(42))]);
    let (price_service, camera_service, query) = (feed.clone(), repeat_step(Step::fail()), query_for(7));

    // The three-layer architecture around any service.
    let breaker = CircuitBreaker::new("prices", BreakerConfig::network());
    let prices = ServiceBuilder::new()
        .layer(LastGoodLayer::keyed(|query: &Query| query.symbol.clone()).ttl(Duration::from_secs(5)))
        .layer(CircuitBreakerLayer::new(breaker.clone()))
        .layer(RetryBudgetLayer::new(RetryBudget::network()))
        .service(price_service);

    match prices.oneshot(query).await {
        Ok(served) if served.is_stale() => println!("{:?} old: {}", served.age(), served.into_inner()),
        Ok(served) => println!("{}", served.into_inner()),
        Err(error) if error.kind() == ErrorKind::CircuitOpen => println!("back in {:?}", error.retry_after()),
        Err(error) => println!("{error}: {:?}", error.downcast_ref::<PriceError>()),
    }
    assert_eq!(breaker.state(), CircuitState::Closed);

    // Settings are plain values, checked once by `build()`. `builder()` starts from `default()`.
    let budget = RetryBudget::builder()
        .max_attempts(4)
        .deadline(Duration::from_secs(2))
        .attempt_timeout(Duration::from_millis(600))
        .backoff(Backoff::exponential(Duration::from_millis(10), 2.0, Duration::from_millis(100)))
        .build()?;
    let config = BreakerConfig::builder()
        .failure_threshold(3)
        .cooldown(Duration::from_secs(10))
        .success_threshold(1)
        .max_probes(1)
        .build()?;
    let presets = (RetryBudget::default(), BreakerConfig::default(), Tier::Safety.retry_budget(), Tier::Safety.breaker_config());
    let adjusted = BreakerConfig::network().to_builder().success_threshold(3).build()?;

    // What counts as a failure: one value for all layers. `.classify_error(f)` and `.classify_response(g)` are shorthand.
    let classifier = Classifier::new()
        .error(|error: &PriceError| if error.is_timeout() { Class::Transient } else { Class::Permanent })
        .response(|price: &Price| if price.is_frozen() { Class::Transient } else { Class::Success });
    let retry = RetryBudgetLayer::new(budget).classifier(classifier.clone());

    // One breaker per endpoint, shard or tenant.
    let shards = tower_ballast::CircuitBreakers::new("shards", config);
    let scoped = CircuitBreakerLayer::keyed(shards.clone(), |query: &Query| query.shard).classifier(classifier);
    assert_eq!(shards.state(&7), CircuitState::Closed);

    // A failure policy around any service.
    let handler = FailureHandler::new("camera", FailurePolicy::skip(3, Duration::from_secs(30)))?;
    let camera = ServiceBuilder::new().layer(FailurePolicyLayer::new(handler.clone())).service(camera_service);

    // Without Tower, and without a runtime.
    if let Ok(permit) = breaker.try_acquire() {
        permit.record(Class::Success);
    }

    assert_eq!(feed.calls(), 2, "the timeout was retried");
    assert_ne!(presets.0, presets.2);
    assert_ne!(presets.1, presets.3);
    assert_ne!(adjusted, BreakerConfig::network());

    let sharded = scoped.layer(retry.layer(feed.clone()));
    feed.set([timeout, Step::ok(Price(0)), Step::ok(Price(0)), Step::ok(Price(43))]);
    assert_eq!(sharded.clone().oneshot(query_for(7)).await.unwrap(), Price(43));

    feed.set([Step::fail_with(|| PriceError::Corrupt)]);
    for _ in 0..3 {
        let error = sharded.clone().oneshot(query_for(7)).await.unwrap_err();
        assert_eq!((error.attempts(), error.downcast_ref()), (1, Some(&PriceError::Corrupt)));
        call(&camera).await.unwrap_err();
    }
    assert_eq!([shards.state(&7), shards.state(&8)], [CircuitState::Open, CircuitState::Closed]);
    assert_eq!(handler.state(), PolicyState::Suppressed);
    Ok(())
}
