//! Candidates from other crates, with every algorithm that applies.
//!
//! Each limiter is inside the baseline's retries, so it observes every attempt. The configurations
//! are the defaults or the documented examples, except where a comment gives the reason.
//! `Gradient` from congestion-limiter 0.1.0 is omitted, because it panics with a `Duration` underflow
//! in `ExpSmoothed::sample`.

use std::sync::Arc;
use std::time::Duration;

use congestion_limiter::aggregation::Percentile;
use congestion_limiter::limiter::{DefaultLimiter, Limiter, Outcome};
use congestion_limiter::limits::{self, LimitAlgorithm, Windowed};
use tower::load_shed::LoadShed;
use tower::{Layer, ServiceExt, service_fn};
use tower_acc::ConcurrencyLimit;
use tower_resilience::adaptive::{self, AdaptiveError, AdaptiveLimiterLayer, ConcurrencyAlgorithm};

use crate::candidates::wrap_with_retries;
use crate::client::{Client, Failure, WrapClient};

pub struct Peer {
    pub crate_name: &'static str,
    pub configuration: &'static str,
    /// Whether the crate reads `std::time::Instant`, which Tokio cannot pause.
    pub uses_system_clock: bool,
    pub wrap_client: WrapClient,
}

/// What a call does when the limit is reached.
#[derive(Clone, Copy)]
enum Admission {
    Wait,
    Shed,
}

use Admission::{Shed, Wait};

fn apply_admission(limited_client: Client, admission: Admission) -> Client {
    wrap_with_retries(match admission {
        Wait => limited_client,
        Shed => Client::new(LoadShed::new(limited_client).map_err(|error: tower::BoxError| {
            error.downcast_ref().copied().unwrap_or(Failure::Rejected)
        })),
    })
}

fn wrap_with_resilience(
    client: Client,
    algorithm: impl ConcurrencyAlgorithm + 'static,
    admission: Admission,
) -> Client {
    let service = AdaptiveLimiterLayer::new(algorithm).layer(client).map_err(|error| match error {
        AdaptiveError::Service(failure) => failure,
        AdaptiveError::LimitReached => Failure::Rejected,
    });
    apply_admission(Client::new(service), admission)
}

/// The default `latency_threshold` of 100 ms would classify healthy calls as congestion.
fn create_resilience_aimd(threshold_millis: u64) -> adaptive::Aimd {
    let threshold = Duration::from_millis(threshold_millis);
    adaptive::Aimd::builder().latency_threshold(threshold).build().unwrap()
}

fn create_resilience_vegas() -> adaptive::Vegas {
    adaptive::Vegas::builder().build().unwrap()
}

fn wrap_with_acc(
    client: Client,
    algorithm: impl tower_acc::Algorithm + Send + 'static,
    admission: Admission,
) -> Client {
    apply_admission(Client::new(ConcurrencyLimit::new(client, algorithm)), admission)
}

fn wrap_with_congestion_limiter<A>(client: Client, algorithm: A, admission: Admission) -> Client
where
    A: LimitAlgorithm + std::fmt::Debug + Send + Sync + 'static,
{
    let limiter = Arc::new(DefaultLimiter::new(algorithm));
    wrap_with_retries(Client::new(service_fn(move |item| {
        let (client, limiter) = (client.clone(), limiter.clone());
        async move {
            let token = match admission {
                Wait => limiter.acquire_timeout(Duration::from_secs(60)).await,
                Shed => limiter.try_acquire().await,
            };
            let token = token.ok_or(Failure::Rejected)?;
            // A separate task reports the latency even if the caller times out.
            let attempt = tokio::spawn(async move {
                let result = client.oneshot(item).await;
                let outcome = match result {
                    Ok(()) => Some(Outcome::Success),
                    Err(Failure::Throttled { .. }) => Some(Outcome::Overload),
                    // The documentation advises against reporting errors unrelated to load.
                    Err(_) => None,
                };
                limiter.release(token, outcome).await;
                result
            });
            attempt.await.unwrap_or(Err(Failure::Rejected))
        }
    })))
}

fn create_windowed_vegas() -> Windowed<limits::Vegas, Percentile> {
    Windowed::new(limits::Vegas::new_with_initial_limit(10), Percentile::new(0.9))
}

const RESILIENCE: &str = "tower-resilience";
const ACC: &str = "tower-acc";
const CONGESTION_LIMITER: &str = "congestion-limiter";

fn create_peer(
    crate_name: &'static str,
    configuration: &'static str,
    wrap_client: WrapClient,
) -> Peer {
    Peer {
        crate_name,
        configuration,
        uses_system_clock: crate_name != CONGESTION_LIMITER,
        wrap_client,
    }
}

pub fn create_quota_peers() -> Vec<Peer> {
    vec![
        create_peer(RESILIENCE, "AIMD", |client| {
            wrap_with_resilience(client, create_resilience_aimd(1000), Wait)
        }),
        // The default `min_limit` of 20 exceeds the concurrency that the quota allows.
        create_peer(ACC, "AIMD", |client| {
            wrap_with_acc(client, tower_acc::Aimd::builder().min_limit(1).build(), Wait)
        }),
        create_peer(ACC, "Vegas", |client| {
            wrap_with_acc(client, tower_acc::Vegas::default(), Wait)
        }),
        create_peer(CONGESTION_LIMITER, "AIMD", |client| {
            wrap_with_congestion_limiter(client, limits::Aimd::new_with_initial_limit(10), Wait)
        }),
        create_peer(CONGESTION_LIMITER, "windowed Vegas", |client| {
            wrap_with_congestion_limiter(client, create_windowed_vegas(), Wait)
        }),
    ]
}

pub fn create_overload_peers() -> Vec<Peer> {
    vec![
        create_peer(RESILIENCE, "AIMD, waiting", |client| {
            wrap_with_resilience(client, create_resilience_aimd(300), Wait)
        }),
        create_peer(RESILIENCE, "AIMD, shedding", |client| {
            wrap_with_resilience(client, create_resilience_aimd(300), Shed)
        }),
        create_peer(RESILIENCE, "Vegas, shedding", |client| {
            wrap_with_resilience(client, create_resilience_vegas(), Shed)
        }),
        create_peer(ACC, "Gradient2, waiting", |client| {
            wrap_with_acc(client, tower_acc::Gradient2::default(), Wait)
        }),
        create_peer(ACC, "Gradient2, shedding", |client| {
            wrap_with_acc(client, tower_acc::Gradient2::default(), Shed)
        }),
        create_peer(ACC, "Vegas, shedding", |client| {
            wrap_with_acc(client, tower_acc::Vegas::default(), Shed)
        }),
        create_peer(CONGESTION_LIMITER, "windowed Vegas, shedding", |client| {
            wrap_with_congestion_limiter(client, create_windowed_vegas(), Shed)
        }),
    ]
}
