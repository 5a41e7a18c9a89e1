//! Fixed rates, `max_concurrency`, the bounds on the queue, and cancellation.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::poll;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::*;

use crate::common::{ms, secs};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_fixed_rate_admits_its_burst_and_spaces_the_other_calls() {
    for stack in STACKS {
        for (burst, expected_millis) in [(1, [0, 100, 200, 300, 400]), (3, [0, 0, 0, 100, 200])] {
            let server = Server::new(|_, _| Reply::Success);
            let config = RateConfig::builder().max_rate(10.0).burst(burst).build().unwrap();
            Client::with_rate_limit(stack, config, &server).run_gets(5, 1).await;
            assert_eq!(server.get_arrivals(), expected_millis.map(ms), "{stack:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn calls_wait_within_the_deadline_and_are_then_rejected() {
    for stack in STACKS {
        let server = Server::new(|_, _| Reply::Success);
        let config = RateConfig::builder().max_rate(0.25).max_wait(Duration::MAX).build().unwrap();
        let client = Client::with_rate_limit(stack, config, &server);
        let results = client.run_gets(20, 1).await;
        assert_eq!((count_failures(&results), server.get_arrivals().len()), (12, 8), "{stack:?}");
        for (outcome, latency) in results {
            assert!(
                matches!(outcome, Outcome::Success | Outcome::Overloaded(_)),
                "{stack:?}: {outcome:?}"
            );
            assert!(latency <= secs(30), "{stack:?}: {latency:?}");
        }
        assert_eq!(client.send_get().await.0, Outcome::Success, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn max_concurrency_queues_calls_within_max_waiters_and_max_wait() {
    let config = create_bulkhead_config(2);
    let cases = [
        (config, [Ok(100), Ok(100), Ok(200), Ok(200), Ok(300)]),
        (config.adaptive(true), [Ok(100), Ok(100), Ok(200), Ok(200), Ok(300)]),
        (config.max_waiters(1), [Ok(100), Ok(100), Ok(200), Err(0), Err(0)]),
        (config.max_waiters(0), [Ok(100), Ok(100), Err(0), Err(0), Err(0)]),
        (config.max_wait(ms(150)), [Ok(100), Ok(100), Ok(200), Ok(200), Err(150)]),
    ];
    for (config, expected_millis) in cases {
        let limit = AdaptiveLimit::new("pool", config.build().unwrap());
        let service = AdaptiveLimitLayer::new(limit).layer(service_fn(sleep_for));
        let started_at = Instant::now();
        let results = join_all((0..5).map(async |_| {
            let result = service.clone().oneshot(ms(100)).await;
            let millis = started_at.elapsed().as_millis();
            assert!(
                result.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Overloaded)
            );
            result.map(|()| millis).map_err(|_| millis)
        }));
        assert_eq!(results.await, expected_millis, "{config:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_cancelled_before_or_after_its_admission_loses_no_permit() {
    for is_admitted in [false, true] {
        let limit = AdaptiveLimit::new("pool", create_bulkhead_config(1).build().unwrap());
        let service = AdaptiveLimitLayer::new(limit).layer(service_fn(sleep_for));
        let [mut running, mut cancelled] =
            [(); 2].map(|()| Box::pin(service.clone().oneshot(ms(10))));
        assert!(poll!(&mut running).is_pending() && poll!(&mut cancelled).is_pending());
        let last = tokio::spawn(service.clone().oneshot(ms(10)));
        let cancelled = is_admitted.then_some(cancelled);
        running.await.unwrap();
        drop(cancelled);
        timeout(ms(11), last).await.unwrap().unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_waiter_does_not_delay_the_next_call_under_a_fixed_rate() {
    let server = Server::new(|_, _| Reply::Success);
    let client = Client::from_plain(RateLimiter::fixed("api", 10.0).unwrap(), &server);
    let tasks = [secs(9), ms(50), secs(9)].map(|duration| {
        let client = client.clone();
        tokio::spawn(async move { timeout(duration, client.send_get()).await.is_ok() })
    });
    join_all(tasks).await;
    assert_eq!(server.get_arrivals(), [ms(0), ms(100)]);
}

#[tokio::test(start_paused = true)]
async fn a_higher_fixed_rate_applies_to_the_next_call() {
    let limiter = RateLimiter::fixed("api", 0.001).unwrap();
    let client = Client::from_plain(limiter.clone(), &Server::new(|_, _| Reply::Success));
    client.send_get().await;
    limiter.set_config(RateConfig::builder().max_rate(100.0).build().unwrap());
    sleep(secs(1)).await;
    assert_eq!(client.send_get().await, (Outcome::Success, LATENCY));
}

#[tokio::test(start_paused = true)]
async fn a_fixed_rate_applies_to_retries_after_grpc_pushback() {
    let server = Server::new(|_, _| Reply::Throttled(Some(0)));
    let config = RateConfig::builder().max_rate(1.0).build().unwrap();
    Client::with_rate_limit(Stack::Grpc, config, &server).send_get().await;
    assert!(server.get_arrivals()[1] >= secs(1), "{:?}", server.get_arrivals());
}

#[tokio::test(start_paused = true)]
async fn max_concurrency_applies_after_many_keys_were_used() {
    let limit = AdaptiveLimit::new("pool", create_bulkhead_config(1).build().unwrap());
    let service = AdaptiveLimitLayer::keyed(limit, |request: &(u32, Duration)| request.0)
        .layer(service_fn(|(_, duration): (u32, Duration)| sleep_for(duration)));
    join_all((1..=10_000).map(|key| service.clone().oneshot((key, ms(0))))).await;
    let started_at = Instant::now();
    join_all((0..3).map(|_| service.clone().oneshot((0, ms(100))))).await;
    assert_eq!(started_at.elapsed(), ms(300));
}

#[test]
fn invalid_rates_are_refused() {
    for rate in [0.0, -1.0, f64::NAN, f64::INFINITY, f64::MIN_POSITIVE] {
        assert!(RateLimiter::fixed("api", rate).unwrap_err().to_string().contains("max_rate"));
    }
}
