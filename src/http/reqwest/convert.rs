//! Conversions between reqwest's types and the `http` types that the stack uses.

use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::Extensions;
use http::request::Parts;
use http_body::Body as _;
use pin_project_lite::pin_project;
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
use tower_service::Service;

use super::timeout::Timeout;
use crate::error::{BoxError, Error};
use crate::http::last_good::Redirected;
use crate::http::overrides::ClientHints;
use crate::http::{Overrides, Replay};
use crate::service::dispatch::opaque_debug;

/// The URL of a request that only carries extensions through a conversion. It is never sent.
const CARRIER_URL: &str = "http://localhost/";

/// The fields of a reqwest request that an `http` request cannot hold. They reach each attempt in its
/// [`Client`], because an extension would be allocated again for each copy of the request.
#[derive(Clone)]
pub(super) struct Original {
    pub(super) url: Url,
    timeout: Option<Timeout>,
    /// The body, if it is in memory. reqwest follows a 307 only if the body is not a stream.
    bytes: Option<Bytes>,
    is_streamed: bool,
}

impl Original {
    /// Copies the URL of `request`, and takes its body if that is in memory.
    pub(super) fn take_from(request: &mut Request) -> Self {
        Self {
            url: request.url().clone(),
            timeout: request.timeout().copied().map(Timeout::start),
            bytes: request.body_mut().take_if(|body| body.as_bytes().is_some()).map(into_bytes),
            is_streamed: request.body().is_some(),
        }
    }
}

/// The URL of a response after redirects.
#[derive(Clone)]
struct FinalUrl(Url);

pub(super) fn to_http_request(
    request: Request,
    original: &Original,
    extensions: Option<&Extensions>,
) -> Result<http::Request<Body>, Error> {
    let mut request = http::Request::try_from(request)
        .map_err(|error| Error::from_invalid_request(error.without_url()))?;
    if let Some(extensions) = extensions.filter(|extensions| !extensions.is_empty()) {
        request.extensions_mut().extend(extensions.clone());
    }
    if let Some(timeout) = original.timeout {
        let overrides = request.extensions_mut().get_or_insert_default::<Overrides>();
        overrides.deadline.get_or_insert(timeout.deadline());
    }
    ClientHints::declare_body(&mut request, original.bytes.as_ref().map_or(0, Bytes::len));
    Ok(request)
}

/// Extracts the data of an in-memory body, which yields it on the first poll without a copy.
fn into_bytes(mut body: Body) -> Bytes {
    match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
        _ => Bytes::new(),
    }
}

/// Replaces `original` with a copy that has another URL if a pool has selected an endpoint.
fn to_reqwest_request(
    request: http::Request<Replay<Body>>,
    original: &mut Arc<Original>,
) -> Request {
    let (mut parts, body) = request.into_parts();
    if parts.extensions.remove::<ClientHints>().is_some_and(|hints| hints.has_new_uri)
        // reqwest refuses to send a URL without a host, and reports that as the caller's error.
        && let Ok(url) = Url::parse(&parts.uri.to_string()).or_else(|_| Url::parse("invalid:"))
    {
        Arc::make_mut(original).url = url;
    }
    parts.extensions.remove::<Overrides>();
    let Original { url, timeout, bytes, is_streamed } = &**original;
    let mut request = build_reqwest_head(parts, url.clone());
    if let Some(timeout) = timeout {
        *request.timeout_mut() = Some(timeout.remaining());
    }
    *request.body_mut() =
        if *is_streamed { Some(Body::wrap(body)) } else { bytes.clone().map(Body::from) };
    request
}

/// Adds `value` to the extensions of `request`, which reqwest exposes only through conversions.
pub(crate) fn insert_extension(
    mut request: Request,
    value: impl Clone + Send + Sync + 'static,
) -> Request {
    static PARSED_URL: LazyLock<Url> =
        LazyLock::new(|| Url::parse(CARRIER_URL).expect("`CARRIER_URL` is a valid URL"));
    let url = std::mem::replace(request.url_mut(), PARSED_URL.clone());
    let body = request.body_mut().take();
    let mut carrier = http::Request::try_from(request).expect("`CARRIER_URL` is a valid URI");
    carrier.extensions_mut().insert(value);
    let mut request = build_reqwest_head(carrier.into_parts().0, url);
    *request.body_mut() = body;
    request
}

