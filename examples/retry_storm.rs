//! Two HTTP servers slow down for ten seconds. The server whose client has plain retries never
//! recovers, because the retries keep it overloaded. The server whose client has `HttpLayer`
//! recovers.
//!
//! Run it with `cargo run --release --example retry_storm`. It uses only loopback and exits after
//! 35 seconds.

#[path = "support/loopback.rs"]
mod loopback;

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use bytes::Bytes;
use http::{Request, Uri};
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::time::{Instant, sleep_until, timeout};
use tower::{BoxError, Layer, ServiceExt};
use tower_ballast::RetryBudget;
use tower_ballast::http::HttpLayer;

/// Requests per second from each client. A pending attempt holds two sockets, and this rate keeps
/// their number well below the usual limit of 1,024 open files.
const RATE: f64 = 50.0;
const ATTEMPTS: u32 = 3;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);
const CALLER_TIMEOUT: Duration = Duration::from_secs(5);

/// The interval in which the servers are slow, in seconds since the start.
const SLOW: Range<u64> = 4..14;
const END: u64 = 35;
/// The capacity of a server, as a multiple of `RATE`.
const CAPACITY: f64 = 1.25;
const CAPACITY_WHEN_SLOW: f64 = 0.3;
/// The number of final seconds that the summary covers.
const SUMMARY_SECONDS: u64 = 10;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let start_time = Instant::now();
    let (plain, ours) =
        (Deployment::start(start_time).await?, Deployment::start(start_time).await?);

    let budget =
        RetryBudget::network().to_builder().max_attempts(ATTEMPTS).attempt_timeout(ATTEMPT_TIMEOUT);
    let clients = Client::builder(TokioExecutor::new());
    let protected = HttpLayer::new().retry_budget(budget.build()?).layer(clients.build_http());
    tokio::spawn(ours.clone().send_traffic(move |uri| {
        let response = protected.clone().oneshot(create_request(uri));
        async { Ok(response.await?.into_body().collect().await?.to_bytes()) }
    }));
    let client = clients.build_http();
    tokio::spawn(plain.clone().send_traffic(move |uri| wrap_with_retries(client.clone(), uri)));

    print_legend();
    for second in 0..END {
        sleep_until(start_time + Duration::from_secs(second + 1)).await;
        let servers = if SLOW.contains(&second) { "SLOW" } else { "well" };
        println!(
            "{:>4} s  {servers:>7} | {} | {}",
            second + 1,
            plain.finish_row(),
            ours.finish_row()
        );
    }
    println!(
        "\nThe servers have been well for {} s. In the last {SUMMARY_SECONDS}:",
        END - SLOW.end
    );
    println!("  plain retries  {}", plain.format_summary());
    println!("  HttpLayer      {}", ours.format_summary());
    Ok(())
}

fn create_request(uri: Uri) -> Request<Empty<Bytes>> {
    Request::get(uri).body(Empty::new()).expect("a valid request")
}

async fn wrap_with_retries(
    client: Client<HttpConnector, Empty<Bytes>>,
    uri: Uri,
) -> Result<Bytes, BoxError> {
    for _ in 0..ATTEMPTS {
        let attempt = timeout(ATTEMPT_TIMEOUT, client.request(create_request(uri.clone())));
        if let Ok(Ok(response)) = attempt.await {
            return Ok(response.into_body().collect().await?.to_bytes());
        }
    }
    Err("no attempt was answered".into())
}

/// One server and the counters of its client.
#[derive(Clone)]
struct Deployment {
    uri: Uri,
    state: Arc<Mutex<State>>,
}

struct State {
    start_time: Instant,
    /// The time at which the server's queue becomes empty.
    idle_at: Instant,
    this_second: Counts,
    past_seconds: Vec<Counts>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    served: u32,
    failed: u32,
    attempts: u32,
}

impl State {
    /// Queues an attempt and returns its completion time. The server processes the attempt even if
    /// the caller cancels it.
    fn enqueue(&mut self) -> Instant {
        let turn = self.idle_at.max(Instant::now());
        let is_slow = SLOW.contains(&(turn - self.start_time).as_secs());
        let capacity = if is_slow { CAPACITY_WHEN_SLOW } else { CAPACITY };
        self.idle_at = turn + Duration::from_secs_f64(1.0 / (RATE * capacity));
        self.this_second.attempts += 1;
        self.idle_at
    }
}

impl Deployment {
    async fn start(start_time: Instant) -> Result<Self, BoxError> {
        let state = State {
            start_time,
            idle_at: start_time,
            this_second: Counts::default(),
            past_seconds: vec![],
        };
        let state = Arc::new(Mutex::new(state));
        let server = state.clone();
        let answer = move || sleep_until(server.lock().unwrap().enqueue());
        let origin = loopback::serve(Router::new().route("/", get(answer))).await;
        Ok(Self { uri: origin.parse()?, state })
    }

    /// Sends the same Poisson arrivals to both deployments.
    async fn send_traffic<F>(self, fetch: impl Fn(Uri) -> F)
    where
        F: Future<Output = Result<Bytes, BoxError>> + Send + 'static,
    {
        let (mut random, mut next) = (fastrand::Rng::with_seed(1), Instant::now());
        loop {
            next += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / RATE);
            sleep_until(next).await;
            let (call, state) = (fetch(self.uri.clone()), self.state.clone());
            tokio::spawn(async move {
                let served = matches!(timeout(CALLER_TIMEOUT, call).await, Ok(Ok(_)));
                let counts = &mut state.lock().unwrap().this_second;
                *(if served { &mut counts.served } else { &mut counts.failed }) += 1;
            });
        }
    }

    /// Completes the counters of the current second and formats them as a row.
    fn finish_row(&self) -> String {
        let mut state = self.state.lock().unwrap();
        let counts @ Counts { served, failed, attempts } = std::mem::take(&mut state.this_second);
        state.past_seconds.push(counts);
        let queue = state.idle_at.saturating_duration_since(Instant::now()).as_secs_f64();
        format!("{served:>6} {failed:>7} {attempts:>9} {queue:>6.1} s")
    }

    fn format_summary(&self) -> String {
        let state = self.state.lock().unwrap();
        let last = state.past_seconds.iter().rev().take(SUMMARY_SECONDS as usize);
        let sum = |count: fn(&Counts) -> u32| last.clone().map(count).sum::<u32>();
        let (served, requests) =
            (sum(|counts| counts.served), sum(|counts| counts.served + counts.failed));
        let attempts = sum(|counts| counts.attempts);
        format!("served {served:>3} of {requests} requests, and the server got {attempts} attempts")
    }
}

fn print_legend() {
    println!(
        "\
Each client sends {RATE} requests a second, with {ATTEMPTS} attempts of at most {ATTEMPT_TIMEOUT:?}.
Each server takes them in turn, even those whose callers have left. It can serve
{CAPACITY} times the requests, and {CAPACITY_WHEN_SLOW} times while it is SLOW.

                | plain retries                     | HttpLayer
  time  servers | served  failed  attempts    queue | served  failed  attempts    queue"
    );
}
