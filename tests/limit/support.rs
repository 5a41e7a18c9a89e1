//! An in-process server, and one client interface for every stack that contains a rate limiter.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ::http::request::Parts;
use ::http::{Extensions, Request, Response};
use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, join_all};
use http_body_util::Empty;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_ballast::grpc::GrpcLayer;
use tower_ballast::http::{HttpLayer, ReqwestLayer};
use tower_ballast::*;

use crate::common::ms;

pub const LATENCY: Duration = ms(20);
pub const URL: &str = "http://api.test/prices.Prices/Get";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Success,
    /// A 429 or RESOURCE_EXHAUSTED, with an optional delay in seconds.
    Throttled(Option<u64>),
}

type Handler = dyn FnMut(&Parts, Duration) -> Reply + Send;

/// Replies after `LATENCY`, and records the arrival time of each request.
#[derive(Clone)]
pub struct Server {
    started_at: Instant,
    handler: Arc<Mutex<Handler>>,
    arrivals: Arc<Mutex<Vec<Duration>>>,
}

impl Server {
    /// `handler` receives each request and the time since the server started.
    pub fn new(handler: impl FnMut(&Parts, Duration) -> Reply + Send + 'static) -> Self {
        // The layers draw their jitter from this thread's generator.
        fastrand::seed(1);
        let handler = Arc::new(Mutex::new(handler));
        Self { started_at: Instant::now(), handler, arrivals: Arc::default() }
    }

    /// Creates a server with a token bucket that holds one second of `rate`.
    pub fn with_quota(rate: f64) -> Self {
        let (mut tokens, mut updated_at) = (rate, Duration::ZERO);
        Self::new(move |_, now| {
            tokens = rate.min(tokens + (now - updated_at).as_secs_f64() * rate);
            updated_at = now;
            if tokens < 1.0 {
                return Reply::Throttled(None);
            }
            tokens -= 1.0;
            Reply::Success
        })
    }

    pub fn get_arrivals(&self) -> Vec<Duration> {
        self.arrivals.lock().unwrap().clone()
    }

    pub async fn handle_request(self, head: Parts) -> Reply {
        let now = self.started_at.elapsed();
        self.arrivals.lock().unwrap().push(now);
        let reply = self.handler.lock().unwrap()(&head, now);
        sleep(LATENCY).await;
        reply
    }

    async fn respond<B: Default>(
        self,
        head: Parts,
        is_grpc: bool,
    ) -> Result<Response<B>, Infallible> {
        let grpc_response = Response::builder().header("content-type", "application/grpc");
        let response = match (self.handle_request(head).await, is_grpc) {
            (Reply::Success, false) => Response::builder(),
            (Reply::Throttled(None), false) => Response::builder().status(429),
            (Reply::Throttled(Some(seconds)), false) => {
                Response::builder().status(429).header("retry-after", seconds)
            }
            (Reply::Success, true) => grpc_response.header("grpc-status", 0),
            (Reply::Throttled(None), true) => grpc_response.header("grpc-status", 8),
            (Reply::Throttled(Some(seconds)), true) => grpc_response
                .header("grpc-status", 8)
                .header("grpc-retry-pushback-ms", seconds * 1000),
        };
        Ok(response.body(B::default()).unwrap())
    }
}

#[async_trait::async_trait]
impl Middleware for Server {
    async fn handle(
        &self,
        request: reqwest::Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let head = Request::<reqwest::Body>::try_from(request)?.into_parts().0;
        let Ok(response) = self.clone().respond::<String>(head, false).await;
        Ok(response.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stack {
    Http,
    Reqwest,
    Grpc,
    Plain,
}

pub const STACKS: [Stack; 4] = [Stack::Http, Stack::Reqwest, Stack::Grpc, Stack::Plain];

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Success,
    Throttled,
    /// A limiter rejected the call, with this `retry_after`.
    Overloaded(Duration),
    DeadlineExceeded,
    Other(String),
}

impl Outcome {
    fn from_error(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut chain = std::iter::successors(Some(error), |error| error.source());
        match chain.find_map(|error| error.downcast_ref::<Error>()) {
            Some(error) if error.kind() == ErrorKind::Overloaded => {
                Self::Overloaded(error.retry_after().unwrap())
            }
            Some(error) if error.kind() == ErrorKind::DeadlineExceeded => Self::DeadlineExceeded,
            _ => Self::Other(format!("{error:?}")),
        }
    }

    fn from_success(is_success: bool) -> Self {
        if is_success { Self::Success } else { Self::Throttled }
    }
}

#[derive(Clone)]
pub struct Client(Arc<dyn Fn(Request<()>) -> BoxFuture<'static, Outcome> + Send + Sync>);

impl Client {
    fn from_fn<F: Future<Output = Outcome> + Send + 'static>(
        send: impl Fn(Request<()>) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |request| send(request).boxed()))
    }

    /// Creates `stack` with its default settings.
    pub fn new(stack: Stack, server: &Server) -> Self {
        match stack {
            Stack::Http => Self::from_http(HttpLayer::new(), server),
            Stack::Reqwest => Self::from_reqwest(ReqwestLayer::new(), server),
            Stack::Grpc => Self::from_grpc(GrpcLayer::new(), server),
            Stack::Plain => Self::from_plain(RateLimiter::adaptive("api"), server),
        }
    }

