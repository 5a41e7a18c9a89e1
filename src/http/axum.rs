//! The stack around the routes of an axum server.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{MatchedPath, OriginalUri, Request};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::RETRY_AFTER;
use http::request::Parts;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::body_timeout::BodyTimeoutLayer;
use super::delegate::delegate_to_http_layer;
use super::last_good::FullUri;
use super::layer::{BodyTimeoutService, HttpLayer, Stack};
use crate::error::class::Class;
use crate::error::{Error, ErrorKind};
use crate::event::Emitter;
use crate::service::dispatch::opaque_debug;
use crate::transport::replay::Replay;

/// An [`HttpLayer`] for `Router::layer`, with a breaker and a throttle for each route. Unless
/// `key_by` is set, the key is the declared route, such as `/prices/{symbol}`, or `fallback`.
///
/// Unless you set a retry budget, each handler runs once, and the 30 s deadline applies only to safe
/// methods.
///
/// The service is infallible: a rejection becomes a 503 with `Retry-After`, and a timeout becomes a
/// 504. With last-good, this layer and its clones share one cache, so create a separate layer for
/// each server.
///
/// ```
/// use axum::{Router, routing::get};
/// use tower_ballast::http::AxumLayer;
///
/// let app: Router = Router::new().route("/prices/{symbol}", get(async || "42")).layer(AxumLayer::new());
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct AxumLayer {
    layer: HttpLayer<BodyTimeoutLayer>,
    /// The parts of `layer`, assembled once so that all routes share them.
    stack: Stack<BodyTimeoutLayer>,
}

impl AxumLayer {
    pub(crate) fn events(&self) -> &Emitter {
        &self.layer.events
    }

    /// Equivalent to `AxumLayer::from(HttpLayer::new())`.
    pub fn new() -> Self {
        HttpLayer::new().into()
    }

    delegate_to_http_layer!();
}

impl Default for AxumLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl From<HttpLayer> for AxumLayer {
    fn from(layer: HttpLayer) -> Self {
        layer.body_idle_timeout(Duration::MAX).into()
    }
}

impl From<HttpLayer<BodyTimeoutLayer>> for AxumLayer {
    fn from(layer: HttpLayer<BodyTimeoutLayer>) -> Self {
        let route = |parts: &Parts| {
            parts.extensions.get().map_or("fallback", MatchedPath::as_str).to_owned()
        };
        let layer = layer.into_server_layer(route);
        let (last_good, breaker, retry) = layer.build_stack();
        // axum calls `layer` for each route, connection or request, so the cache must be shared.
        Self { layer, stack: (last_good.one_store(), breaker, retry) }
    }
}

impl<S: Clone> Layer<S> for AxumLayer {
    type Service = AxumService<S>;

    fn layer(&self, inner: S) -> AxumService<S> {
        AxumService(self.stack.layer(Route(inner)))
    }
}

/// An adapter that converts the `Replay` request body to the `Body` that a route expects.
#[derive(Clone, Debug)]
#[allow(
    unnameable_types,
    reason = "users name it through a public type alias or an associated type"
)]
pub struct Route<S>(S);

impl<S: Service<Request>> Service<Request<Replay<Body>>> for Route<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Replay<Body>>) -> S::Future {
        // A handler may forward its request to a client with its own last-good cache, which must
        // not use this URI as its key.
        request.extensions_mut().remove::<FullUri>();
        // An empty `Body` needs no allocation.
        let box_body =
            |body: Replay<_>| if body.is_empty() { Body::empty() } else { Body::new(body) };
        self.0.call(request.map(box_body))
    }
}

/// A route inside an [`AxumLayer`].
#[derive(Clone, Debug)]
pub struct AxumService<S>(BodyTimeoutService<Route<S>>);

impl<S> Service<Request> for AxumService<S>
where
    S: Service<Request, Response = Response, Error = Infallible> + Clone,
{
    type Response = Response;
    type Error = Infallible;
    type Future = AxumFuture<<BodyTimeoutService<Route<S>> as Service<Request>>::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        // Nested routers may have identical paths under different prefixes, so the cache key needs
        // the original URI.
        if let Some(OriginalUri(uri)) = request
            .extensions()
            .get()
            .filter(|original: &&OriginalUri| original.0 != *request.uri())
        {
            let uri = FullUri(uri.clone());
            request.extensions_mut().insert(uri);
        }
        AxumFuture { future: self.0.call(request) }
    }
}

pin_project! {
    /// The response future of an [`AxumService`].
    pub struct AxumFuture<F> {
        #[pin]
        future: F,
    }
}

opaque_debug!(AxumFuture<F>);

impl<F: Future<Output = Result<R, Error>>, R: IntoResponse> Future for AxumFuture<F> {
    type Output = Result<Response, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.project().future.poll(cx));
        Poll::Ready(Ok(outcome.map_or_else(|error| error_to_response(&error), R::into_response)))
    }
}

/// Converts `error` to a response. The body is empty, because the error message is intended for the
/// operator and not for the client.
fn error_to_response(error: &Error) -> Response {
    if error.is_timeout() || error.kind() == ErrorKind::DeadlineExceeded {
        return StatusCode::GATEWAY_TIMEOUT.into_response();
    }
    if error.kind() == ErrorKind::Inner && error.class() == Class::Ignored {
        return StatusCode::BAD_REQUEST.into_response();
    }
    // A breaker that was forced open has no `retry_after`, so default to 30 seconds.
    let seconds = error.retry_after().map_or(30, |wait| wait.as_millis().div_ceil(1000).max(1));
    (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, seconds.to_string())]).into_response()
}

impl<S> AxumService<S> {
    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        &self.0.get_ref().get_ref().get_ref().get_ref().0
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.0.get_mut().get_mut().get_mut().get_mut().0
    }

    /// Consumes this service and returns the inner service.
    pub fn into_inner(self) -> S {
        self.0.into_inner().into_inner().into_inner().into_inner().0
    }
}
