//! `RateLimiter` and `AdaptiveLimit` around a plain service.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::component::Status;
use tower_ballast::registry::Registry;
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::common::{EventRecorder, call, ms};

/// Takes the latency of a call as its request.
type Dependency = BoxCloneSyncService<Duration, (), Error>;

/// The start time in ms and the latency of each call.
type CallLog = Arc<Mutex<Vec<(u128, Duration)>>>;

fn create_dependency() -> (Dependency, CallLog) {
    let (calls, created_at) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let service_calls = calls.clone();
    let service = service_fn(move |latency| {
        service_calls.lock().unwrap().push((created_at.elapsed().as_millis(), latency));
        sleep(latency).map(Ok)
    });
    (Dependency::new(service), calls)
}

fn get_status(registry: &Registry) -> Status {
    registry.snapshot().components.remove(0).status
}

#[tokio::test(start_paused = true)]
async fn waiters_in_separate_tasks_start_at_the_fixed_rate() {
    let (dependency, calls) = create_dependency();
    let service = RateLimiterLayer::new(RateLimiter::fixed("api", 10.0).unwrap()).layer(dependency);
    JoinSet::from_iter((0..4).map(|_| service.clone().oneshot(ms(5000)))).join_all().await;
    assert_eq!(*calls.lock().unwrap(), [0, 100, 200, 300].map(|millis| (millis, ms(5000))));
}

#[tokio::test(start_paused = true)]
async fn an_outcome_wakes_the_waiter_behind_one_that_is_not_polled() {
    let (dependency, calls) = create_dependency();
    let service = RateLimiterLayer::new(RateLimiter::fixed("api", 10.0).unwrap()).layer(dependency);
    let mut futures = [100, 1].map(|millis| Box::pin(service.clone().oneshot(ms(millis))));
    assert!(futures.iter_mut().all(|future| future.now_or_never().is_none()));
    let last_call = tokio::spawn(service.oneshot(ms(2)));
    futures[0].as_mut().await.unwrap();
    last_call.await.unwrap().unwrap();
    assert_eq!(*calls.lock().unwrap(), [(0, ms(100)), (200, ms(2))]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_served_in_order() {
    let (dependency, calls) = create_dependency();
    let limit =
        AdaptiveLimit::new("api", LimitConfig::builder().max_concurrency(1).build().unwrap());
    let service = AdaptiveLimitLayer::new(limit).layer(dependency);
    join_all((1..=5).map(|millis| service.clone().oneshot(ms(millis)))).await;
    let latencies = Vec::from_iter(calls.lock().unwrap().iter().map(|call| call.1));
    assert_eq!(latencies, [1, 2, 3, 4, 5].map(ms));
}

#[tokio::test(start_paused = true)]
async fn a_rejection_has_a_key_only_if_the_layer_is_keyed() {
    let config = LimitConfig::builder().max_concurrency(1).max_waiters(0).build().unwrap();
    let (dependency, limit) = (create_dependency().0, AdaptiveLimit::new("api", config));
    let unkeyed = Dependency::new(AdaptiveLimitLayer::new(limit.clone()).layer(dependency.clone()));
    let keyed =
        Dependency::new(AdaptiveLimitLayer::keyed(limit, |_: &Duration| "eu").layer(dependency));
    let cases = [(unkeyed, "`api` is overloaded"), (keyed, r#"`api` for "eu" is overloaded"#)];
    for (service, expected_text) in cases {
        let results = join_all([(); 2].map(|()| service.clone().oneshot(ms(10)))).await;
        let error = results[1].as_ref().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Overloaded);
        assert_eq!(error.to_string(), expected_text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limiter_reports_its_rate_and_its_waiters() {
    let (limiter, events, registry) =
        (RateLimiter::adaptive("api"), EventRecorder::default(), Registry::new());
    limiter.subscribe(events.listener());
    registry.register(&limiter);
    let layer = RateLimiterLayer::new(limiter.clone());
    let layer = layer.classifier(Classifier::new().error(|_: &testing::Fault| Class::Throttled));
    let service = layer.layer(Script::<()>::new([Step::fail()]));
    for _ in 0..5 {
        call(&service).await.unwrap_err();
    }
    let mut futures = [(); 3].map(|()| Box::pin(call(&service)));
    let waiter_count = futures
        .iter_mut()
        .filter_map(|future| future.now_or_never().is_none().then_some(()))
        .count();
    assert!(waiter_count >= 2);

    let (rate, status) = (limiter.learned_rate().unwrap(), get_status(&registry));
    assert!(rate >= 5.0 && (status.values["calls_per_second"] - rate).abs() <= 0.005, "{status:?}");
    assert_eq!(status.values["waiting"], waiter_count as f64);
    assert_eq!(events.kind_names(), ["limit_applied"]);
}

#[tokio::test(start_paused = true)]
async fn an_adaptive_limit_reports_its_limit() {
    let (limit, registry) = (AdaptiveLimit::new("api", LimitConfig::default()), Registry::new());
    let events = EventRecorder::default();
    limit.subscribe(events.listener());
    registry.register(&limit);
    let service = AdaptiveLimitLayer::new(limit.clone()).layer(create_dependency().0);
    for _ in 0..100 {
        service.clone().oneshot(ms(10)).await.unwrap();
    }
    assert_eq!(limit.learned_limit(), None);
    join_all((0..20).map(|_| service.clone().oneshot(ms(200)))).await;

    let status = get_status(&registry);
    assert_eq!(status.values["concurrency"], f64::from(limit.learned_limit().unwrap()));
    assert_eq!(status.values["limited_keys"], 1.0);
    assert_eq!(events.kind_names(), ["limit_applied"]);
}

#[tokio::test(start_paused = true)]
async fn set_config_changes_the_concurrency_of_a_running_layer() {
    let ((dependency, calls), limit) =
        (create_dependency(), AdaptiveLimit::new("api", LimitConfig::off()));
    let service = AdaptiveLimitLayer::new(limit.clone()).layer(dependency);
    limit.set_config(LimitConfig::builder().max_concurrency(1).build().unwrap());
    join_all([(); 2].map(|()| service.clone().oneshot(ms(10)))).await;
    assert_eq!(*calls.lock().unwrap(), [(0, ms(10)), (10, ms(10))]);
}
