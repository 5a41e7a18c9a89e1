//! Helpers shared by the fuzz targets: a runtime with paused time, input parsers and mock servers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use tokio::time::Instant;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, ServiceExt};
use tower_ballast::http::{HttpLayer, HttpService, LastGood, Replay, Stale};
use tower_ballast::{BreakerConfig, RetryBudget};

pub const DAY: Duration = Duration::from_secs(86_400);
/// The timer resolution. Tokio rounds each sleep up to a multiple of this duration.
pub const TIMER_RESOLUTION: Duration = Duration::from_millis(1);

pub fn run_with_paused_time<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(future)
}

/// Splits the first 32 lines of `input` into a tag byte and a header value. Skips invalid lines.
pub fn parse_tagged_lines(input: &[u8]) -> impl Iterator<Item = (u8, HeaderValue)> {
    input.split(|&byte| byte == b'\n').take(32).filter_map(|line| {
        let (&tag, value) = line.split_first()?;
        Some((tag, HeaderValue::from_bytes(value).ok()?))
    })
}

pub fn find_line(input: &[u8], tag: u8) -> Option<HeaderValue> {
    parse_tagged_lines(input).find(|line| line.0 == tag).map(|line| line.1)
}

/// Parses ASCII digits, saturating at `u64::MAX`. Returns `None` for any other `text`.
pub fn parse_number(text: &[u8]) -> Option<u64> {
    let is_number = !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    is_number.then(|| str::from_utf8(text).unwrap().parse().unwrap_or(u64::MAX))
}

pub fn is_token(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte)
}

/// Records the start time and the headers of each attempt that reaches a mock.
#[derive(Clone)]
pub struct AttemptLog(Instant, Arc<Mutex<Vec<(Duration, HeaderMap)>>>);

impl AttemptLog {
    pub fn start() -> Self {
        Self(Instant::now(), Arc::default())
    }

    /// Records `request` and returns its attempt number, starting at 1.
    pub fn record<B>(&self, request: &Request<B>) -> usize {
        let mut entries = self.1.lock().unwrap();
        entries.push((self.elapsed(), request.headers().clone()));
        entries.len()
    }

    pub fn entries(&self) -> Vec<(Duration, HeaderMap)> {
        self.1.lock().unwrap().clone()
    }

    pub fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }
}

pub fn create_get_request(headers: HeaderMap) -> Request<Full<Bytes>> {
    let mut request = Request::get("http://mock.invalid/").body(Full::default()).unwrap();
    *request.headers_mut() = headers;
    request
}

pub fn create_grpc_request(path: &str) -> Request<tonic::body::Body> {
    Request::post(path).body(tonic::body::Body::new(Full::new(Bytes::from(vec![0; 5])))).unwrap()
}

pub fn create_unavailable_response() -> Response<tonic::body::Body> {
    tonic::Status::unavailable("").into_http()
}

type Origin = BoxCloneService<Request<Replay<Full<Bytes>>>, Response<Full<Bytes>>, BoxError>;

/// A client with last-good, whose mock origin returns the response in the request's extensions.
pub struct Cache(HttpService<Origin>);

impl Cache {
    pub fn new(last_good: LastGood) -> Self {
        let origin = tower::service_fn(|mut request: Request<_>| {
            std::future::ready(request.extensions_mut().remove().ok_or_else(|| "down".into()))
        });
        let layer = HttpLayer::new()
            .retry_budget(RetryBudget::builder().max_attempts(1).build().unwrap())
            .breaker_config(BreakerConfig::builder().observe_only(true).build().unwrap());
        let last_good = last_good.allow_extension::<Response<Full<Bytes>>>();
        Self(layer.last_good(last_good).layer(BoxCloneService::new(origin)))
    }

    /// Sends a GET with the headers `request`. The origin returns a 200 with `headers` and `body`.
    pub async fn fetch(&self, request: HeaderMap, mut headers: HeaderMap, body: u8) {
        // An HTTP/1.1 response with neither a length nor chunking is not stored.
        headers.insert(CONTENT_LENGTH, 1.into());
        let (mut request, mut mock_response) =
            (create_get_request(request), Response::new(Full::<Bytes>::from(vec![body])));
        *mock_response.headers_mut() = headers.clone();
        request.extensions_mut().insert(mock_response);
        let response = self.0.clone().oneshot(request).await.unwrap();
        assert_eq!(*response.headers(), headers);
        assert_eq!(response.collect().await.unwrap().to_bytes(), [body][..]);
    }

    /// Sends a GET that fails, and returns the body of the stale response, if one is served.
    pub async fn fetch_stale(&self, request: HeaderMap) -> Option<u8> {
        let response = self.0.clone().oneshot(create_get_request(request)).await.ok()?;
        assert!(response.extensions().get::<Stale>().is_some());
        Some(response.collect().await.unwrap().to_bytes()[0])
    }
}
