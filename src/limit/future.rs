//! The response future, which waits for admission and records the outcome.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::passage::Passage;
use super::selector::{Keys, Selector, Unkeyed};
use super::state::LayerState;
use crate::classify::{AnyResponse, AsResponse};
use crate::error::{BoxError, Error};
use crate::service::dispatch::{POLLED_AFTER_COMPLETION, ReadyService, opaque_debug};
use crate::service::retry_signal;
use crate::sync::sharded_arc::ShardedArc;
use crate::time::Timer;

pin_project! {
    /// The response future of a [`LimitService`](super::LimitService).
    pub struct LimitFuture<S, Req, R: ?Sized = AnyResponse, K = Unkeyed> where S: Service<Req> {
        // `None` until the inner service is called.
        #[pin]
        future: Option<S::Future>,
        waiter: Option<Box<Waiter<S, Req>>>,
        guard: Guard<R, K>,
    }
}

/// A call that waits for admission, and then for the readiness of its service.
struct Waiter<S, Req> {
    service: S,
    request: Req,
    timer: Timer,
}

/// Records a call as cancelled if it is dropped before its outcome is recorded.
struct Guard<R: ?Sized, K> {
    state: ShardedArc<LayerState<R, K>>,
    passage: Passage,
}

impl<R: ?Sized, K> Drop for Guard<R, K> {
    #[inline]
    fn drop(&mut self) {
        self.passage.finish(&self.state.limiters, None);
    }
}

impl<S, Req, R: ?Sized, K> LimitFuture<S, Req, R, K>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    K: Selector<Req>,
{
    /// Calls `service` if the limiters have room and it is ready. Otherwise the future waits.
    #[inline]
    pub(super) fn new(
        state: ShardedArc<LayerState<R, K>>,
        service: &mut ReadyService<S>,
        mut request: Req,
    ) -> Self {
        let keys = match state.limiters.is_off() {
            true => Keys::default(),
            false => state.selector.get_keys(&mut request),
        };
        let passage =
            Passage::begin(&state.limiters, keys, || state.selector.describe_key(&mut request));
        let guard = Guard { state, passage };
        if guard.passage.is_admitted() && service.is_ready() {
            return Self { future: Some(service.call_ready(request)), waiter: None, guard };
        }
        // A waiting call must not reserve the capacity of the inner service.
        service.release();
        let waiter = Waiter { service: service.clone_service(), request, timer: Timer::default() };
        Self { future: None, waiter: Some(Box::new(waiter)), guard }
    }
}

impl<S, Req, R: ?Sized, K> LimitFuture<S, Req, R, K>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    K: Selector<Req>,
{
    /// Waits for admission and for readiness, and then calls the service.
    #[cold]
    fn poll_call(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut this = self.project();
        let Guard { state, passage } = this.guard;
        let Waiter { service, request, timer } =
            &mut **this.waiter.as_mut().expect(POLLED_AFTER_COMPLETION);
        let describe_key = || state.selector.describe_key(request);
        ready!(passage.poll_admission(&state.limiters, describe_key, timer, cx))?;
        ready!(service.poll_ready(cx)).map_err(Error::from_inner)?;
        let Waiter { mut service, request, .. } =
            *this.waiter.take().expect(POLLED_AFTER_COMPLETION);
        let _scope = retry_signal::enter_dispatch();
        this.future.set(Some(service.call(request)));
        Poll::Ready(Ok(()))
    }
}

impl<S, Req, R, K> Future for LimitFuture<S, Req, R, K>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    R: AsResponse<S::Response> + ?Sized,
    K: Selector<Req>,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let started =
            if self.future.is_some() { Ok(()) } else { ready!(self.as_mut().poll_call(cx)) };
        let this = self.project();
        let mut result = match started {
            Ok(()) => {
                let future = this.future.as_pin_mut().expect(POLLED_AFTER_COMPLETION);
                ready!(future.poll(cx)).map_err(Error::from_inner)
            }
            Err(error) => {
                *this.waiter = None;
                Err(error)
            }
        };
        let Guard { state, passage } = this.guard;
        passage.finish(&state.limiters, Some(state.classifier.classify_result(&mut result)));
        Poll::Ready(result)
    }
}

opaque_debug!(LimitFuture<S, Req, R, K> where S: Service<Req>, R: ?Sized);
