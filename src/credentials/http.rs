//! The credentials layer for HTTP clients.

use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response, Uri};
use http_body::Body;
use tower::ServiceExt;
use tower_layer::Layer;
use tower_service::Service;

use super::exchange::send_authorized;
use super::handle::{BoxFuture, Credentials};
use crate::error::config::ConfigError;
use crate::error::{BoxError, Error};
use crate::service::origin::{origin, parse_origin};
use crate::transport::replay::{Recorder, Replay, ReplayLimits};

/// Adds [`Credentials`] to the requests for one origin. It is a Tower layer for hyper and reqwest, and
/// middleware for `reqwest-middleware`. Put it outside the `HttpLayer` or `ReqwestLayer`.
///
/// ```
/// use http::{Request, Response};
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
/// use tower_ballast::credentials::Credentials;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let credentials = Credentials::bearer(|| async { Ok::<_, BoxError>("abc".to_owned()) });
/// let client = ServiceBuilder::new()
///     .layer(credentials.http_layer("https://api.example.com")?)
///     .service_fn(|request: Request<_>| async move {
///         assert_eq!(request.headers()["authorization"], "Bearer abc");
///         Ok::<_, BoxError>(Response::new(String::new()))
///     });
///
/// client.oneshot(Request::get("https://api.example.com/orders").body(String::new())?).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CredentialsLayer {
    pub(super) credentials: Credentials,
    origin: Arc<str>,
    recorder: Recorder,
}

impl Credentials {
    /// Returns a layer that sends the token to `origin`, such as `https://api.example.com`, and to no
    /// other origin.
    ///
    /// # Errors
    ///
    /// Fails if `origin` lacks a scheme or a host, or has a path, user info or an invalid port.
    pub fn http_layer(&self, origin: &str) -> Result<CredentialsLayer, ConfigError> {
        Ok(CredentialsLayer {
            credentials: self.clone(),
            origin: parse_origin(origin)?.into(),
            recorder: Recorder::new(ReplayLimits::default()),
        })
    }
}

impl CredentialsLayer {
    pub(super) fn applies_to(&self, uri: &Uri) -> bool {
        origin(uri) == *self.origin
    }
}

impl<S> Layer<S> for CredentialsLayer {
    type Service = CredentialsService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        CredentialsService { inner, layer: self.clone() }
    }
}

/// A client inside a [`CredentialsLayer`]. It is always ready, and waits for the client in the response
/// future.
#[derive(Clone, Debug)]
pub struct CredentialsService<S> {
    pub(super) inner: S,
    pub(super) layer: CredentialsLayer,
}

impl<S, B, ResBody> Service<Request<B>> for CredentialsService<S>
where
    S: Service<Request<Replay<B>>, Response = Response<ResBody>, Future: Send>,
    S: Clone + Send + 'static,
    S::Error: Into<BoxError>,
    B: Body + Send + 'static,
    ResBody: Send + 'static,
{
    type Response = Response<ResBody>;
    type Error = Error;
    type Future = BoxFuture<Result<Response<ResBody>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let is_in_scope = self.layer.applies_to(request.uri());
        let request = self.layer.recorder.record(request, is_in_scope);
        let inner = self.inner.clone().map_err(Error::from_inner);
        if !is_in_scope {
            return Box::pin(inner.oneshot(request));
        }
        let credentials = self.layer.credentials.clone();
        let send = move |request| inner.clone().oneshot(request);
        Box::pin(
            async move { send_authorized(&credentials, request, send, Error::from_inner).await },
        )
    }
}

impl<S> CredentialsService<S> {
    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Consumes this service and returns the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}
