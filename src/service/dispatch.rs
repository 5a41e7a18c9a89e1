//! Upholds Tower's readiness contract in a layer that may reject or defer a call.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::error::{BoxError, Error};
use crate::service::retry_signal;

/// An inner service and the result of its last `poll_ready`.
#[derive(Debug)]
pub(crate) struct ReadyService<S> {
    service: S,
    readiness: Readiness,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Readiness {
    /// The service has not been polled since its last call, so it has reserved nothing.
    NotPolled,
    /// `poll_ready` has not succeeded yet. The service may be in a wait queue.
    Pending,
    /// `poll_ready` has succeeded. The service may hold a permit.
    Ready,
}

impl<S> ReadyService<S> {
    pub(crate) fn new(service: S) -> Self {
        Self { service, readiness: Readiness::NotPolled }
    }

    /// Returns whether `poll_ready` has succeeded since the last call.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.readiness == Readiness::Ready
    }

    pub(crate) fn get_ref(&self) -> &S {
        &self.service
    }

    pub(crate) fn get_mut(&mut self) -> &mut S {
        &mut self.service
    }

    pub(crate) fn into_inner(self) -> S {
        self.service
    }
}

impl<S: Clone> ReadyService<S> {
    #[inline(always)]
    pub(crate) fn poll_ready<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>>
    where
        S: Service<Req, Error: Into<BoxError> + 'static>,
    {
        self.readiness = Readiness::Pending;
        ready!(self.service.poll_ready(cx)).map_err(Error::from_inner)?;
        self.readiness = Readiness::Ready;
        Poll::Ready(Ok(()))
    }

    /// Releases any capacity that the service has reserved. Tower has no method for that, so the
    /// service is dropped and replaced with a clone.
    #[inline(always)]
    pub(crate) fn release(&mut self) {
        if self.readiness != Readiness::NotPolled {
            drop(self.take());
        }
    }

    /// Releases any reserved capacity and returns a future that fails with `error`.
    #[inline(always)]
    pub(crate) fn reject<Req>(&mut self, error: Error) -> CallFuture<S, Req>
    where
        S: Service<Req>,
    {
        self.release();
        CallFuture::failed(error)
    }

    /// Calls the service immediately if it is ready. Otherwise the returned future waits for
    /// readiness and then calls it.
    #[inline(always)]
    pub(crate) fn call<Req>(&mut self, request: Req) -> CallFuture<S, Req>
    where
        S: Service<Req, Error: Into<BoxError> + 'static>,
    {
        let _scope = retry_signal::enter_dispatch();
        match self.poll_ready_now() {
            Poll::Ready(Ok(())) => CallFuture::Called { future: self.call_ready(request) },
            Poll::Ready(Err(error)) => self.reject(error),
            Poll::Pending => self.call_unready(request),
        }
    }

    #[cold]
    fn call_unready<Req>(&mut self, request: Req) -> CallFuture<S, Req>
    where
        S: Service<Req, Error: Into<BoxError> + 'static>,
    {
        match poll_ready_deferred(&mut self.service, &mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => CallFuture::Called { future: self.call_ready(request) },
            Poll::Ready(Err(error)) => self.reject(error),
            Poll::Pending => CallFuture::when_ready(self.take(), request),
        }
    }

    /// Polls readiness with a no-op waker, for use in `call`. After `Pending`, the response future
    /// must poll again with the task's waker.
    #[inline(always)]
    pub(crate) fn poll_ready_now<Req>(&mut self) -> Poll<Result<(), Error>>
    where
        S: Service<Req, Error: Into<BoxError> + 'static>,
    {
        match self.readiness {
            Readiness::Ready => Poll::Ready(Ok(())),
            _ => self.poll_ready(&mut Context::from_waker(Waker::noop())),
        }
    }

    /// Calls the service, which must be ready.
    #[inline(always)]
    pub(crate) fn call_ready<Req>(&mut self, request: Req) -> S::Future
    where
        S: Service<Req>,
    {
        self.readiness = Readiness::NotPolled;
        self.service.call(request)
    }

    /// Returns a clone of the service, which has no reserved capacity.
    #[inline(always)]
    pub(crate) fn clone_service(&self) -> S {
        self.service.clone()
    }