fn build_reqwest_head(parts: Parts, url: Url) -> Request {
    // A reqwest request can receive extensions only through `try_from`. That parses a URL, so skip
    // it if there are no extensions.
    let mut request = if parts.extensions.is_empty() {
        Request::new(parts.method, url)
    } else {
        let mut carrier = http::Request::new("");
        *carrier.uri_mut() = http::Uri::from_static(CARRIER_URL);
        *carrier.extensions_mut() = parts.extensions;
        let mut request = Request::try_from(carrier).expect("`CARRIER_URL` is a valid URL");
        *request.method_mut() = parts.method;
        *request.url_mut() = url;
        request
    };
    *request.headers_mut() = parts.headers;
    *request.version_mut() = parts.version;
    request
}

fn to_http_response(response: Response, request_url: &Url) -> http::Response<Body> {
    let url = response.url();
    let moved = (url != request_url).then(|| {
        let is_redirected = (url.origin(), url.path(), url.query())
            != (request_url.origin(), request_url.path(), request_url.query());
        (FinalUrl(url.clone()), is_redirected)
    });
    let mut response = http::Response::from(response);
    if let Some((url, is_redirected)) = moved {
        response.extensions_mut().insert(url);
        if is_redirected {
            response.extensions_mut().insert(Redirected);
        }
    }
    response
}

pub(super) fn to_reqwest_response<B>(
    response: http::Response<B>,
    original: Arc<Original>,
) -> Response
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
{
    let (mut parts, body) = response.into_parts();
    let url = parts
        .extensions
        .remove()
        .map_or_else(|| Arc::unwrap_or_clone(original).url, |FinalUrl(url)| url);
    // The builder is the only way to give a response its URL.
    let mut builder = http::Response::builder();
    let extensions = builder.extensions_mut().expect("a new builder has no error");
    *extensions = parts.extensions;
    parts.extensions = builder.url(url).extensions_mut().map(std::mem::take).unwrap_or_default();
    http::Response::from_parts(parts, Body::wrap(body)).into()
}

/// An adapter that exposes a reqwest service as an `http` service.
#[derive(Clone)]
#[allow(
    unnameable_types,
    reason = "users name it through a public type alias or an associated type"
)]
pub struct Client<S> {
    pub(super) inner: S,
    /// `Some` during the stack's `call`, and so in each clone that the stack makes for that request.
    pub(super) original: Option<Arc<Original>>,
}

opaque_debug!(Client<S>);

impl<S> Client<S> {
    pub(super) fn new(inner: S) -> Self {
        Self { inner, original: None }
    }
}

impl<S> Service<http::Request<Replay<Body>>> for Client<S>
where
    S: Service<Request, Response = Response, Error: Into<BoxError>>,
{
    type Response = http::Response<Body>;
    type Error = BoxError;
    type Future = ClientFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: http::Request<Replay<Body>>) -> Self::Future {
        let mut original = self.original.clone().expect("`ReqwestService::send` sets `original`");
        let request = to_reqwest_request(request, &mut original);
        ClientFuture { future: self.inner.call(request), original }
    }
}

pin_project! {
    /// The response future of a [`Client`].
    pub struct ClientFuture<F> {
        #[pin]
        future: F,
        original: Arc<Original>,
    }
}

opaque_debug!(ClientFuture<F>);

impl<F: Future<Output = Result<Response, E>>, E: Into<BoxError>> Future for ClientFuture<F> {
    type Output = Result<http::Response<Body>, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        Poll::Ready(match ready!(this.future.poll(cx)) {
            Ok(response) => Ok(to_http_response(response, &this.original.url)),
            Err(error) => Err(convert_client_error(error.into(), this.original.timeout)),
        })
    }
}

fn convert_client_error(error: BoxError, timeout: Option<Timeout>) -> BoxError {
    let error = error.downcast().map_or_else(|other| other, |error| unwrap_middleware(*error));
    match (error.downcast::<reqwest::Error>().map(|error| redact_error_url(*error)), timeout) {
        (Ok(error), Some(timeout)) => timeout.convert_error(error),
        (Ok(error), None) => error.into(),
        (Err(other), _) => other,
    }
}

/// Reduces the URL of `error` to its origin. reqwest prints the whole URL, secrets included.
fn redact_error_url(error: reqwest::Error) -> reqwest::Error {
    match error.url().and_then(|url| Url::parse(&url.origin().ascii_serialization()).ok()) {
        Some(origin) => error.with_url(origin),
        None => error.without_url(),
    }
}

/// Unwraps `error`, because `reqwest_middleware::Error` omits its inner error from the source
/// chain.
fn unwrap_middleware(error: reqwest_middleware::Error) -> BoxError {
    match error {
        reqwest_middleware::Error::Reqwest(error) => error.into(),
        reqwest_middleware::Error::Middleware(error) => {
            error.reallocate_into_boxed_dyn_error_without_backtrace()
        }
    }
}