    pub fn with_rate_limit(stack: Stack, config: RateConfig, server: &Server) -> Self {
        match stack {
            Stack::Http => Self::from_http(HttpLayer::new().rate_limit(config), server),
            Stack::Reqwest => Self::from_reqwest(ReqwestLayer::new().rate_limit(config), server),
            Stack::Grpc => Self::from_grpc(GrpcLayer::new().rate_limit(config), server),
            Stack::Plain => Self::from_plain(RateLimiter::new("api", config), server),
        }
    }

    pub fn from_http(layer: HttpLayer, server: &Server) -> Self {
        let server = server.clone();
        let service =
            BoxCloneSyncService::new(layer.layer(service_fn(move |request: Request<_>| {
                server.clone().respond::<Empty<Bytes>>(request.into_parts().0, false)
            })));
        Self::from_fn(move |request| {
            service.clone().oneshot(request.map(|()| Empty::<Bytes>::new())).map(|result| {
                match result {
                    Ok(response) => Outcome::from_success(response.status() == 200),
                    Err(error) => Outcome::from_error(&error),
                }
            })
        })
    }

    pub fn from_reqwest(layer: ReqwestLayer, server: &Server) -> Self {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let client = ClientBuilder::new(client).with(layer).with(server.clone()).build();
        Self::from_fn(move |request| {
            let head = request.into_parts().0;
            let request = client.request(head.method, head.uri.to_string()).headers(head.headers);
            request.send().map(|result| match result {
                Ok(response) => Outcome::from_success(response.status() == 200),
                Err(reqwest_middleware::Error::Middleware(error)) => Outcome::from_error(&*error),
                Err(error) => Outcome::from_error(&error),
            })
        })
    }

    pub fn from_grpc(layer: GrpcLayer, server: &Server) -> Self {
        let server = server.clone();
        let channel = service_fn(move |request: Request<tonic::body::Body>| {
            server.clone().respond::<Empty<Bytes>>(request.into_parts().0, true)
        });
        let service = BoxCloneSyncService::new(layer.idempotent("/prices.Prices/").layer(channel));
        Self::from_fn(move |mut request| {
            // gRPC has no default deadline, so use that of the other stacks.
            request.headers_mut().insert("grpc-timeout", "30S".parse().unwrap());
            service.clone().oneshot(request.map(|()| tonic::body::Body::empty())).map(|result| {
                match result {
                    Ok(response) => Outcome::from_success(response.headers()["grpc-status"] == "0"),
                    Err(status) => {
                        let outcome = Outcome::from_error(&status);
                        if matches!(outcome, Outcome::Overloaded(_)) {
                            assert_eq!(status.code(), tonic::Code::ResourceExhausted);
                        }
                        outcome
                    }
                }
            })
        })
    }

    pub fn from_plain(limiter: RateLimiter, server: &Server) -> Self {
        let server = server.clone();
        let classifier = Classifier::new().response(|reply: &Reply| match *reply {
            Reply::Success => Verdict::from(Class::Success),
            Reply::Throttled(None) => Class::Throttled.into(),
            Reply::Throttled(Some(seconds)) => Class::Throttled.after(Duration::from_secs(seconds)),
        });
        let service = ServiceBuilder::new()
            .layer(classifier.layers((
                CircuitBreakerLayer::new(CircuitBreaker::new("api", BreakerConfig::network())),
                RetryBudgetLayer::new(RetryBudget::network()),
                RateLimiterLayer::new(limiter),
            )))
            .service_fn(move |head: Parts| {
                server.clone().handle_request(head).map(Ok::<_, Infallible>)
            });
        let service = BoxCloneSyncService::new(service);
        Self::from_fn(move |request| {
            service.clone().oneshot(request.into_parts().0).map(|result| match result {
                Ok(reply) => Outcome::from_success(reply == Reply::Success),
                Err(error) => Outcome::from_error(&error),
            })
        })
    }

    /// Returns the outcome and the latency of `request`.
    pub async fn send_request(&self, request: ::http::request::Builder) -> (Outcome, Duration) {
        let started_at = Instant::now();
        (self.0(request.body(()).unwrap()).await, started_at.elapsed())
    }

    pub async fn send_get(&self) -> (Outcome, Duration) {
        self.send_request(Request::get(URL)).await
    }

    /// Runs `task_count` concurrent tasks, each of which sends `call_count` requests in sequence.
    pub async fn run_tasks(
        &self,
        task_count: usize,
        call_count: usize,
        create_request: impl Fn() -> ::http::request::Builder,
    ) -> Vec<(Outcome, Duration)> {
        let run_task = async |_| {
            let mut results = Vec::new();
            for _ in 0..call_count {
                results.push(self.send_request(create_request()).await);
            }
            results
        };
        join_all((0..task_count).map(run_task)).await.concat()
    }

    pub async fn run_gets(&self, task_count: usize, call_count: usize) -> Vec<(Outcome, Duration)> {
        self.run_tasks(task_count, call_count, || Request::get(URL)).await
    }
}

pub fn count_failures(results: &[(Outcome, Duration)]) -> usize {
    results.iter().filter(|(outcome, _)| *outcome != Outcome::Success).count()
}

pub fn get_median_latency(results: &[(Outcome, Duration)]) -> Duration {
    let mut latencies: Vec<_> = results.iter().map(|(_, latency)| *latency).collect();
    latencies.sort_unstable();
    latencies[latencies.len() / 2]
}

/// Sleeps for the duration in `request`.
pub async fn sleep_for(request: Duration) -> Result<(), Infallible> {
    sleep(request).await;
    Ok(())
}

pub fn create_bulkhead_config(max_concurrency: u32) -> limit::LimitConfigBuilder {
    LimitConfig::builder().adaptive(false).max_concurrency(max_concurrency)
}
