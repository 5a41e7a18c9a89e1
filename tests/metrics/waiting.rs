//! Rejections are counted from zero, and a call that waits at an open breaker is counted once.

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::sleep;
use tower::Layer;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitState};

use crate::common::{call, ms};
use crate::support::Fixture;

#[tokio::test(start_paused = true)]
async fn each_call_that_is_not_admitted_is_one_rejection() {
    let (fixture, script) = (Fixture::new(), Script::<()>::new([Step::fail()]));
    let breaker = CircuitBreaker::new("prices", BreakerConfig::network());
    fixture.registry.register(&breaker);
    let service = CircuitBreakerLayer::new(breaker.clone()).layer(script.clone());
    while breaker.state() == CircuitState::Closed {
        sleep(ms(20)).await;
        call(&service).await.unwrap_err();
    }
    let calls_before_trip = script.calls();
    join_all((0..100).map(|_| call(&service))).await;
    let dropped_count = (0..50).filter(|_| call(&service).now_or_never().is_none()).count();
    assert!(dropped_count > 0);
    let expected_suffix = format!(" {}", 150 - (script.calls() - calls_before_trip));
    let scrape = fixture.scrape();
    let is_expected = |line: &&str| line.contains("reject") && line.ends_with(&expected_suffix);
    assert!(scrape.lines().iter().any(is_expected), "{expected_suffix}: {}", scrape.0);
}

#[tokio::test(start_paused = true)]
async fn the_rejection_counter_of_a_limiter_starts_at_zero() {
    let (fixture, limiter) = (Fixture::new(), tower_ballast::RateLimiter::adaptive("prices"));
    fixture.registry.register(&limiter);
    let scrape = fixture.scrape();
    let is_expected = |line: &&str| line.contains("rate_limit") && line.ends_with(" 0");
    assert!(scrape.lines().iter().any(is_expected), "{}", scrape.0);
}
