//! An axum server with a bounded worker pool, at three times its capacity over loopback.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};
use tower_ballast::LimitConfig;
use tower_ballast::http::AxumLayer;

use crate::common::{ms, secs};

const WORKER_COUNT: u32 = 8;
const WORK_TIME: Duration = ms(100);
const CAPACITY: f64 = WORKER_COUNT as f64 / WORK_TIME.as_secs_f64();

/// Sends `load` times the capacity for `duration`. Returns the successes per second, counting only
/// responses that arrive within `duration`.
async fn measure_goodput(url: &str, load: f64, duration: Duration) -> f64 {
    let client = reqwest::Client::builder().no_proxy().timeout(secs(1)).build().unwrap();
    let mut ticks = interval(secs(1).div_f64(load * CAPACITY));
    let (mut calls, ends_at) = (JoinSet::new(), Instant::now() + duration);
    while ticks.tick().await < ends_at {
        let response = client.get(url).send();
        calls.spawn(async move {
            response.await.is_ok_and(|response| response.status() == 200)
                && Instant::now() <= ends_at
        });
    }
    let success_count = calls.join_all().await.into_iter().filter(|is_success| *is_success).count();
    success_count as f64 / duration.as_secs_f64()
}

/// Returns the goodput under overload as a share of the capacity.
async fn run_overload(warm_up: Duration) -> f64 {
    let workers = Arc::new(Semaphore::new(WORKER_COUNT as usize));
    // As in a thread pool, a job that was submitted runs even if its client has disconnected.
    let submit_job = async move || {
        let job = async move {
            let _worker = workers.acquire().await.unwrap();
            sleep(WORK_TIME).await;
        };
        tokio::spawn(job).await.unwrap();
    };
    let layer = AxumLayer::new().adaptive_limit(LimitConfig::default());
    let router = Router::new().route("/", get(submit_job)).layer(layer);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    measure_goodput(&url, 0.5, warm_up).await;
    let share = measure_goodput(&url, 3.0, secs(9)).await / CAPACITY;
    println!("warm-up of {warm_up:?}: goodput is {:.1}% of the capacity", 100.0 * share);
    share
}

#[tokio::test]
#[ignore = "takes 12 s"]
async fn a_server_keeps_its_goodput_when_overload_begins() {
    assert!(run_overload(secs(2)).await >= 0.85);
}
