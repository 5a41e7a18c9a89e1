//! The candidates that run in virtual time.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::Empty;
use tower::retry::Policy;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_ballast::http::HttpLayer;
use tower_ballast::{
    Backoff, BreakerConfig, CircuitBreakerLayer, CircuitBreakers, RetryBudget, RetryBudgetLayer,
};

use crate::client::{Call, Client, Failure};

/// The backoff of `RetryBudget::network()`.
const NETWORK_BACKOFF: Backoff =
    Backoff::exponential(Duration::from_millis(300), 2.0, Duration::from_secs(2)).jitter(0.5);

/// Boxes `service` and maps every error to a 503, because a remote caller sees no error details.
pub fn erase_error<S>(service: S) -> Client
where
    S: Service<Call, Response = (), Future: Send> + Clone + Send + Sync + 'static,
{
    Client::new(service.map_err(|_| Failure::UNAVAILABLE))
}

pub fn wrap_with_timeout(client: Client, attempt_timeout: Option<Duration>) -> Client {
    match attempt_timeout {
        Some(timeout) => erase_error(ServiceBuilder::new().timeout(timeout).service(client)),
        None => client,
    }
}

/// Retries every failure, for up to three attempts in total.
#[derive(Clone)]
struct RetryPolicy {
    failure_count: u32,
    backoff: Backoff,
}

impl Policy<Call, (), Failure> for RetryPolicy {
    type Future = BoxFuture<'static, ()>;

    fn retry(&mut self, _: &mut Call, result: &mut Result<(), Failure>) -> Option<Self::Future> {
        self.failure_count += 1;
        (result.is_err() && self.failure_count < 3).then(|| {
            let delay = self.backoff.delay(self.failure_count);
            Box::pin(async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
            }) as Self::Future
        })
    }

    fn clone_request(&mut self, call: &Call) -> Option<Call> {
        Some(*call)
    }
}

fn wrap_with_retries(client: Client, backoff: Backoff) -> Client {
    let policy = RetryPolicy { failure_count: 0, backoff };
    erase_error(ServiceBuilder::new().retry(policy).service(client))
}

pub fn wrap_with_immediate_retries(client: Client, attempt_timeout: Option<Duration>) -> Client {
    wrap_with_retries(wrap_with_timeout(client, attempt_timeout), Duration::ZERO.into())
}

pub fn wrap_with_backoff_retries(client: Client, attempt_timeout: Option<Duration>) -> Client {
    wrap_with_retries(wrap_with_timeout(client, attempt_timeout), NETWORK_BACKOFF)
}

/// Uses the plain layers, with one breaker and one retry throttle per origin, as `HttpLayer` does.
pub fn wrap_with_network_presets(client: Client, attempt_timeout: Option<Duration>) -> Client {
    let mut budget = RetryBudget::network().to_builder();
    if let Some(timeout) = attempt_timeout {
        budget = budget.attempt_timeout(timeout).deadline(30 * timeout);
    }
    let breakers = CircuitBreakers::new("faults", BreakerConfig::network());
    let get_origin = |call: &Call| call.origin_index;
    let layers = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::keyed(breakers, get_origin))
        .layer(RetryBudgetLayer::new(budget.build().unwrap()).throttle_by(get_origin));
    erase_error(layers.service(client))
}

/// Uses an unmodified `HttpLayer::new()`, and therefore ignores the attempt timeout.
pub fn wrap_with_http_layer(client: Client, _: Option<Duration>) -> Client {
    let transport = service_fn(move |request: Request<_>| {
        let call = *request.extensions().get::<Call>().unwrap();
        client.clone().oneshot(call).map(create_http_result)
    });
    let service = HttpLayer::new().layer(transport).map_request(create_http_request);
    Client::new(service.map_err(|_| Failure::UNAVAILABLE).and_then(
        async |response: Response<_>| {
            response.status().is_success().then_some(()).ok_or(Failure::UNAVAILABLE)
        },
    ))
}

fn create_http_request(call: Call) -> Request<Empty<Bytes>> {
    let Call { origin_index, route_index, item } = call;
    Request::get(format!("http://origin{origin_index}.test/route{route_index}/{item}"))
        .extension(call)
        .body(Empty::new())
        .unwrap()
}

fn create_http_result(result: Result<(), Failure>) -> io::Result<Response<Empty<Bytes>>> {
    let status = match result {
        Ok(()) => 200,
        Err(Failure::Status(status)) => status,
        Err(Failure::ConnectionRefused) => return Err(io::ErrorKind::ConnectionRefused.into()),
    };
    Ok(Response::builder().status(status).body(Empty::new()).unwrap())
}
