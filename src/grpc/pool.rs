//! A pool of channels beneath the retry layer.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Extensions, Request};
use pin_project_lite::pin_project;
use tonic::body::Body;
use tower_service::Service;

use crate::error::{BoxError, Error};
use crate::pool::{EndpointPool, Member, PoolRouter};
use crate::retry::Router;
use crate::service::dispatch::{CallFuture, opaque_debug};

/// A router whose channel type is erased, because a request policy is not generic.
pub(super) trait ChannelRouter: Router + Debug + Send + Sync {
    /// Adds the selected channel to the `extensions` of a request, for [`PooledChannel`].
    fn insert_channel(&self, extensions: &mut Extensions);
}

impl<S: Send + Sync + 'static> ChannelRouter for PoolRouter<S> {
    fn insert_channel(&self, extensions: &mut Extensions) {
        if let Some(member) = self.get_selected() {
            extensions.insert(member.clone());
        }
    }
}

/// Creates the router of one call. The parameter is true if the call may be repeated.
#[derive(Clone)]
pub(super) struct RouterFactory(
    pub(super) Arc<dyn Fn(bool) -> Box<dyn ChannelRouter> + Send + Sync>,
);

impl RouterFactory {
    pub(super) fn new<S: Send + Sync + 'static>(pool: EndpointPool<S>) -> Self {
        Self(Arc::new(move |is_repeatable| Box::new(PoolRouter::new(&pool, is_repeatable))))
    }
}

opaque_debug!(RouterFactory);

/// The channel inside the result of [`GrpcLayer::layer_pool`](super::GrpcLayer::layer_pool). It sends
/// each attempt to the endpoint that the layer has selected.
pub struct PooledChannel<S>(PhantomData<fn() -> S>);

impl<S> PooledChannel<S> {
    pub(super) fn new() -> Self {
        Self(PhantomData)
    }
}

impl<S> Service<Request<Body>> for PooledChannel<S>
where
    S: Service<Request<Body>, Error: Into<BoxError> + 'static> + Clone + Send + Sync + 'static,
{
    type Response = S::Response;
    type Error = Error;
    type Future = PooledFuture<S>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let future = match request.extensions_mut().remove::<Arc<Member<S>>>() {
            Some(member) => CallFuture::when_ready(member.value.clone(), request),
            None => CallFuture::failed(Error::from_invalid_request(
                "a `PooledChannel` must be called through its `GrpcService`",
            )),
        };
        PooledFuture { future }
    }
}

impl<S> Clone for PooledChannel<S> {
    fn clone(&self) -> Self {
        Self::new()
    }
}

opaque_debug!(PooledChannel<S>);

pin_project! {
    /// The response future of a [`PooledChannel`].
    pub struct PooledFuture<S> where S: Service<Request<Body>> {
        #[pin]
        future: CallFuture<S, Request<Body>>,
    }
}

impl<S: Service<Request<Body>, Error: Into<BoxError> + 'static>> Future for PooledFuture<S> {
    type Output = Result<S::Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().future.poll(cx)
    }
}

opaque_debug!(PooledFuture<S> where S: Service<Request<Body>>);
