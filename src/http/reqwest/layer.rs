//! The reqwest layer, its service and its response future.

use std::mem::DropGuard;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use reqwest::{Body, Request, Response, Url};
use tower_layer::Layer;
use tower_service::Service;

use super::convert::{self, Client, Original};
use crate::error::{BoxError, Error};
use crate::http::body_timeout::BodyTimeoutLayer;
use crate::http::delegate::delegate_to_http_layer;
use crate::http::layer::{BodyTimeoutService, HttpLayer, Stack};
use crate::http::retry_config::Role;
use crate::service::dispatch::{POLLED_AFTER_COMPLETION, opaque_debug};

/// An [`HttpLayer`] for reqwest: a Tower layer, and middleware for `reqwest-middleware`.
///
/// ```no_run
/// use tower_ballast::http::ReqwestLayer;
///
/// # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
/// let layer = ReqwestLayer::new();
/// let client = layer.client_builder().build()?;
/// let client = reqwest_middleware::ClientBuilder::new(client).with(layer).build();
///
/// println!("{}", client.get("http://localhost:8080/prices").send().await?.text().await?);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct ReqwestLayer {
    pub(crate) layer: HttpLayer<BodyTimeoutLayer>,
    /// The stack that this value uses as middleware. A clone is assumed to wrap another client, so
    /// it creates its own stack and cache.
    pub(super) middleware: OnceLock<Stack<BodyTimeoutLayer>>,
}

impl ReqwestLayer {
    /// Equivalent to `ReqwestLayer::from(HttpLayer::new())`.
    pub fn new() -> Self {
        HttpLayer::new().into()
    }

    /// Declares that the client was built with `redirect(Policy::none())`, so that a POST is
    /// retried when it could not connect or its stream was refused.
    ///
    /// By default such a POST is not retried, because reqwest reports the same errors when the
    /// server has processed the POST and redirected to an unavailable host.
    pub fn without_redirects(self) -> Self {
        self.layer.without_redirects().into()
    }

    /// Returns a builder for the client that this layer wraps. It turns off reqwest's own retries,
    /// which would multiply the layer's. After [`without_redirects`](Self::without_redirects), it
    /// also turns off redirects.
    pub fn client_builder(&self) -> reqwest::ClientBuilder {
        let builder = reqwest::Client::builder().retry(reqwest::retry::never());
        match self.layer.may_follow_redirects {
            true => builder,
            false => builder.redirect(reqwest::redirect::Policy::none()),
        }
    }

    /// Sends the remaining time of each attempt in the header `name`, in milliseconds. See
    /// [`HttpLayer::deadline_header`].
    pub fn deadline_header(self, name: http::HeaderName) -> Self {
        self.layer.deadline_header(name).into()
    }

    /// Sends the requests for `origin` to the endpoints of `pool`. See [`HttpLayer::with_pool`].
    ///
    /// # Errors
    ///
    /// Fails if `origin` is not a scheme and a host, or if an endpoint has a query or no host.
    pub fn with_pool(
        self,
        origin: &str,
        pool: crate::EndpointPool<http::Uri>,
    ) -> Result<Self, crate::ConfigError> {
        self.into_http_layer().with_pool(origin, pool).map(Self::from)
    }

    delegate_to_http_layer!();
}

impl From<HttpLayer> for ReqwestLayer {
    fn from(layer: HttpLayer) -> Self {
        layer.body_idle_timeout(Duration::MAX).into()
    }
}

impl From<HttpLayer<BodyTimeoutLayer>> for ReqwestLayer {
    fn from(mut layer: HttpLayer<BodyTimeoutLayer>) -> Self {
        layer.role = Role::Reqwest;
        Self { layer, middleware: OnceLock::new() }
    }
}

impl Default for ReqwestLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for ReqwestLayer {
    fn clone(&self) -> Self {
        Self { layer: self.layer.clone(), middleware: OnceLock::new() }
    }
}

impl<S: Clone> Layer<S> for ReqwestLayer {
    type Service = ReqwestService<S>;

    fn layer(&self, inner: S) -> ReqwestService<S> {
        ReqwestService { stack: self.layer.layer(Client::new(inner)) }
    }
}

/// A client inside a [`ReqwestLayer`]. It is always ready.
#[derive(Clone, Debug)]
pub struct ReqwestService<S> {
    pub(super) stack: BodyTimeoutService<Client<S>>,
}

pub(super) type StackFuture<S> =
    <BodyTimeoutService<Client<S>> as Service<http::Request<Body>>>::Future;

impl<S> ReqwestService<S>
where
    S: Service<Request, Response = Response, Error: Into<BoxError>> + Clone,
{
    pub(super) fn send(
        &mut self,
        mut request: Request,
        extensions: Option<&http::Extensions>,
    ) -> ReqwestFuture<StackFuture<S>> {
        let original = Arc::new(Original::take_from(&mut request));
        match convert::to_http_request(request, &original, extensions) {
            Ok(request) => {
                self.get_client_mut().original = Some(original.clone());
                let mut service =
                    DropGuard::new(self, |service| service.get_client_mut().original = None);
                ReqwestFuture {
                    future: Some(service.stack.call(request)),
                    error: None,
                    original: Some(original),
                }
            }
            Err(error) => {
                ReqwestFuture { future: None, error: Some(error), original: Some(original) }
            }
        }
    }
}

impl<S> Service<Request> for ReqwestService<S>
where
    S: Service<Request, Response = Response, Error: Into<BoxError>> + Clone,
{
    type Response = Response;
    type Error = Error;
    type Future = ReqwestFuture<StackFuture<S>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.send(request, None)
    }
}

pin_project! {
    /// The response future of a [`ReqwestService`].
    pub struct ReqwestFuture<F> {
        #[pin]
        future: Option<F>,
        // The error that prevented sending the request.
        error: Option<Error>,
        // `None` once the response has taken the URL.
        original: Option<Arc<Original>>,
    }
}

opaque_debug!(ReqwestFuture<F>);

impl<F> ReqwestFuture<F> {
    /// Returns the URL of the request, unless the future has returned a response.
    pub(super) fn get_url(&self) -> Option<&Url> {
        self.original.as_ref().map(|original| &original.url)
    }
}

impl<F, B> Future for ReqwestFuture<F>
where
    F: Future<Output = Result<http::Response<B>, Error>>,
    B: http_body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
{
    type Output = Result<Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Some(future) = this.future.as_pin_mut() else {
            return Poll::Ready(Err(this.error.take().expect(POLLED_AFTER_COMPLETION)));
        };
        let response = ready!(future.poll(cx))?;
        let original = this.original.take().expect(POLLED_AFTER_COMPLETION);
        Poll::Ready(Ok(convert::to_reqwest_response(response, original)))
    }
}

impl<S> ReqwestService<S> {
    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        &self.stack.get_ref().get_ref().get_ref().get_ref().inner
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.get_client_mut().inner
    }

    fn get_client_mut(&mut self) -> &mut Client<S> {
        self.stack.get_mut().get_mut().get_mut().get_mut()
    }

    /// Consumes this service and returns the inner service.
    pub fn into_inner(self) -> S {
        self.stack.into_inner().into_inner().into_inner().into_inner().inner
    }
}
