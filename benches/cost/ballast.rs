//! The tower-ballast layers in a typical configuration, with an error hook, a response hook and a
//! listener.

use std::hint::black_box;
use std::time::Duration;

use tower_ballast::*;

use crate::leaf::LeafError;

pub fn create_classifier() -> Classifier<u64> {
    Classifier::new().error(|_: &LeafError| Class::Transient).response(|&response: &u64| {
        if response == u64::MAX { Class::Transient } else { Class::Success }
    })
}

fn on_event(event: &Event<'_>) {
    black_box(event);
}

pub fn create_breaker(config: BreakerConfig) -> CircuitBreaker {
    let breaker = CircuitBreaker::new("bench", config);
    breaker.subscribe(on_event);
    breaker
}

pub fn create_breaker_layer(config: BreakerConfig) -> CircuitBreakerLayer<u64> {
    CircuitBreakerLayer::new(create_breaker(config)).classifier(create_classifier())
}

pub fn create_open_breaker_layer() -> CircuitBreakerLayer<u64> {
    let breaker = create_breaker(
        BreakerConfig::builder().cooldown(Duration::from_secs(3600)).build().unwrap(),
    );
    (0..5).for_each(|_| breaker.try_acquire().unwrap().record(Class::Transient));
    CircuitBreakerLayer::new(breaker).classifier(create_classifier())
}

pub fn create_keyed_breaker_layer(
    key_count: u64,
    capacity: usize,
) -> CircuitBreakerLayer<u64, breaker::ByKey<u64, u64>> {
    let breakers =
        CircuitBreakers::with_capacity("bench", BreakerConfig::default(), capacity).unwrap();
    breakers.subscribe(on_event);
    CircuitBreakerLayer::keyed(breakers, move |request: &u64| request % key_count)
        .classifier(create_classifier())
}

pub fn create_retry() -> RetryBudgetLayer<u64> {
    let budget = RetryBudget::network().to_builder().attempt_timeout(Duration::from_secs(1));
    // The backoff is zero, as it is in `mix::create_retry`.
    let budget = budget.backoff(Duration::ZERO);
    let layer = RetryBudgetLayer::new(budget.build().unwrap()).classifier(create_classifier());
    layer.subscribe(on_event);
    layer
}

pub fn create_policy_layer() -> FailurePolicyLayer<u64> {
    let handler =
        FailureHandler::new("bench", FailurePolicy::skip(5, Duration::from_secs(1))).unwrap();
    handler.subscribe(on_event);
    FailurePolicyLayer::new(handler).classifier(create_classifier())
}

pub fn create_fallback_layer() -> LastGoodLayer<u64, (), u64> {
    LastGoodLayer::latest().capacity(0).or_value(0).classifier(create_classifier())
}

pub fn create_last_good_layer(key_count: u64) -> LastGoodLayer<u64, u64, u64> {
    let layer = LastGoodLayer::keyed(move |request: &u64| request % key_count)
        .classifier(create_classifier());
    layer.subscribe(on_event);
    layer
}
