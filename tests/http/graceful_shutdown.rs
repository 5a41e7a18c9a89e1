//! POSTs from several threads against an HTTP/2 server that keeps sending GOAWAY.
//!
//! `GOAWAY_POSTS=200000` makes it the long run.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tower::{Layer, ServiceExt};
use tower_ballast::http::HttpLayer;
use tower_ballast::{BreakerConfig, RetryBudget};

use crate::common::ms;
use crate::support::transport::{HTTP2, Port};

const CALLER_COUNT: usize = 32;

/// Counts each request at its head, by the index in its path, and shuts down after `request_limit`.
async fn serve_until_limit(stream: TcpStream, request_limit: usize, run_counts: Arc<[AtomicU8]>) {
    let (request_count, limit_reached) = (AtomicUsize::new(0), Notify::new());
    let service = hyper::service::service_fn(|request: Request<Incoming>| {
        let index: usize = request.uri().path()[1..].parse().unwrap();
        run_counts[index].fetch_add(1, Relaxed);
        if request_count.fetch_add(1, Relaxed) + 1 == request_limit {
            limit_reached.notify_one();
        }
        std::future::ready(Ok::<_, Infallible>(Response::new(String::new())))
    });
    let builder = http2::Builder::new(TokioExecutor::new());
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = limit_reached.notified() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_post_runs_twice() {
    let post_count = std::env::var("GOAWAY_POSTS").map_or(20_000, |count| count.parse().unwrap());
    let run_counts: Arc<[AtomicU8]> = (0..post_count).map(|_| AtomicU8::new(0)).collect();
    let server_counts = run_counts.clone();
    let url = Port::reserve(HTTP2).accept(move |number, stream| {
        let request_limit = fastrand::Rng::with_seed(number as u64).usize(1..40);
        serve_until_limit(stream, request_limit, server_counts.clone())
    });
    // Without delays and rejections, every retry that the rules allow is made.
    let budget = RetryBudget::network().to_builder().backoff(ms(0)).throttle(None);
    let breaker = BreakerConfig::network().to_builder().observe_only(true);
    let layer = HttpLayer::new()
        .retry_budget(budget.build().unwrap())
        .breaker_config(breaker.build().unwrap());
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client =
        layer.layer(Client::builder(TokioExecutor::new()).http2_only(true).build(connector));

    let mut callers = JoinSet::new();
    for first_index in 0..CALLER_COUNT {
        let (client, url) = (client.clone(), url.clone());
        callers.spawn(async move {
            let mut success_count = 0;
            for index in (first_index..post_count).step_by(CALLER_COUNT) {
                let body = if index % 4 == 0 { "pay" } else { "" };
                let post = Request::post(format!("{url}/{index}")).body(body.to_owned()).unwrap();
                success_count += usize::from(client.clone().oneshot(post).await.is_ok());
            }
            success_count
        });
    }
    let success_count: usize = callers.join_all().await.into_iter().sum();
    let duplicate_count = run_counts.iter().filter(|count| count.load(Relaxed) > 1).count();
    println!("{success_count} of {post_count} succeeded, {duplicate_count} ran twice");
    assert_eq!(duplicate_count, 0);
    assert!(success_count > post_count / 2, "{success_count}");
}
