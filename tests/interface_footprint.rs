//! The allocations of a healthy call through each interface, and the memory of an idle layer and of
//! an open key.
#![cfg(all(feature = "reqwest", feature = "axum", feature = "grpc"))]

use std::convert::Infallible;
use std::fmt::Debug;

use allocation_counter::measure;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, Version};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use reqwest::ResponseBuilderExt;
use tokio::runtime::Builder;
use tokio::task::yield_now;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ballast::grpc::GrpcLayer;
use tower_ballast::http::{AxumLayer, HttpLayer, ReqwestLayer};
use tower_ballast::{
    AdaptiveLimit, AdaptiveLimitLayer, BreakerConfig, CircuitBreakers, Class, EndpointPool,
    LimitConfig, Pipeline, RateConfig, RateLimiter, RateLimiterLayer,
};

const URL: &str = "http://prices.test/v1/prices";
const DATA: Bytes = Bytes::from_static(&[0; 100]);
const CALL_COUNT: u64 = 100;

/// Returns the allocations of one call after a warm-up, rounded down.
fn count_allocations(call: impl AsyncFn()) -> u64 {
    let runtime = Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let run_calls = || (0..CALL_COUNT).for_each(|_| runtime.block_on(call()));
    run_calls();
    measure(run_calls).count_total / CALL_COUNT
}

/// Counts the allocations of a call on a new clone of `service`, with its request and response.
fn count_service_allocations<S, Req, B>(service: S, create_request: impl Fn() -> Req) -> u64
where
    S: Service<Req, Response: Into<Response<B>>, Error: Debug> + Clone,
    B: Body<Error: Debug>,
{
    count_allocations(async || {
        let response = service.clone().oneshot(create_request()).await.unwrap().into();
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), DATA);
    })
}

fn create_request<B>(method: Method, body: B) -> Request<B> {
    let builder = Request::builder().method(method).uri(Uri::from_static(URL));
    builder.header(http::header::ACCEPT, HeaderValue::from_static("*/*")).body(body).unwrap()
}

async fn respond(
    request: Request<impl Body<Error: Debug>>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let mut body = std::pin::pin!(request.into_body());
    while body.frame().await.transpose().unwrap().is_some() {}
    yield_now().await;
    Ok(Response::new(Full::new(DATA)))
}

#[track_caller]
fn assert_added(wrapped_count: u64, bare_count: u64, expected_max: u64) {
    let added_count = wrapped_count - bare_count;
    assert!(added_count <= expected_max, "{added_count} allocations, expected {expected_max}");
}

#[test]
fn http_layer_adds_few_allocations() {
    for (method, body, version, expected_max) in [
        (Method::GET, Bytes::new(), Version::HTTP_11, 4),
        (Method::GET, Bytes::new(), Version::HTTP_2, 9),
        (Method::PUT, DATA, Version::HTTP_11, 16),
    ] {
        let create = || create_request(method.clone(), Full::new(body.clone()));
        let set_version = move |mut response: Response<Full<Bytes>>| {
            *response.version_mut() = version;
            response
        };
        let wrapped = HttpLayer::new().layer(service_fn(respond).map_response(set_version));
        let bare_count = count_service_allocations(service_fn(respond), create);
        assert_added(count_service_allocations(wrapped, create), bare_count, expected_max);
    }
}

#[test]
fn a_large_body_is_recorded_without_a_copy() {
    let body = Bytes::from(vec![0; 1 << 20]);
    let service = HttpLayer::new().layer(service_fn(respond));
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let call = service.oneshot(create_request(Method::PUT, Full::new(body.clone())));
    let allocated_bytes = measure(|| drop(runtime.block_on(call).unwrap())).bytes_total;
    assert!(allocated_bytes < 16 << 10, "{allocated_bytes} bytes");
}

fn create_reqwest_request() -> reqwest::Request {
    let mut request = reqwest::Request::new(Method::GET, URL.parse().unwrap());
    request.headers_mut().insert(http::header::ACCEPT, HeaderValue::from_static("*/*"));
    request
}

async fn respond_to_reqwest(
    request: reqwest::Request,
) -> reqwest_middleware::Result<reqwest::Response> {
    yield_now().await;
    Ok(Response::builder().url(request.url().clone()).body(DATA).unwrap().into())
}

#[test]
fn reqwest_layer_adds_few_allocations_as_a_service() {
    let client = service_fn(respond_to_reqwest);
    let [wrapped_count, bare_count] = [
        count_service_allocations(ReqwestLayer::new().layer(client), create_reqwest_request),
        count_service_allocations(client, create_reqwest_request),
    ];
    assert_added(wrapped_count, bare_count, 14);
}

