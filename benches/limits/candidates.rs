//! tower-ballast and the baseline with retries.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::RETRY_AFTER;
use http::{Request, Response};
use http_body_util::Empty;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::http::HttpLayer;
use tower_ballast::{Backoff, LimitConfig};

use crate::client::{Client, Failure};

/// The backoff of `RetryBudget::network()`.
const NETWORK_BACKOFF: Backoff =
    Backoff::exponential(Duration::from_millis(300), 2.0, Duration::from_secs(2)).jitter(0.5);

/// Makes up to three attempts, with backoff. Honors `Retry-After` and does not retry `Rejected`.
pub fn wrap_with_retries(client: Client) -> Client {
    Client::new(service_fn(move |item| {
        let client = client.clone();
        async move {
            for failure_count in 1..3 {
                let minimum_seconds = match client.clone().oneshot(item).await {
                    Err(Failure::Throttled { retry_after_seconds }) => retry_after_seconds,
                    Err(Failure::Unavailable) => None,
                    result => return result,
                };
                let minimum_delay = Duration::from_secs(minimum_seconds.unwrap_or(0));
                tokio::time::sleep(NETWORK_BACKOFF.delay(failure_count).max(minimum_delay)).await;
            }
            client.oneshot(item).await
        }
    }))
}

pub fn wrap_with_default_layer(client: Client) -> Client {
    wrap_with_http_layer(client, HttpLayer::new())
}

pub fn wrap_with_adaptive_limit(client: Client) -> Client {
    wrap_with_http_layer(client, HttpLayer::new().adaptive_limit(LimitConfig::default()))
}

fn wrap_with_http_layer(client: Client, layer: HttpLayer) -> Client {
    let transport = service_fn(move |request: Request<_>| {
        let item = *request.extensions().get::<u64>().unwrap();
        client.clone().oneshot(item).map(|result| Ok::<_, Infallible>(create_response(result)))
    });
    let service = layer.layer(transport).map_request(create_request);
    Client::new(service.map_err(|_| Failure::Rejected).and_then(async |response: Response<_>| {
        response.status().is_success().then_some(()).ok_or(Failure::Unavailable)
    }))
}

fn create_request(item: u64) -> Request<Empty<Bytes>> {
    let uri = format!("http://origin.test/route0/{item}");
    Request::get(uri).extension(item).body(Empty::new()).unwrap()
}

fn create_response(result: Result<(), Failure>) -> Response<Empty<Bytes>> {
    let builder = Response::builder();
    let builder = match result {
        Ok(()) => builder,
        Err(Failure::Throttled { retry_after_seconds: None }) => builder.status(429),
        Err(Failure::Throttled { retry_after_seconds: Some(seconds) }) => {
            builder.status(429).header(RETRY_AFTER, seconds)
        }
        Err(Failure::Unavailable | Failure::Rejected) => builder.status(503),
    };
    builder.body(Empty::new()).unwrap()
}
