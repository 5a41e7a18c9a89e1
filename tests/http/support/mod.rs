//! Scripted origins, transports, and constructors for requests and layers.

pub mod body;
pub mod origin;
pub mod pool;
pub mod simulation;
pub mod transport;

use http::Request;
use tower::{Layer, Service, ServiceExt};
use tower_ballast::http::{Attempt, HttpLayer, Overrides};
use tower_ballast::retry::RetryBudgetBuilder;

use self::body::TestBody;
use crate::common::{three_attempt_budget, threshold_3_config};

/// The URL for requests to mock origins. No connection is made to it.
pub const MOCK_URL: &str = "http://mock.test";

pub fn create_layer_with(budget: RetryBudgetBuilder) -> HttpLayer {
    HttpLayer::new()
        .retry_budget(budget.build().unwrap())
        .breaker_config(threshold_3_config().build().unwrap())
}

/// Creates a layer with three attempts, a backoff of 100 ms and a failure threshold of three.
pub fn create_layer() -> HttpLayer {
    create_layer_with(three_attempt_budget())
}

/// Returns the number of consecutive failures of the breaker for `key`.
pub fn get_failure_count(layer: &HttpLayer, key: &str) -> u32 {
    layer.breakers().snapshot(&key.to_owned()).failure_count
}

pub fn request(method: &str, url: &str, body: TestBody) -> Request<TestBody> {
    Request::builder().method(method).uri(url).body(body).unwrap()
}

pub fn get(url: &str) -> Request<TestBody> {
    request("GET", url, body::empty())
}

pub fn with_header(
    mut request: Request<TestBody>,
    name: &'static str,
    value: &str,
) -> Request<TestBody> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

pub fn with_overrides(mut request: Request<TestBody>, overrides: Overrides) -> Request<TestBody> {
    request.extensions_mut().insert(overrides);
    request
}

/// Returns the number in the `Attempt` extension.
pub fn get_attempt(extensions: &http::Extensions) -> Option<u32> {
    extensions.get::<Attempt>().map(|attempt| attempt.number)
}

/// Sends `request` to `client` through `create_layer`.
pub async fn send<L, C>(
    layer: &L,
    client: &C,
    request: Request<TestBody>,
) -> Result<<L::Service as Service<Request<TestBody>>>::Response, tower_ballast::Error>
where
    L: Layer<C, Service: Service<Request<TestBody>, Error = tower_ballast::Error>>,
    C: Clone,
{
    layer.layer(client.clone()).oneshot(request).await
}
