//! The options that `ReqwestLayer`, `AxumLayer` and `GrpcLayer` share with `HttpLayer`.

#![cfg(all(feature = "axum", feature = "grpc", feature = "reqwest"))]

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::{Router, routing::get};
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::Code;
use tonic::body::Body;
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::grpc::{GrpcLayer, GrpcService, LastGood, Stale};
use tower_ballast::http::{AxumLayer, ReqwestLayer};
use tower_ballast::{BreakerConfig, CircuitState, Class};

const METHOD: &str = "/test.Echo/Get";

#[derive(Clone, Copy)]
enum Reply {
    InHeaders(Code),
    InTrailers(Code),
    IoError,
}

type MockChannel = BoxCloneService<Request<Body>, Response<Body>, io::Error>;

/// Wraps a channel that returns `replies` in order and repeats the last. Also returns its call count.
fn wrap_channel(
    layer: &GrpcLayer,
    replies: &'static [Reply],
) -> (GrpcService<MockChannel>, Arc<AtomicUsize>) {
    let call_count = Arc::new(AtomicUsize::new(0));
    let counter = call_count.clone();
    let channel = service_fn(move |_| {
        let index = counter.fetch_add(1, Relaxed).min(replies.len() - 1);
        std::future::ready(build_response(replies[index]))
    });
    (layer.layer(BoxCloneService::new(channel)), call_count)
}

fn build_response(reply: Reply) -> io::Result<Response<Body>> {
    let build_fields =
        |code: Code| HeaderMap::from_iter([(tonic::Status::GRPC_STATUS, (code as i32).into())]);
    let mut response = Response::new(Body::empty());
    match reply {
        Reply::InHeaders(code) => *response.headers_mut() = build_fields(code),
        Reply::InTrailers(code) => {
            let frames =
                [Frame::data(Bytes::from_static(&[0; 5])), Frame::trailers(build_fields(code))];
            let frames = futures_util::stream::iter(frames.map(Ok::<_, Infallible>));
            *response.body_mut() = Body::new(StreamBody::new(frames));
        }
        Reply::IoError => return Err(io::ErrorKind::BrokenPipe.into()),
    }
    Ok(response)
}

/// Makes one call, reads its body, and returns whether the response was stale.
async fn send_call(channel: &GrpcService<MockChannel>) -> bool {
    let request = Request::post(METHOD).body(Body::empty()).unwrap();
    let Ok(response) = channel.clone().oneshot(request).await else { return false };
    let is_stale = response.extensions().get::<Stale>().is_some();
    response.into_body().collect().await.unwrap();
    is_stale
}

fn threshold_1_config() -> BreakerConfig {
    BreakerConfig::builder().failure_threshold(1).build().unwrap()
}

fn classify_aborted(layer: GrpcLayer) -> GrpcLayer {
    layer.classify_response(|code, _| (code == Code::Aborted).then_some(Class::Transient))
}

#[tokio::test(start_paused = true)]
async fn grpc_response_hook_retries_only_idempotent_methods() {
    let idempotent = GrpcLayer::new().idempotent(METHOD);
    let cases = [
        (idempotent.clone(), 1),
        (classify_aborted(GrpcLayer::new()), 1),
        (classify_aborted(idempotent), 3),
    ];
    for (layer, expected_count) in cases {
        let (channel, call_count) = wrap_channel(&layer, &[Reply::InHeaders(Code::Aborted)]);
        send_call(&channel).await;
        assert_eq!(call_count.load(Relaxed), expected_count);
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_response_hook_applies_to_the_breaker_in_headers_and_trailers() {
    let layer = GrpcLayer::new().breaker_config(threshold_1_config());
    for replies in [&[Reply::InHeaders(Code::Aborted)], &[Reply::InTrailers(Code::Aborted)]] {
        for (layer, expected_count) in [(layer.clone(), 2), (classify_aborted(layer.clone()), 1)] {
            let (channel, call_count) = wrap_channel(&layer, replies);
            send_call(&channel).await;
            send_call(&channel).await;
            assert_eq!(call_count.load(Relaxed), expected_count);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_response_hook_applies_to_last_good() {
    let layer = GrpcLayer::new().last_good(METHOD, LastGood::public(Duration::from_secs(60)));
    let replies = &[
        Reply::InTrailers(Code::Ok),
        Reply::InHeaders(Code::Aborted),
        Reply::InTrailers(Code::Aborted),
    ];
    for (layer, expected_stale) in [(layer.clone(), false), (classify_aborted(layer), true)] {
        let (channel, _) = wrap_channel(&layer, replies);
        assert!(!send_call(&channel).await);
        assert_eq!(send_call(&channel).await, expected_stale);
        assert_eq!(send_call(&channel).await, expected_stale);
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_error_hook_prevents_retries() {
    let layer = GrpcLayer::new().idempotent(METHOD);
    let with_hook = layer.clone().classify_error(|_: &io::Error| Class::Permanent);
    for (layer, expected_count) in [(layer, 3), (with_hook, 1)] {
        let (channel, call_count) = wrap_channel(&layer, &[Reply::IoError]);
        send_call(&channel).await;
        assert_eq!(call_count.load(Relaxed), expected_count);
    }
}

#[tokio::test(start_paused = true)]
async fn axum_options_keep_the_route_key_and_the_breaker_handle() {
    let layer = AxumLayer::new();
    let breakers = layer.breakers().clone();
    let layer = layer.breaker_config(threshold_1_config()).classify_response(|status, _| {
        (status == StatusCode::CONFLICT).then_some(Class::Transient)
    });
    let app: Router = Router::new().route("/{id}", get(async || StatusCode::CONFLICT)).layer(layer);
    let request = Request::get("/1").body(axum::body::Body::empty()).unwrap();
    assert_eq!(app.oneshot(request).await.unwrap().status(), StatusCode::CONFLICT);
    assert_eq!(breakers.state(&"/{id}".to_owned()), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn reqwest_options_apply_to_the_wrapped_client() {
    let layer = ReqwestLayer::new()
        .key_by(|_| "prices")
        .breaker_config(threshold_1_config())
        .classify_error(|_: &io::Error| Class::Permanent);
    let client = service_fn(async |_: reqwest::Request| {
        Err::<reqwest::Response, _>(io::Error::other("failed"))
    });
    let request = reqwest::Request::new(http::Method::GET, "http://localhost/".parse().unwrap());
    assert_eq!(layer.layer(client).oneshot(request).await.unwrap_err().attempts(), 1);
    assert_eq!(layer.breakers().state(&"prices".to_owned()), CircuitState::Open);
}
