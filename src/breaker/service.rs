//! The service that sends calls through a breaker.

use std::task::{Context, Poll, ready};

use tower_service::Service;

use super::circuit::Summary;
use super::future::BreakerFuture;
use super::handle::CircuitBreaker;
use super::layer_state::{LayerState, OpenMode};
use super::scope::Scope;
use crate::classify::{AnyResponse, AsResponse};
use crate::error::{BoxError, Error};
use crate::service::dispatch::{ReadyService, opaque_debug};
use crate::service::watch::Watch;
use crate::sync::sharded_arc::ShardedArc;
use crate::time::{Timer, Timestamp};

/// The service that a [`CircuitBreakerLayer`](crate::CircuitBreakerLayer) creates.
///
/// While the breaker is closed, this service is ready when the inner service is ready. Otherwise
/// it is ready immediately, and the response future returns the rejection.
pub struct BreakerService<S, R: ?Sized = AnyResponse, B = CircuitBreaker> {
    inner: ReadyService<S>,
    state: ShardedArc<LayerState<R, B>>,
    /// Wakes a task that waits in `poll_ready` when the breaker's state changes.
    state_watch: Watch,
    /// In gating mode, wakes the task when the next probe is due.
    probe_timer: Timer,
}

impl<S, R: ?Sized, B> BreakerService<S, R, B> {
    pub(super) fn new(inner: S, state: ShardedArc<LayerState<R, B>>) -> Self {
        Self {
            inner: ReadyService::new(inner),
            state,
            state_watch: Watch::default(),
            probe_timer: Timer::default(),
        }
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

    #[cfg(feature = "grpc")]
    pub(crate) fn scope(&self) -> &B {
        &self.state.scope
    }
}

impl<S: Clone, R: ?Sized, B> BreakerService<S, R, B> {
    /// In gating mode, returns `Ready` when the breaker would admit a call.
    #[cold]
    fn poll_admission<Req>(&mut self, cx: &mut Context<'_>) -> Poll<()>
    where
        B: Scope<Req>,
    {
        let breaker = self.state.scope.get_unkeyed_breaker();
        let admit_at = breaker.map_or(Timestamp::MIN, |breaker| breaker.0.prepare_admission(&()));
        if Timestamp::now() < admit_at && self.probe_timer.poll_until(admit_at, cx).is_pending() {
            self.inner.release();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Waits for a state change of the breaker, and then repeats `poll_ready`.
    #[cold]
    fn poll_state_change<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>>
    where
        Self: Service<Req, Error = Error>,
        B: Scope<Req>,
    {
        ready!(self.state_watch.poll(&self.state.scope.group().readiness_changed, cx));
        self.poll_ready(cx)
    }
}

impl<S, Req, R, B> Service<Req> for BreakerService<S, R, B>
where
    // This bound is first so that it is checked before `Req` is inferred. If it is not satisfied,
    // the compiler's error message then names it.
    B: Scope<Req>,
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    R: AsResponse<S::Response> + ?Sized,
{
    type Response = S::Response;
    type Error = Error;
    type Future = BreakerFuture<S, Req, R, B>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        // A keyed breaker depends on the request, so the response future waits for readiness.
        let Some(breaker) = self.state.scope.get_unkeyed_breaker() else {
            return Poll::Ready(Ok(()));
        };
        let is_rejecting = breaker.0.load_summary(&()).has_flag(Summary::REJECTING);
        if is_rejecting && self.state.mode != OpenMode::Gate {
            // The call will probably be rejected, so do not reserve the inner service's capacity.
            self.inner.release();
        } else if (is_rejecting && self.poll_admission(cx).is_pending())
            || self.inner.poll_ready(cx)?.is_pending()
        {
            return self.poll_state_change(cx);
        }
        self.state_watch.stop();
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        BreakerFuture::new(&mut self.state, &mut self.inner, request)
    }
}

impl<S: Clone, R: ?Sized, B> Clone for BreakerService<S, R, B> {
    #[inline]
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            state: self.state.clone(),
            state_watch: Watch::default(),
            probe_timer: Timer::default(),
        }
    }
}

opaque_debug!(BreakerService<S, R, B> where R: ?Sized);