#[test]
fn reqwest_layer_adds_few_allocations_as_middleware() {
    use reqwest_middleware::{ClientBuilder, Middleware, Next};

    struct Transport;

    #[async_trait::async_trait]
    impl Middleware for Transport {
        async fn handle(
            &self,
            request: reqwest::Request,
            _: &mut http::Extensions,
            _: Next<'_>,
        ) -> reqwest_middleware::Result<reqwest::Response> {
            respond_to_reqwest(request).await
        }
    }

    let create_builder = || ClientBuilder::new(reqwest::Client::new());
    let [wrapped_count, bare_count] =
        [create_builder().with(ReqwestLayer::new()), create_builder()].map(|builder| {
            count_service_allocations(builder.with(Transport).build(), create_reqwest_request)
        });
    assert_added(wrapped_count, bare_count, 16);
}

#[test]
fn axum_layer_adds_few_allocations() {
    let router = axum::Router::new().route("/v1/prices", axum::routing::get(async || DATA));
    let [wrapped_count, bare_count] =
        [router.clone().layer(AxumLayer::new()), router].map(|router| {
            let create = || create_request(Method::GET, axum::body::Body::empty());
            count_service_allocations(router.with_state(()), create)
        });
    assert_added(wrapped_count, bare_count, 6);
}

#[test]
fn grpc_layer_adds_few_allocations() {
    let channel = service_fn(respond).map_response(|response| {
        let trailers = HeaderMap::from_iter([(tonic::Status::GRPC_STATUS, 0.into())]);
        response.map(|body| body.with_trailers(std::future::ready(Some(Ok(trailers)))))
    });
    let create = || create_request(Method::POST, tonic::body::Body::new(Full::new(DATA)));
    let wrapped_count = count_service_allocations(GrpcLayer::new().layer(channel.clone()), create);
    assert_added(wrapped_count, count_service_allocations(channel, create), 15);
}

async fn succeed((): ()) -> Result<(), Infallible> {
    yield_now().await;
    Ok(())
}

fn count_plain_allocations(service: impl Service<(), Response = (), Error: Debug> + Clone) -> u64 {
    count_allocations(async || service.clone().oneshot(()).await.unwrap())
        - count_bare_allocations()
}

fn count_bare_allocations() -> u64 {
    count_allocations(async || succeed(()).await.unwrap())
}

#[test]
fn limiters_and_pipelines_allocate_nothing_and_a_pool_allocates_once() {
    let service = service_fn(succeed);
    let fixed_rate = RateConfig::builder().max_rate(1000.0).burst(1000).build().unwrap();
    for limiter in [RateLimiter::adaptive("test"), RateLimiter::new("test", fixed_rate)] {
        assert_eq!(count_plain_allocations(RateLimiterLayer::new(limiter).layer(service)), 0);
    }
    let limit = AdaptiveLimit::new("test", LimitConfig::default());
    assert_eq!(count_plain_allocations(AdaptiveLimitLayer::new(limit).layer(service)), 0);
    let pipeline = Pipeline::new("test");
    let pipeline_count = count_allocations(async || pipeline.run(|| succeed(())).await.unwrap());
    assert_eq!(pipeline_count, count_bare_allocations());
    let pool = EndpointPool::new("test", [("a", service), ("b", service)]);
    assert_eq!(count_plain_allocations(pool.service()), 1);
}

#[test]
fn an_idle_http_layer_takes_at_most_8_kb() {
    let mut service = None;
    let bytes = measure(|| service = Some(HttpLayer::new().layer(()))).bytes_current;
    assert!(bytes <= 8000, "{bytes} bytes");
}

#[test]
fn the_memory_of_an_open_key_does_not_grow_with_the_threads_that_it_rejects() {
    const KEY_COUNT: u64 = 1000;
    let breakers = CircuitBreakers::new("test", BreakerConfig::default());
    let reject_all = || (0..KEY_COUNT).for_each(|key| assert!(breakers.try_acquire(key).is_err()));
    let trip_all = || {
        for key in (0..KEY_COUNT).flat_map(|key| [key; 5]) {
            breakers.try_acquire(key).unwrap().record(Class::Transient);
        }
    };
    let mut bytes = measure(trip_all).bytes_current;
    for _ in 0..16 {
        let measure_thread = || measure(reject_all).bytes_current;
        bytes += std::thread::scope(|scope| scope.spawn(measure_thread).join().unwrap());
    }
    let bytes_per_key = bytes / KEY_COUNT as i64;
    assert!(bytes_per_key <= 450, "{bytes_per_key} bytes");
}