    /// Returns the service with its reserved capacity, and replaces it with a clone.
    pub(crate) fn take(&mut self) -> S {
        let clone = self.clone();
        std::mem::replace(self, clone).service
    }
}

/// Polls `service` again after it returned `Pending`, and lets a retry layer inside it take over
/// the wait. The first poll must not set the flag, or a `load_shed` above that retry layer would
/// never shed.
fn poll_ready_deferred<S, Req>(service: &mut S, cx: &mut Context<'_>) -> Poll<Result<(), Error>>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
{
    let _scope = retry_signal::defer_readiness();
    service.poll_ready(cx).map_err(Error::from_inner)
}

impl<S: Clone> Clone for ReadyService<S> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self::new(self.service.clone())
    }
}

pin_project! {
    /// The future of one call to an inner service, or of its rejection.
    #[project = CallFutureProjection]
    pub(crate) enum CallFuture<S, Req> where S: Service<Req> {
        Waiting { service: S, request: Option<Req> },
        Called { #[pin] future: S::Future },
        Failed { error: Option<Error> },
    }
}

impl<S: Service<Req>, Req> CallFuture<S, Req> {
    /// Returns a future that waits until `service` is ready and then calls it.
    pub(crate) fn when_ready(service: S, request: Req) -> Self {
        Self::Waiting { service, request: Some(request) }
    }

    #[inline(always)]
    pub(crate) fn failed(error: Error) -> Self {
        Self::Failed { error: Some(error) }
    }

    #[inline(always)]
    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting { .. })
    }

    /// Returns the request if the call is still waiting for readiness.
    pub(crate) fn request_mut(self: Pin<&mut Self>) -> Option<&mut Req> {
        match self.project() {
            CallFutureProjection::Waiting { request, .. } => request.as_mut(),
            _ => None,
        }
    }

    /// Replaces the service if the call is still waiting for readiness.
    pub(crate) fn replace_service(self: Pin<&mut Self>, replacement: S) {
        if let CallFutureProjection::Waiting { service, .. } = self.project() {
            *service = replacement;
        }
    }

    /// Takes the error of a rejected call. Panics in any other state.
    #[inline(always)]
    pub(crate) fn take_rejection(self: Pin<&mut Self>) -> Error {
        let CallFutureProjection::Failed { error } = self.project() else {
            unreachable!("`take_rejection` requires `CallFuture::Failed`")
        };
        error.take().expect(POLLED_AFTER_COMPLETION)
    }

    /// Returns a completed future, which holds no resources and must not be polled.
    pub(crate) fn completed() -> Self {
        Self::Failed { error: None }
    }
}

impl<S: Service<Req, Error: Into<BoxError> + 'static>, Req> CallFuture<S, Req> {
    /// Waits for readiness, calls the service, and enters `Called`.
    #[cold]
    fn poll_call(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if let CallFutureProjection::Waiting { service, request } = self.as_mut().project() {
            let _scope = retry_signal::enter_dispatch();
            if service.poll_ready(cx).map_err(Error::from_inner)?.is_pending() {
                ready!(poll_ready_deferred(service, cx))?;
            }
            let future = service.call(request.take().expect(POLLED_AFTER_COMPLETION));
            self.set(Self::Called { future });
        }
        Poll::Ready(Ok(()))
    }
}

impl<S, Req> Future for CallFuture<S, Req>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
{
    type Output = Result<S::Response, Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project() {
                CallFutureProjection::Called { future } => {
                    return future.poll(cx).map_err(Error::from_inner);
                }
                CallFutureProjection::Failed { error } => {
                    return Poll::Ready(Err(error.take().expect(POLLED_AFTER_COMPLETION)));
                }
                CallFutureProjection::Waiting { .. } => ready!(self.as_mut().poll_call(cx))?,
            }
        }
    }
}

pub(crate) const POLLED_AFTER_COMPLETION: &str = "future polled after completion";

/// Implements `Debug` with only the type's name, for a type that holds closures or futures.
macro_rules! opaque_debug {
    ($name:ident $(<$($param:ident),+>)? $(where $($bounds:tt)+)?) => {
        impl $(<$($param),+>)? std::fmt::Debug for $name $(<$($param),+>)? $(where $($bounds)+)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use opaque_debug;
