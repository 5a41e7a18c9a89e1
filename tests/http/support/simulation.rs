//! A mock origin whose behaviour depends on the request and on paused time, and its callers.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_ballast::breaker::BreakerSnapshot;
use tower_ballast::http::{HttpLayer, Overrides, Replay};
use tower_ballast::{CircuitState, Error, ErrorKind};

use super::body::{TestBody, data, empty, frames, full, streamed};
use super::{MOCK_URL, request, with_overrides};
use crate::common::ms;

#[derive(Clone, Copy)]
pub enum Reply {
    /// Responds with this status after this many milliseconds.
    Status(u16, u64),
    /// Responds with 200 and a body of unknown length.
    Chunked,
    /// Responds with 200 and a body that stays pending.
    StalledBody,
    Hang,
}

pub const OK: Reply = Reply::Status(200, 20);
pub const FAILURE: Reply = Reply::Status(500, 20);

/// The status of a response whose body was read to its end, or the kind of the error.
pub type Outcome = Result<u16, ErrorKind>;
type CallService = dyn Fn(Request<TestBody>) -> BoxFuture<'static, Outcome> + Send + Sync;

#[derive(Clone)]
pub struct Simulation {
    pub layer: HttpLayer,
    call_service: Arc<CallService>,
    start: Instant,
}

impl Simulation {
    /// `handler` receives the request line, such as `GET /a?b`, and the elapsed milliseconds.
    pub fn new(
        layer: HttpLayer,
        handler: impl Fn(&str, u128) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let (handler, start) = (Arc::new(handler), Instant::now());
        let service = layer.layer(service_fn(move |request: Request<Replay<TestBody>>| {
            let line = format!("{} {}", request.method(), request.uri().path_and_query().unwrap());
            create_response(handler(&line, start.elapsed().as_millis()))
        }));
        let call_service = move |request| {
            let response = service.clone().oneshot(request).map_err(|error: Error| error.kind());
            let outcome = response.and_then(|response| {
                let status = response.status().as_u16();
                response.into_body().collect().map_ok(move |_| status).map_err(|_| ErrorKind::Inner)
            });
            outcome.boxed()
        };
        Self { layer, call_service: Arc::new(call_service), start }
    }

    pub fn get_snapshot(&self) -> BreakerSnapshot {
        self.layer.breakers().snapshot(&MOCK_URL.to_owned())
    }

    pub fn is_closed(&self) -> bool {
        self.get_snapshot().state == CircuitState::Closed
    }

    pub async fn sleep_until(&self, millis: u64) {
        tokio::time::sleep_until(self.start + ms(millis)).await;
    }

    pub fn send(&self, line: &str) -> BoxFuture<'static, Outcome> {
        self.send_with(line, Overrides::new())
    }

    /// Sends the request line `line` when the future is first polled.
    pub fn send_with(&self, line: &str, overrides: Overrides) -> BoxFuture<'static, Outcome> {
        let (method, target) = line.split_once(' ').unwrap();
        let request = request(method, &format!("{MOCK_URL}{target}"), empty());
        (self.call_service)(with_overrides(request, overrides))
    }

    /// Starts `count` independent calls, `interval` apart, and returns their outcomes and latencies.
    pub async fn run_open_loop(
        &self,
        count: u32,
        interval: Duration,
        create_line: impl Fn(u32) -> String,
    ) -> Vec<(Outcome, Duration)> {
        let mut tasks = Vec::new();
        for index in 0..count {
            let (call, start) = (self.send(&create_line(index)), Instant::now());
            tasks.push(tokio::spawn(async move { (call.await, start.elapsed()) }));
            sleep(interval).await;
        }
        join_all(tasks).await.into_iter().map(Result::unwrap).collect()
    }

    /// Repeats `line` sequentially until the breaker opens.
    pub async fn trip_breaker(&self, line: &str) {
        for _ in 0..1000 {
            if !self.is_closed() {
                return;
            }
            _ = self.send(line).await;
        }
        panic!("the breaker is closed after 1000 calls of {line}");
    }
}

fn create_response(reply: Reply) -> BoxFuture<'static, Result<Response<TestBody>, BoxError>> {
    Box::pin(async move {
        let (status, latency, body) = match reply {
            Reply::Status(status, latency) => (status, latency, full("a")),
            Reply::Chunked => (200, 20, frames([data("a")])),
            Reply::StalledBody => (200, 20, streamed(futures_util::stream::pending())),
            Reply::Hang => pending().await,
        };
        sleep(ms(latency)).await;
        let (name, value) = match reply {
            Reply::Status(..) => ("content-length", "1"),
            _ => ("transfer-encoding", "chunked"),
        };
        Ok(Response::builder().status(status).header(name, value).body(body)?)
    })
}
