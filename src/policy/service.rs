//! The failure policy service, which admits or rejects each call.

use std::task::{Context, Poll, ready};

use tower_service::Service;

use super::future::PolicyFuture;
use super::handler::Admission;
use super::rebuild::ServiceReceiver;
use super::shared::Shared;
use crate::classify::{AnyResponse, AsResponse};
use crate::error::{BoxError, Error, ErrorKind};
use crate::service::dispatch::{CallFuture, ReadyService, opaque_debug};
use crate::service::watch::Watch;
use crate::sync::sharded_arc::ShardedArc;
use crate::sync::unwind;

/// A service inside a [`FailurePolicyLayer`](super::FailurePolicyLayer).
///
/// While the policy rejects calls, the service is always ready, and the response future returns the
/// rejection. A readiness error of the inner service counts as a failure. Under a restart policy,
/// which can recover the service, the next call returns that error instead of `poll_ready`. Under
/// any policy, the same applies to a stop and to a panic.
pub struct PolicyService<S, R: ?Sized = AnyResponse> {
    inner: ReadyService<S>,
    shared: ShardedArc<Shared<R>>,
    service_receiver: Option<ServiceReceiver<S>>,
    /// A failure in `poll_ready` that has been recorded, and that the next call returns.
    readiness_error: Option<Box<Error>>,
    watch: Watch,
}

impl<S, R: ?Sized> PolicyService<S, R> {
    pub(super) fn new(
        inner: S,
        shared: ShardedArc<Shared<R>>,
        service_receiver: Option<ServiceReceiver<S>>,
    ) -> Self {
        Self {
            inner: ReadyService::new(inner),
            shared,
            service_receiver,
            readiness_error: None,
            watch: Watch::default(),
        }
    }

    /// Returns a reference to the inner service.
    ///
    /// With [`rebuild_with`](super::FailurePolicyLayer::rebuild_with), the first `poll_ready` or
    /// `call` after a restart replaces the inner service.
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

impl<S: Clone, R: ?Sized> PolicyService<S, R> {
    /// Switches to the latest rebuilt service, if there is a new one.
    #[inline]
    fn apply_rebuild(&mut self) {
        if let Some(service) = self.service_receiver.as_mut().and_then(ServiceReceiver::take_update)
        {
            self.inner = ReadyService::new(service);
        }
    }

    /// Records `error` as a failure. Returns `Ok` if the next call must report it instead of
    /// `poll_ready`.
    #[cold]
    fn handle_readiness_error(&mut self, epoch: u64, error: Error) -> Result<(), Error> {
        let handler = &self.shared.handler;
        let is_recoverable = error.kind() == ErrorKind::Panicked || handler.has_restart_policy();
        let rejection = handler.record_failure(epoch, Some(&error));
        let error = match rejection.kind() {
            // `Buffer` would wrap a `Stopped` from `poll_ready`, and a last-good layer would then
            // mask it.
            ErrorKind::Stopped => rejection.caused_by(Some(error)),
            _ if is_recoverable => error,
            _ => return Err(error),
        };
        self.inner.release();
        self.readiness_error = Some(Box::new(error));
        Ok(())
    }
}

impl<S, Req, R> Service<Req> for PolicyService<S, R>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    R: AsResponse<S::Response> + ?Sized,
{
    type Response = S::Response;
    type Error = Error;
    type Future = PolicyFuture<S, Req, R>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let readiness = loop {
            let (Some(epoch), None) = (self.shared.handler.running_epoch(), &self.readiness_error)
            else {
                self.inner.release();
                break Ok(());
            };
            self.apply_rebuild();
            let error = match unwind::catch(|| self.inner.poll_ready(cx)) {
                Ok(Poll::Ready(Ok(()))) => break Ok(()),
                Ok(Poll::Ready(Err(error))) => error,
                Err(panic) => Error::panicked(self.shared.handler.label(), &panic),
                Ok(Poll::Pending) => {
                    ready!(self.watch.poll(&self.shared.handler.0.suspended, cx));
                    continue;
                }
            };
            break self.handle_readiness_error(epoch, error);
        };
        self.watch.stop();
        Poll::Ready(readiness)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let admission = match self.readiness_error.take() {
            Some(error) => Admission::Rejected(*error),
            None => self.shared.handler.admit(),
        };
        match admission {
            Admission::Call { epoch } => {
                self.apply_rebuild();
                let call_future =
                    unwind::catch(|| self.inner.call(request)).unwrap_or_else(|panic| {
                        CallFuture::failed(Error::panicked(self.shared.handler.label(), &panic))
                    });
                PolicyFuture::admitted(call_future, self.shared.clone_for_call(), epoch)
            }
            Admission::Restart => {
                self.inner.release();
                let call_future = CallFuture::when_ready(self.inner.take(), request);
                PolicyFuture::restarting(
                    call_future,
                    self.shared.clone(),
                    self.service_receiver.clone(),
                )
            }
            Admission::Rejected(error) => PolicyFuture::rejected(self.inner.reject(error)),
        }
    }
}

impl<S: Clone, R: ?Sized> Clone for PolicyService<S, R> {
    #[inline]
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            shared: self.shared.clone(),
            service_receiver: self.service_receiver.clone(),
            readiness_error: None,
            watch: Watch::default(),
        }
    }
}

opaque_debug!(PolicyService<S, R> where R: ?Sized);
