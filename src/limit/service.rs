//! The service that sends calls through the limiters.

use std::task::{Context, Poll};

use tower_service::Service;

use super::future::LimitFuture;
use super::selector::{Selector, Unkeyed};
use super::state::LayerState;
use crate::classify::{AnyResponse, AsResponse};
use crate::error::{BoxError, Error};
use crate::service::dispatch::{ReadyService, opaque_debug};
use crate::sync::sharded_arc::ShardedArc;

/// A service inside a [`RateLimiterLayer`](super::RateLimiterLayer) or an
/// [`AdaptiveLimitLayer`](super::AdaptiveLimitLayer).
///
/// It is ready when its inner service is ready. A call waits for admission in its response future.
pub struct LimitService<S, R: ?Sized = AnyResponse, K = Unkeyed> {
    inner: ReadyService<S>,
    state: ShardedArc<LayerState<R, K>>,
}

impl<S, R: ?Sized, K> LimitService<S, R, K> {
    pub(crate) fn new(inner: S, state: ShardedArc<LayerState<R, K>>) -> Self {
        Self { inner: ReadyService::new(inner), state }
    }

    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        self.inner.get_ref()
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        self.inner.get_mut()
    }

    /// Consumes this service and returns the inner service.
    pub fn into_inner(self) -> S {
        self.inner.into_inner()
    }
}

impl<S, Req, R, K> Service<Req> for LimitService<S, R, K>
where
    K: Selector<Req>,
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    R: AsResponse<S::Response> + ?Sized,
{
    type Response = S::Response;
    type Error = Error;
    type Future = LimitFuture<S, Req, R, K>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        LimitFuture::new(self.state.clone_for_call(), &mut self.inner, request)
    }
}

impl<S: Clone, R: ?Sized, K> Clone for LimitService<S, R, K> {
    #[inline]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), state: self.state.clone() }
    }
}

opaque_debug!(LimitService<S, R, K> where R: ?Sized);
