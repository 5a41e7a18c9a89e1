//! Calls that wait at an open `network()` breaker in a plain layer.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::CircuitState::{Closed, Open};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{
    BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitBreakers, Class, ErrorKind,
    LastGoodLayer,
};

use crate::common::{call, ms, secs};

/// Creates a breaker that failed calls, 20 ms apart, have just opened.
async fn create_open_breaker() -> CircuitBreaker {
    let breaker = CircuitBreaker::new("prices", BreakerConfig::network());
    let service =
        CircuitBreakerLayer::new(breaker.clone()).layer(Script::<()>::new([Step::fail()]));
    while breaker.state() == Closed {
        sleep(ms(20)).await;
        call(&service).await.unwrap_err();
    }
    breaker
}

async fn time_future(future: impl Future) -> Duration {
    let start = Instant::now();
    future.await;
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_for_the_recovery() {
    let start = Instant::now();
    let dependency = service_fn(move |()| async move {
        sleep(ms(20)).await;
        if start.elapsed() < secs(2) { Err("down") } else { Ok(()) }
    });
    let breaker = CircuitBreaker::new("prices", BreakerConfig::network());
    let service = CircuitBreakerLayer::new(breaker).layer(dependency);
    let calls = stream::iter(0..3000).map(|_| call(&service)).buffer_unordered(10);
    let failure_count = calls.filter(|outcome| std::future::ready(outcome.is_err())).count().await;
    // Without a breaker, 1,000 calls fail.
    assert!(failure_count <= 300, "{failure_count}");
}

#[tokio::test(start_paused = true)]
async fn no_call_waits_if_last_good_has_a_value() {
    for has_value in [false, true] {
        let script =
            Script::new([if has_value { Step::ok(()) } else { Step::fail() }, Step::fail()]);
        let breaker = CircuitBreaker::new("prices", BreakerConfig::network());
        let service =
            (LastGoodLayer::latest(), CircuitBreakerLayer::new(breaker.clone())).layer(script);
        while breaker.state() == Closed {
            sleep(ms(20)).await;
            assert_eq!(call(&service).await.is_ok(), has_value);
        }
        let elapsed = time_future(join_all((0..100).map(|_| call(&service)))).await;
        assert_eq!(elapsed.is_zero(), has_value, "{elapsed:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn force_open_ends_the_wait() {
    let breaker = create_open_breaker().await;
    let service =
        CircuitBreakerLayer::new(breaker.clone()).layer(Script::<()>::new([Step::fail()]));
    let mut calls = Box::pin(join_all((0..20).map(|_| call(&service))));
    assert!(calls.as_mut().now_or_never().is_none());
    breaker.force_open();
    assert!(time_future(calls).await <= ms(60));
}

#[tokio::test(start_paused = true)]
async fn dropped_waiters_release_their_requests_and_their_slots() {
    let dependency = service_fn(|_: Arc<()>| async { Err::<(), _>("down") });
    let service = CircuitBreakerLayer::new(create_open_breaker().await).layer(dependency);
    let request = Arc::new(());
    // The call count exceeds the limit of 10,000 concurrent waiters.
    let waiter_count = (0..12_000)
        .filter(|_| service.clone().oneshot(request.clone()).now_or_never().is_none())
        .count();
    assert!(waiter_count > 11_900, "{waiter_count}");
    assert_eq!(Arc::strong_count(&request), 1);
}

#[tokio::test(start_paused = true)]
async fn try_acquire_rejects_each_call_of_a_loop() {
    let breaker = create_open_breaker().await;
    for _ in 0..100 {
        assert_eq!(breaker.try_acquire().unwrap_err().kind(), ErrorKind::CircuitOpen);
    }
    sleep(secs(86_400)).await;
    let permits: Vec<_> = (0..100).filter_map(|_| breaker.try_acquire().ok()).collect();
    assert_eq!(permits.len(), 1);
}

#[test]
fn no_call_waits_without_a_runtime() {
    let config = BreakerConfig::network().to_builder().pace_probes(None).cooldown(secs(3600));
    let breaker = CircuitBreaker::new("prices", config.build().unwrap());
    let dependency = service_fn(|()| async { Err::<(), _>("down") });
    let service = CircuitBreakerLayer::new(breaker.clone()).layer(dependency);
    crate::common::wait_until_blocking(|| {
        call(&service).now_or_never().unwrap().unwrap_err().kind() == ErrorKind::CircuitOpen
    });
    for _ in 0..1000 {
        assert_eq!(
            call(&service).now_or_never().unwrap().unwrap_err().kind(),
            ErrorKind::CircuitOpen
        );
    }
}

#[tokio::test(start_paused = true)]
async fn unused_open_keys_do_not_deny_a_breaker_to_a_new_key() {
    let breakers = CircuitBreakers::new("shards", BreakerConfig::network());
    let record_failures = async |keys: std::ops::Range<u32>| {
        for _ in 0..8 {
            for permit in keys.clone().filter_map(|key| breakers.try_acquire(key).ok()) {
                permit.record(Class::Transient);
            }
            sleep(ms(200)).await;
        }
    };
    record_failures(0..10_000).await;
    assert_eq!(breakers.len(), 10_000);
    sleep(secs(50 * 60)).await;
    record_failures(10_000..10_001).await;
    assert!(matches!(breakers.state(&10_000), Open | tower_ballast::CircuitState::HalfOpen));
}
