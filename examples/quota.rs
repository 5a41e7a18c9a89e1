//! Runs 32 tasks against an API that accepts 50 requests per second and responds to the rest with
//! 429. `ReqwestLayer` learns that rate without any setting.
//!
//! Run it with `cargo run --example quota --features reqwest`.

#[path = "support/loopback.rs"]
mod loopback;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use reqwest_middleware::ClientBuilder;
use tokio::time::{Instant, sleep};
use tower::BoxError;
use tower_ballast::http::ReqwestLayer;

const REQUESTS_PER_SECOND: f64 = 50.0;
const BURST: f64 = 10.0;
const TASK_COUNT: usize = 32;
const CALL_COUNT: usize = 300;

/// The server's token bucket.
struct Quota {
    tokens: f64,
    updated_at: Instant,
    throttled_count: usize,
}

async fn get_price(State(quota): State<Arc<Mutex<Quota>>>) -> StatusCode {
    sleep(Duration::from_millis(20)).await;
    let (mut quota, now) = (quota.lock().expect("no handler panics"), Instant::now());
    let new_tokens = (now - quota.updated_at).as_secs_f64() * REQUESTS_PER_SECOND;
    (quota.tokens, quota.updated_at) = (BURST.min(quota.tokens + new_tokens), now);
    if quota.tokens < 1.0 {
        quota.throttled_count += 1;
        return StatusCode::TOO_MANY_REQUESTS;
    }
    quota.tokens -= 1.0;
    StatusCode::OK
}

/// Sends all calls to a new server, prints the result, and returns the number of failed calls.
async fn run_batch(label: &str, layer: Option<ReqwestLayer>) -> Result<usize, BoxError> {
    let started_at = Instant::now();
    let quota =
        Arc::new(Mutex::new(Quota { tokens: BURST, updated_at: started_at, throttled_count: 0 }));
    let url =
        loopback::serve(Router::new().route("/", get(get_price)).with_state(quota.clone())).await;
    let client = reqwest::Client::builder().retry(reqwest::retry::never()).no_proxy().build()?;
    let client = layer.into_iter().fold(ClientBuilder::new(client), ClientBuilder::with).build();
    let failure_count = stream::iter(0..CALL_COUNT)
        .map(|_| client.get(&url).send())
        .buffer_unordered(TASK_COUNT)
        .filter(|result| {
            std::future::ready(
                !result.as_ref().is_ok_and(|response| response.status().is_success()),
            )
        })
        .count()
        .await;
    println!(
        "{label:<20} {failure_count:>3} of {CALL_COUNT} calls failed in {:.1?}; the server sent {} 429s",
        started_at.elapsed(),
        quota.lock().expect("no handler panics").throttled_count,
    );
    Ok(failure_count)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let unprotected_count = run_batch("no protection:", None).await?;
    let protected_count = run_batch("ReqwestLayer::new():", Some(ReqwestLayer::new())).await?;
    if protected_count >= unprotected_count {
        return Err(
            format!("{protected_count} calls failed, expected under {unprotected_count}").into()
        );
    }
    Ok(())
}
