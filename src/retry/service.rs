//! The retry service, which starts a [`RetryFuture`] for each call.

use std::task::{Context, Poll};

use tower_service::Service;

use super::clone_strategy::{CloneRequest, CloneStrategy};
use super::future::RetryFuture;
use super::request_policy::RequestPolicy;
use super::shared::Shared;
use crate::classify::{AnyResponse, AsResponse};
use crate::error::{BoxError, Error};
use crate::service::dispatch::{ReadyService, opaque_debug};
use crate::service::retry_signal;
use crate::sync::sharded_arc::ShardedArc;

/// A service inside a [`RetryBudgetLayer`](super::RetryBudgetLayer).
///
/// The service is ready when its inner service is ready. Retries use a clone of the inner service.
pub struct RetryService<S, R: ?Sized = AnyResponse, Q = CloneRequest> {
    pub(super) inner: ReadyService<S>,
    pub(super) shared: ShardedArc<Shared<R, Q>>,
}

impl<S, R: ?Sized, Q> RetryService<S, R, Q> {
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

    #[cfg(feature = "http")]
    pub(crate) fn clone_strategy(&self) -> &Q {
        &self.shared.clone_strategy
    }

    /// Starts a call whose retries follow a protocol's `request_policy`.
    #[inline(always)]
    pub(crate) fn call_with_policy<Req>(
        &mut self,
        request: Req,
        request_policy: Q::RequestPolicy,
    ) -> RetryFuture<S, Req, R, Q>
    where
        Q: CloneStrategy<Req, RequestPolicy: RequestPolicy<Req, S::Response>>,
        S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
        R: AsResponse<S::Response>,
    {
        RetryFuture::start(self.shared.clone_for_call(), &mut self.inner, request, request_policy)
    }
}

impl<S, Req, R, Q> Service<Req> for RetryService<S, R, Q>
where
    // This bound comes first, before `Req` is inferred, so that the compiler names it on failure.
    Q: CloneStrategy<Req, RequestPolicy = ()>,
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    R: AsResponse<S::Response> + ?Sized,
{
    type Response = S::Response;
    type Error = Error;
    type Future = RetryFuture<S, Req, R, Q>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        // An outer layer has already admitted the call. The future waits for readiness instead,
        // so that the deadline covers the wait.
        if retry_signal::is_readiness_deferred() {
            Poll::Ready(Ok(()))
        } else {
            self.inner.poll_ready(cx)
        }
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        self.call_with_policy(request, ())
    }
}

impl<S: Clone, R: ?Sized, Q> Clone for RetryService<S, R, Q> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), shared: self.shared.clone() }
    }
}

opaque_debug!(RetryService<S, R, Q> where R: ?Sized);
