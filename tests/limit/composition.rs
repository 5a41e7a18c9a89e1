//! The limiters together with breakers, last-good and axum, and the cost of a healthy call.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ::http::{Request, StatusCode};
use axum::Router;
use axum::body::Body;
use axum::routing::{get, post};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_ballast::http::{AxumLayer, HttpLayer};
use tower_ballast::*;

use crate::common::{ms, secs, threshold_1_config};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn callers_that_time_out_in_the_queue_trip_no_breaker() {
    for stack in STACKS {
        for caller_timeout in [ms(500), secs(5), secs(20)] {
            let server = Server::new(|_, now| {
                if (secs(4)..secs(29)).contains(&now) {
                    Reply::Throttled(Some(25))
                } else {
                    Reply::Success
                }
            });
            let client = Client::new(stack, &server);
            client.run_gets(1, 200).await;
            let wait_for_calls =
                || join_all((0..50).map(|_| timeout(caller_timeout, client.send_get())));
            assert!(wait_for_calls().await.iter().all(Result::is_err), "{stack:?}");
            wait_for_calls().await;
            // An open breaker would admit only a probe.
            sleep(secs(26).saturating_sub(2 * caller_timeout)).await;
            assert_eq!(
                count_failures(&client.run_gets(20, 1).await),
                0,
                "{stack:?}, {caller_timeout:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn last_good_covers_a_rejection_and_the_breaker_does_not_count_it() {
    let breaker = CircuitBreaker::new("pool", threshold_1_config().build().unwrap());
    let limit =
        AdaptiveLimit::new("pool", create_bulkhead_config(1).max_wait(ms(50)).build().unwrap());
    let inner = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new(breaker.clone()))
        .layer(RetryBudgetLayer::new(RetryBudget::network()))
        .layer(AdaptiveLimitLayer::new(limit))
        .service_fn(sleep_for);
    let service = LastGoodLayer::latest().layer(inner.clone());
    service.clone().oneshot(ms(1)).await.unwrap();
    let _running = tokio::spawn(inner.clone().oneshot(secs(5)));
    sleep(ms(1)).await;

    let error = timeout(ms(51), inner.oneshot(ms(1))).await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Overloaded, Class::Ignored));
    timeout(ms(51), service.oneshot(ms(1))).await.unwrap().unwrap();
    assert_eq!(breaker.state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn http_last_good_covers_a_rejection() {
    let server = Server::new(|_, _| Reply::Success);
    let layer = HttpLayer::new()
        .rate_limit(RateConfig::builder().max_rate(0.01).build().unwrap())
        .last_good(tower_ballast::http::LastGood::public(secs(60)));
    let results = Client::from_http(layer, &server).run_gets(1, 3).await;
    assert_eq!((count_failures(&results), server.get_arrivals().len()), (0, 1), "{results:?}");
}

#[tokio::test(start_paused = true)]
async fn axum_responds_to_a_rejection_with_503_and_retry_after() {
    let config = create_bulkhead_config(1).max_waiters(0).build().unwrap();
    let router = Router::new()
        .route("/", get(|| sleep(ms(10))))
        .layer(AxumLayer::new().adaptive_limit(config));
    let send_get = || router.clone().oneshot(Request::new(Body::empty())).map(Result::unwrap);
    let (admitted, rejected) = tokio::join!(biased; send_get(), send_get());
    assert_eq!((admitted.status().as_u16(), rejected.status().as_u16()), (200, 503));
    assert_eq!(rejected.headers()["retry-after"], "1");
}

#[tokio::test(start_paused = true)]
async fn axum_passes_on_every_429_of_a_handler() {
    let respond = async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "60")]);
    let router = Router::new().route("/", post(respond)).layer(AxumLayer::new());
    for _ in 0..20 {
        let response = router.clone().oneshot(Request::post("/").body(Body::empty()).unwrap());
        assert_eq!(timeout(ms(1), response).await.unwrap().unwrap().status(), 429);
    }
}

#[tokio::test(start_paused = true)]
async fn the_opt_in_for_429_repeats_no_post_after_a_503() {
    let attempt_count = Arc::new(AtomicU32::new(0));
    let service = HttpLayer::new().retry_writes_on_429().layer(service_fn(|_: Request<_>| {
        let status = if attempt_count.fetch_add(1, Relaxed) == 0 { 429 } else { 503 };
        std::future::ready(::http::Response::builder().status(status).body(String::new()))
    }));
    let response = service.oneshot(Request::post(URL).body("order".to_owned()).unwrap()).await;
    assert_eq!((response.unwrap().status().as_u16(), attempt_count.load(Relaxed)), (503, 2));
}

#[test]
fn a_healthy_call_does_not_allocate() {
    let service = ServiceBuilder::new()
        .layer(RateLimiterLayer::new(RateLimiter::adaptive("api")))
        .layer(AdaptiveLimitLayer::new(AdaptiveLimit::new("api", LimitConfig::default())))
        .service_fn(async |request: u32| Ok::<_, Infallible>(request));
    let send_call = |request| {
        assert_eq!(service.clone().oneshot(request).now_or_never().unwrap().unwrap(), request);
    };
    (0..10).for_each(send_call);
    assert_eq!(allocation_counter::measure(|| (0..1000).for_each(send_call)).count_total, 0);
}
