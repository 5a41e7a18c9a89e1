//! Sends three times its capacity to an axum server with a bounded worker pool. Without a limit,
//! the queue grows until every response is too late. `adaptive_limit` rejects the excess instead.
//!
//! Run it with `cargo run --example overload --features axum`.

#[path = "support/loopback.rs"]
mod loopback;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};
use tower::BoxError;
use tower_ballast::LimitConfig;
use tower_ballast::http::AxumLayer;

const WORKER_COUNT: usize = 4;
const WORK_TIME: Duration = Duration::from_millis(80);
/// The capacity in requests per second.
const CAPACITY: f64 = WORKER_COUNT as f64 / WORK_TIME.as_secs_f64();
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);

/// As in a thread pool, a job that was submitted runs even if its client has disconnected.
async fn submit_job(State(workers): State<Arc<Semaphore>>) {
    let job = tokio::spawn(async move {
        let _worker = workers.acquire().await;
        sleep(WORK_TIME).await;
    });
    job.await.expect("the job does not panic");
}

/// Sends `load` times the capacity for `seconds`. Returns the number of successful calls.
async fn send_load(url: &str, load: f64, seconds: u64) -> Result<usize, BoxError> {
    let client = reqwest::Client::builder().no_proxy().timeout(CLIENT_TIMEOUT).build()?;
    let mut ticks = interval(Duration::from_secs(1).div_f64(load * CAPACITY));
    let (mut calls, ends_at) = (JoinSet::new(), Instant::now() + Duration::from_secs(seconds));
    while ticks.tick().await < ends_at {
        calls.spawn(client.get(url).send());
    }
    let responses = calls.join_all().await.into_iter().flatten();
    Ok(responses.filter(|response| response.status().is_success()).count())
}

/// Serves `router` under normal load and then under overload. Returns the successes of the latter.
async fn run_server(router: Router<Arc<Semaphore>>) -> Result<usize, BoxError> {
    let url = loopback::serve(router.with_state(Arc::new(Semaphore::new(WORKER_COUNT)))).await;
    send_load(&url, 0.5, 1).await?;
    send_load(&url, 3.0, 5).await
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let router = Router::new().route("/", get(submit_job));
    let layer = AxumLayer::new().adaptive_limit(LimitConfig::default());
    let (unprotected_count, protected_count) =
        tokio::try_join!(run_server(router.clone()), run_server(router.layer(layer)))?;
    println!("5 s at three times the capacity of {CAPACITY:.0} requests per second");
    println!("  no protection:  {unprotected_count:>3} calls succeeded");
    println!("  adaptive_limit: {protected_count:>3} calls succeeded");
    if protected_count <= unprotected_count {
        return Err(format!(
            "{protected_count} calls succeeded, expected over {unprotected_count}"
        )
        .into());
    }
    Ok(())
}
