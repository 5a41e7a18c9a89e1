//! `GrpcService` and its response future.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tonic::body::Body;
use tonic::{Code, Status};
use tower_service::Service;

use super::breaker::{ChannelBreakers, GrpcClassifyEos};
use super::deadline::DeadlineErrorBody;
use super::last_good::{CacheRead, MethodCache};
use super::methods::ByMethod;
use super::retry::GrpcRetry;
use super::status::{get_foreign_content_type, into_status};
use crate::breaker::{BreakerService, CircuitBreakers};
use crate::error::BoxError;
use crate::service::dispatch::{POLLED_AFTER_COMPLETION, opaque_debug};
use crate::sync::sharded_arc::ShardedArc;
use crate::transport::classify_eos::ClassifyFuture;
use crate::transport::config::ResponseHook;
use crate::transport::status::Head;

/// A channel inside a [`GrpcLayer`](super::GrpcLayer). Pass it directly to a generated client.
///
/// The service is always ready, and waits for the channel within the call's deadline. A `Status`
/// that it generates has an [`Error`](crate::Error) as its `source()`.
#[derive(Clone)]
pub struct GrpcService<S> {
    pub(super) inner: BreakerService<GrpcRetry<S>, dyn Head, ChannelBreakers>,
    pub(super) hook: ResponseHook<Code>,
    pub(super) caches: Option<ShardedArc<ByMethod<Arc<MethodCache>>>>,
}

opaque_debug!(GrpcService<S>);

impl<S> GrpcService<S> {
    /// Returns this channel's breakers, under the keys that [`BreakerScope`](super::BreakerScope)
    /// describes.
    pub fn breakers(&self) -> &CircuitBreakers<String> {
        &self.inner.scope().breakers
    }
}

impl<S, B> Service<Request<Body>> for GrpcService<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError> + 'static> + Clone,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Status;
    type Future = GrpcFuture<S, B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (request, read) =
            match self.caches.as_ref().and_then(|caches| caches.get(request.uri().path())) {
                Some(cache) => cache.begin(request),
                None => (request, None),
            };
        let classify_eos = GrpcClassifyEos::from_request(&request, self.hook.clone());
        GrpcFuture { future: ClassifyFuture::start(&mut self.inner, request, classify_eos), read }
    }
}

pin_project! {
    /// The response future of a [`GrpcService`] whose channel returns bodies of type `B`.
    pub struct GrpcFuture<S, B>
    where
        S: Service<Request<Body>, Response = Response<B>>,
        S: Clone,
        S::Error: Into<BoxError>,
        S::Error: 'static,
        B: http_body::Body<Data = Bytes>,
        B: 'static,
    {
        #[pin]
        future: ClassifyFuture<GrpcRetry<S>, Body, ChannelBreakers, GrpcClassifyEos>,
        read: Option<Box<CacheRead>>,
    }
}

opaque_debug!(GrpcFuture<S, B> where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError> + 'static> + Clone,
    B: http_body::Body<Data = Bytes> + 'static
);

impl<S, B> Future for GrpcFuture<S, B>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError> + 'static> + Clone,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Body>, Status>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut call = |cx: &mut Context<'_>| {
            this.future
                .as_mut()
                .poll(cx)
                .map_ok(|response| response.map(|body| Body::new(DeadlineErrorBody { body })))
        };
        let outcome = match this.read {
            None => ready!(call(cx)),
            Some(read) => {
                let ended = ready!(read.poll(cx, call));
                this.read.take().expect(POLLED_AFTER_COMPLETION).finish(ended)
            }
        };
        let response = outcome.map_err(into_status)?;
        Poll::Ready(match get_foreign_content_type(response.status(), response.headers()) {
            Some(content_type) => Err(Status::unavailable(format!(
                "the response is not gRPC: its content-type is {content_type:?}"
            ))),
            None => Ok(response),
        })
    }
}

impl<S> GrpcService<S> {
    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        self.inner.get_ref().get_ref()
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        self.inner.get_mut().get_mut()
    }

    /// Consumes this service and returns the inner service.
    pub fn into_inner(self) -> S {
        self.inner.into_inner().into_inner()
    }
}
