//! The response future, which classifies the result of a call and records it.

use std::mem::DropGuard;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::group::{HasGroup, Report};
use super::guard::CallGuard;
use super::handle::CircuitBreaker;
use super::layer_state::{LayerState, OpenMode};
use super::machine::Applicant;
use super::route::AsRoute;
use super::scope::Scope;
use super::waiter::Waiter;
use crate::classify::{AnyResponse, AsResponse};
use crate::error::class::{Class, Verdict};
use crate::error::{BoxError, Error};
use crate::service::dispatch::{CallFuture, ReadyService, opaque_debug};
use crate::service::{retry_signal, wait_signal};
use crate::sync::sharded_arc::ShardedArc;

pin_project! {
    /// The response future of a [`BreakerService`](crate::BreakerService).
    pub struct BreakerFuture<S, Req, R: ?Sized = AnyResponse, B = CircuitBreaker>
    where
        S: Service<Req>,
        B: HasGroup,
    {
        #[pin]
        inner: CallFuture<S, Req>,
        // `None` unless the call was admitted.
        guard: Option<CallGuard<LayerState<R, B>>>,
        // `Some` while the call waits for a recovery. `inner` then holds the request.
        waiter: Option<Box<Waiter<Req, R, B>>>,
        // True if an outer breaker or policy of the same stack made this call, so its signal to
        // halt retries is forwarded. If false, that signal is ignored.
        is_nested: bool,
    }
}

impl<S, Req, R, B> BreakerFuture<S, Req, R, B>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    R: AsResponse<S::Response> + ?Sized,
    B: Scope<Req>,
{
    /// Calls `service` if the breaker admits `request`. Otherwise the future waits for a recovery,
    /// or returns the rejection.
    #[inline(always)]
    pub(super) fn new(
        state: &mut ShardedArc<LayerState<R, B>>,
        service: &mut ReadyService<S>,
        mut request: Req,
    ) -> Self {
        let key = state.scope.key(&mut request);
        let route = state.scope.route(&request);
        let is_nested = retry_signal::is_dispatching();
        let rejection = match state.group().admit_call(&key, || Applicant::Call(route.as_route())) {
            Ok(token) => {
                let mut guard = CallGuard::new(state.clone_for_call(), key, route, Some(token));
                let panic_guard = DropGuard::new(&mut guard, CallGuard::record_panic);
                let inner = service.call(request);
                DropGuard::dismiss(panic_guard);
                return Self { inner, guard: Some(guard), waiter: None, is_nested };
            }
            Err(rejection) => rejection,
        };
        let may_wait = state.mode == OpenMode::WaitOrReject;
        let waiter = match may_wait.then(|| state.group().try_begin_wait(&key)).flatten() {
            Some(max_wait) => {
                let guard = CallGuard::new(state.clone_for_call(), key, route, None);
                Waiter::start(guard, &request, max_wait, rejection)
            }
            None => {
                state.group().count_rejection(&key);
                Err(rejection)
            }
        };
        service.release();
        let (inner, waiter) = match waiter {
            Ok(waiter) => (CallFuture::when_ready(service.clone_service(), request), Some(waiter)),
            Err(rejection) => (CallFuture::failed(rejection), None),
        };
        Self { inner, guard: None, waiter, is_nested }
    }
}

impl<S, Req, R, B> BreakerFuture<S, Req, R, B>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    R: AsResponse<S::Response> + ?Sized,
    B: HasGroup,
{
    /// Polls the inner future and classifies its result, without recording it.
    ///
    /// The verdict of a response is written to `response_verdict`. An error contains its verdict.
    #[inline(always)]
    pub(super) fn poll_classified(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        response_verdict: &mut Verdict,
    ) -> Poll<Result<S::Response, Error>> {
        if self.waiter.is_some() {
            ready!(self.as_mut().poll_waiter(cx));
        }
        let this = self.project();
        let Some(guard) = this.guard else {
            return Poll::Ready(Err(this.inner.take_rejection()));
        };
        let _signal = retry_signal::set_halted(
            guard.should_halt_retries() || (*this.is_nested && retry_signal::is_halted()),
        );
        let mut guard = DropGuard::new(guard, CallGuard::record_panic);
        let delayed_count = wait_signal::get_delayed_count();
        let poll = match this.inner.poll(cx) {
            Poll::Ready(Ok(response)) => {
                *response_verdict = guard.owner.classifier.classify_response_value(&response);
                Poll::Ready(Ok(response))
            }
            Poll::Ready(Err(error)) => {
                Poll::Ready(Err(guard.owner.classifier.classify_owned_error(error)))
            }
            Poll::Pending if wait_signal::get_delayed_count() != delayed_count => {
                guard.stop_timing();
                Poll::Pending
            }
            Poll::Pending => {
                guard.mark_pending();
                Poll::Pending
            }
        };
        DropGuard::dismiss(guard);
        poll
    }

    /// Waits for a recovery. Afterwards the call either has a guard, or `inner` has its rejection.
    #[cold]
    fn poll_waiter(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        if let Some((waiter, request)) = this.waiter.as_mut().zip(this.inner.as_mut().request_mut())
        {
            match ready!(waiter.poll_admission(request, cx)) {
                Ok(guard) => *this.guard = Some(guard),
                Err(rejection) => this.inner.set(CallFuture::failed(rejection)),
            }
        }
        *this.waiter = None;
        Poll::Ready(())
    }
}

impl<S: Service<Req>, Req, R: ?Sized, B: HasGroup> BreakerFuture<S, Req, R, B> {
    #[inline(always)]
    pub(super) fn guard_mut(self: Pin<&mut Self>) -> &mut Option<CallGuard<LayerState<R, B>>> {
        self.project().guard
    }

    #[cfg(feature = "http")]
    pub(super) fn unpinned_guard_mut(&mut self) -> &mut Option<CallGuard<LayerState<R, B>>> {
        &mut self.guard
    }
}

impl<S, Req, R, B> Future for BreakerFuture<S, Req, R, B>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    R: AsResponse<S::Response> + ?Sized,
    B: HasGroup,
{
    type Output = Result<S::Response, Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut verdict = Class::Success.into();
        let result = ready!(self.as_mut().poll_classified(cx, &mut verdict));
        Poll::Ready(match (result, self.guard_mut()) {
            (Ok(response), Some(guard)) => {
                guard.record_outcome(Report::new(verdict, None));
                Ok(response)
            }
            (Err(error), Some(guard)) => Err(guard.record_error(error)),
            (rejection, None) => rejection,
        })
    }
}

opaque_debug!(BreakerFuture<S, Req, R, B> where S: Service<Req>, R: ?Sized, B: HasGroup);
