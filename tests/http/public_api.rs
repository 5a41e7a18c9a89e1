//! The introductory use of the HTTP layer's public API.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Version};
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::http::{HttpLayer, LastGood, Stale};
use tower_ballast::{Backoff, BreakerConfig, CircuitState, RetryBudget};

use crate::support::body::read_to_end;
use crate::support::origin::{Origin, status};
use crate::support::transport::{HTTP1, TRANSPORTS};
use crate::support::{get, send};

#[tokio::test]
async fn one_line_retries_in_a_spawned_task_and_infers_the_body_type() {
    let origin = Origin::new([status(503), status(200)]);
    let hyper_util_client = Client::builder(TokioExecutor::new()).build_http();

    let client = ServiceBuilder::new().layer(HttpLayer::new()).service(hyper_util_client);

    let request = Request::put(HTTP1.serve(&origin)).body(Full::new(Bytes::from("ab"))).unwrap();
    let response = tokio::spawn(client.oneshot(request)).await.unwrap().unwrap();
    assert_eq!(read_to_end(response).await, "200");
    assert_eq!(origin.bodies(), ["ab", "ab"]);
}

#[tokio::test]
async fn a_configured_layer_retries_then_serves_stale_and_opens_on_every_wire() {
    let budget = RetryBudget::builder()
        .max_attempts(4)
        .deadline(Duration::from_secs(2))
        .attempt_timeout(Duration::from_millis(600))
        .backoff(Backoff::exponential(Duration::from_millis(10), 2.0, Duration::from_millis(100)))
        .build()
        .unwrap();
    let config = BreakerConfig::builder()
        .failure_threshold(3)
        .cooldown(Duration::from_secs(10))
        .success_threshold(1)
        .max_probes(1)
        .build()
        .unwrap();
    let ttl = Duration::from_secs(60);
    for transport in TRANSPORTS {
        let origin = Origin::new([status(200), status(503)]);
        let (url, client) = (transport.serve(&origin), transport.client());

        let layer = HttpLayer::new()
            .retry_budget(budget)
            .breaker_config(config)
            .last_good(LastGood::public(ttl));

        let client = ServiceBuilder::new().layer(&layer).service(client);
        for call in 0..5 {
            let response = client.clone().oneshot(get(&url)).await.unwrap();
            assert_eq!(response.extensions().get::<Stale>().is_some(), call > 0, "{transport:?}");
            assert_eq!(read_to_end(response).await, "200");
        }
        assert_eq!(origin.calls(), 1 + 3 * 4, "{transport:?}");
        assert_eq!(layer.breakers().state(&url), CircuitState::Open);
    }
}

#[tokio::test]
async fn the_default_layer_supports_each_version_with_and_without_tls() {
    for transport in TRANSPORTS {
        let url = transport.serve(&Origin::new([status(200)]));
        let response = send(&HttpLayer::new(), &transport.client(), get(&url)).await.unwrap();
        assert_eq!(response.version() == Version::HTTP_2, transport.http2);
        assert_eq!(read_to_end(response).await, "200");
    }
}

#[tokio::test]
async fn a_call_with_a_boxed_body_can_be_awaited_inside_a_spawned_task() {
    let url = HTTP1.serve(&Origin::new([status(200)]));
    let client = ServiceBuilder::new().layer(HttpLayer::new()).service(HTTP1.client());
    // rustc cannot prove a block `Send` that holds an unboxed call with a `dyn Error` in its body.
    let task = tokio::spawn(async move { FutureExt::boxed(client.oneshot(get(&url))).await });
    assert_eq!(read_to_end(task.await.unwrap().unwrap()).await, "200");
}
