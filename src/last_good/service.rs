use std::hash::Hash;
use std::task::{Context, Poll};

use tower_service::Service;

use super::future::LastGoodFuture;
use super::served::Served;
use super::state::SharedState;
use crate::error::{BoxError, Error};
use crate::service::dispatch::opaque_debug;
use crate::sync::sharded_arc::ShardedArc;

/// A service wrapped by a [`LastGoodLayer`](super::LastGoodLayer), with keys of type `K`.
///
/// `poll_ready` delegates to the inner service.
pub struct LastGoodService<S: Service<Req>, Req, K = ()> {
    inner: S,
    state: ShardedArc<SharedState<Req, K, S::Response>>,
}

impl<S: Service<Req>, Req, K: Hash + Eq> LastGoodService<S, Req, K> {
    pub(super) fn new(inner: S, state: ShardedArc<SharedState<Req, K, S::Response>>) -> Self {
        Self { inner, state }
    }
}

impl<S: Service<Req>, Req, K> LastGoodService<S, Req, K> {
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

impl<S, Req, K> Service<Req> for LastGoodService<S, Req, K>
where
    S: Service<Req, Response: Clone, Error: Into<BoxError> + 'static>,
    K: Hash + Eq,
{
    type Response = Served<S::Response>;
    type Error = Error;
    type Future = LastGoodFuture<S, Req, K>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::from_inner)
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        LastGoodFuture::new(self.state.clone_for_call(), &mut self.inner, request)
    }
}

impl<S: Service<Req> + Clone, Req, K> Clone for LastGoodService<S, Req, K> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), state: self.state.clone() }
    }
}

opaque_debug!(LastGoodService<S, Req, K> where S: Service<Req>);
