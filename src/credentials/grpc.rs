//! The credentials layer for tonic channels.

use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;
use tower_layer::Layer;
use tower_service::Service;

use super::exchange::send_authorized;
use super::handle::{BoxFuture, Credentials, RefreshError};
use crate::error::{BoxError, Error};
use crate::transport::replay::{Recorder, Replay, ReplayLimits};

/// Adds [`Credentials`] to each call on a channel. Put it outside the `GrpcLayer`.
#[derive(Clone, Debug)]
#[must_use]
pub struct GrpcCredentialsLayer {
    credentials: Credentials,
    recorder: Recorder,
}

impl Credentials {
    /// Returns a layer that sends the token with each call on a tonic channel.
    pub fn grpc_layer(&self) -> GrpcCredentialsLayer {
        let recorder = Recorder::new(ReplayLimits::default());
        GrpcCredentialsLayer { credentials: self.clone(), recorder }
    }
}

impl<S> Layer<S> for GrpcCredentialsLayer {
    type Service = GrpcCredentialsService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        GrpcCredentialsService { inner, layer: self.clone() }
    }
}

/// A channel inside a [`GrpcCredentialsLayer`]. It is always ready, and waits for the channel in the
/// response future.
#[derive(Clone, Debug)]
pub struct GrpcCredentialsService<S> {
    inner: S,
    layer: GrpcCredentialsLayer,
}

impl<S, B> Service<Request<Body>> for GrpcCredentialsService<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: Send + 'static,
{
    type Response = Response<B>;
    type Error = Status;
    type Future = BoxFuture<Result<Response<B>, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let request = self.layer.recorder.record(request, true);
        let inner = self.inner.clone().map_err(|error| Status::from_error(error.into()));
        let send =
            move |request: Request<Replay<Body>>| inner.clone().oneshot(request.map(Body::new));
        let credentials = self.layer.credentials.clone();
        Box::pin(
            async move { send_authorized(&credentials, request, send, convert_to_status).await },
        )
    }
}

fn convert_to_status(error: RefreshError) -> Status {
    let error = Error::from_inner(error);
    let mut status = Status::unauthenticated(error.format_chain());
    status.set_source(Arc::new(error));
    status
}

impl<S> GrpcCredentialsService<S> {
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
