//! Runs two workloads on which a circuit breaker can fail more calls than no protection: a batch
//! that meets a short outage, and a healthy route that shares its origin with a failing route.
//!
//! Run it with `cargo run --example do_no_harm --features reqwest`. It exits with an error if
//! `ReqwestLayer` fails more calls than a client without it.

#[path = "support/loopback.rs"]
mod loopback;

use std::ops::Range;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};
use tower::BoxError;
use tower_ballast::http::ReqwestLayer;

const LATENCY: Duration = Duration::from_millis(50);
const BATCH_CALL_COUNT: usize = 2000;
const BATCH_CONCURRENCY: usize = 16;
/// The time since the start of the batch during which the server responds with 503.
const OUTAGE: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(3);
const WORKER_COUNT: usize = 8;
const HEALTHY_CALL_COUNT: usize = 20;
const HEALTHY_CALL_INTERVAL: Duration = Duration::from_millis(500);

fn create_client(layer: Option<ReqwestLayer>) -> Result<ClientWithMiddleware, BoxError> {
    // Disable reqwest's built-in retries, which would multiply the layer's attempts.
    let client = reqwest::Client::builder().retry(reqwest::retry::never()).no_proxy().build()?;
    Ok(layer.into_iter().fold(ClientBuilder::new(client), ClientBuilder::with).build())
}

/// Sends a GET to `url` and returns whether it succeeded.
async fn send_get(client: &ClientWithMiddleware, url: &str) -> bool {
    client.get(url).send().await.is_ok_and(|response| response.status().is_success())
}

async fn respond_after_latency(status: StatusCode) -> StatusCode {
    sleep(LATENCY).await;
    status
}

/// Runs a batch that meets `OUTAGE`. Returns the number of failed calls.
async fn run_batch(client: ClientWithMiddleware) -> usize {
    let start = Instant::now();
    let get_item = move || {
        let is_down = OUTAGE.contains(&start.elapsed());
        respond_after_latency(if is_down {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::OK
        })
    };
    let origin = loopback::serve(Router::new().route("/items/{item}", get(get_item))).await;
    stream::iter(0..BATCH_CALL_COUNT)
        .map(async |item| send_get(&client, &format!("{origin}/items/{item}")).await)
        .buffer_unordered(BATCH_CONCURRENCY)
        .filter(|has_succeeded| std::future::ready(!has_succeeded))
        .count()
        .await
}

/// Calls a healthy route while workers loop on a route that responds with 500. Returns the number
/// of failed calls to the healthy route.
async fn run_beside_failing_route(client: ClientWithMiddleware) -> usize {
    let router = Router::new()
        .route("/items/{item}", get(|| respond_after_latency(StatusCode::OK)))
        .route("/reports/{item}", get(|| respond_after_latency(StatusCode::INTERNAL_SERVER_ERROR)));
    let origin = loopback::serve(router).await;

    // Dropping the set at the end of this function aborts the workers.
    let mut workers = JoinSet::new();
    for worker_index in 0..WORKER_COUNT {
        let (client, url) = (client.clone(), format!("{origin}/reports/{worker_index}"));
        workers.spawn(async move {
            while !send_get(&client, &url).await {
                sleep(Duration::from_millis(1)).await;
            }
        });
    }
    let (mut ticks, mut failure_count) = (interval(HEALTHY_CALL_INTERVAL), 0);
    for item in 0..HEALTHY_CALL_COUNT {
        ticks.tick().await;
        failure_count += usize::from(!send_get(&client, &format!("{origin}/items/{item}")).await);
    }
    failure_count
}

/// Runs `workload` without and with the layer, each against its own server, and prints the results.
async fn compare_clients(
    description: &str,
    call_count: usize,
    workload: impl AsyncFn(ClientWithMiddleware) -> usize,
) -> Result<(), BoxError> {
    let (unprotected_client, protected_client) =
        (create_client(None)?, create_client(Some(ReqwestLayer::new()))?);
    let (unprotected_failure_count, protected_failure_count) =
        tokio::join!(workload(unprotected_client), workload(protected_client));
    println!("{description}");
    println!("  no protection:       {unprotected_failure_count:>4} of {call_count} calls failed");
    println!("  ReqwestLayer::new(): {protected_failure_count:>4} of {call_count} calls failed");
    if protected_failure_count > unprotected_failure_count {
        return Err(format!(
            "{description}: {protected_failure_count} calls failed with ReqwestLayer, expected at \
             most {unprotected_failure_count}"
        )
        .into());
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (batch_result, route_result) = tokio::join!(
        compare_clients("A batch that meets a 2 s outage", BATCH_CALL_COUNT, run_batch),
        compare_clients(
            "A healthy route beside a failing route",
            HEALTHY_CALL_COUNT,
            run_beside_failing_route
        ),
    );
    batch_result.and(route_result)
}
