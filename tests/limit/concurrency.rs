//! Learning a concurrency limit, and lifting it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ballast::*;

use crate::common::{EventRecorder, ms, secs};
use crate::support::sleep_for;

/// Starts a call of `work_time` every `interval` for 10 s. Returns the latencies of the successes.
async fn send_load<S>(service: &S, interval: Duration, work_time: Duration) -> Vec<Duration>
where
    S: Service<Duration, Response = (), Error = Error, Future: Send> + Clone + Send + 'static,
{
    let (mut calls, ends_at) = (JoinSet::new(), Instant::now() + secs(10));
    while Instant::now() < ends_at {
        let (response, started_at) = (service.clone().oneshot(work_time), Instant::now());
        calls.spawn(async move { response.await.map(|()| started_at.elapsed()) });
        sleep(interval).await;
    }
    calls.join_all().await.into_iter().flatten().collect()
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_learned_under_overload_and_lifted_afterwards() {
    let (limit, events) =
        (AdaptiveLimit::new("pool", LimitConfig::default()), EventRecorder::default());
    limit.subscribe(events.listener());
    let workers = Arc::new(Semaphore::new(10));
    let service = AdaptiveLimitLayer::new(limit.clone()).layer(service_fn(move |work_time| {
        let workers = workers.clone();
        async move {
            let _worker = workers.acquire().await;
            sleep_for(work_time).await
        }
    }));
    assert_eq!(send_load(&service, ms(20), ms(100)).await, [ms(100); 500]);
    assert_eq!(limit.learned_limit(), None);

    let latencies = send_load(&service, ms(3), ms(100)).await;
    let timely_count = latencies.iter().filter(|latency| **latency < secs(1)).count();
    assert!(timely_count >= 850, "{timely_count} timely responses at a capacity of 1,000");
    assert!(limit.learned_limit().is_some_and(|limit| (10..=40).contains(&limit)));

    assert_eq!(send_load(&service, ms(20), ms(100)).await.len(), 500);
    assert_eq!(limit.learned_limit(), None);
    assert_eq!(events.kind_names(), ["limit_applied", "limit_lifted"]);
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_only_becomes_slower_loses_few_calls() {
    let limit = AdaptiveLimit::new("pool", LimitConfig::default());
    let service = AdaptiveLimitLayer::new(limit).layer(service_fn(sleep_for));
    send_load(&service, ms(10), ms(50)).await;
    let success_count = send_load(&service, ms(10), ms(500)).await.len();
    assert!(success_count >= 990, "{success_count} of 1,000 calls succeeded");
}
