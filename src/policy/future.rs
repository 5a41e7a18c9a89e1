//! The response future of the failure policy: it runs a due restart, polls the call, and records
//! the outcome.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::rebuild::ServiceReceiver;
use super::restart::run_restart;
use super::shared::Shared;
use crate::classify::{AnyResponse, AsResponse};
use crate::error::class::Class;
use crate::error::{BoxError, Error, ErrorKind};
use crate::service::dispatch::{CallFuture, opaque_debug};
use crate::service::retry_signal;
use crate::sync::sharded_arc::ShardedArc;
use crate::sync::unwind;
use crate::time::PackedDuration;

pin_project! {
    /// The response future of a [`PolicyService`](super::PolicyService).
    pub struct PolicyFuture<S, Req, R: ?Sized = AnyResponse> where S: Service<Req> {
        #[pin]
        call_future: CallFuture<S, Req>,
        // `None` if the call was rejected.
        shared: Option<ShardedArc<Shared<R>>>,
        // The handler's epoch when the call was admitted.
        epoch: u64,
        restart: Option<Box<PendingRestart<S>>>,
    }
}

/// The restart that must complete before the call is made.
struct PendingRestart<S> {
    future: Pin<Box<dyn Future<Output = Result<u64, Error>> + Send>>,
    service_receiver: Option<ServiceReceiver<S>>,
}

impl<S: Service<Req>, Req, R: ?Sized> PolicyFuture<S, Req, R> {
    #[inline]
    pub(super) fn admitted(
        call_future: CallFuture<S, Req>,
        shared: ShardedArc<Shared<R>>,
        epoch: u64,
    ) -> Self {
        Self { call_future, shared: Some(shared), epoch, restart: None }
    }

    pub(super) fn rejected(call_future: CallFuture<S, Req>) -> Self {
        Self { call_future, shared: None, epoch: 0, restart: None }
    }

    pub(super) fn restarting(
        call_future: CallFuture<S, Req>,
        shared: ShardedArc<Shared<R>>,
        service_receiver: Option<ServiceReceiver<S>>,
    ) -> Self {
        let future = Box::pin(run_restart(shared.handler.clone()));
        Self {
            restart: Some(Box::new(PendingRestart { future, service_receiver })),
            ..Self::admitted(call_future, shared, 0)
        }
    }
}

impl<S, Req, R> Future for PolicyFuture<S, Req, R>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    R: AsResponse<S::Response> + ?Sized,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Some(shared) = this.shared else { return this.call_future.poll(cx) };
        let handler = &shared.handler;
        if let Some(restart) = this.restart {
            *this.epoch = ready!(restart.future.as_mut().poll(cx))?;
            if let Some(service) =
                restart.service_receiver.as_mut().and_then(ServiceReceiver::take_update)
            {
                this.call_future.as_mut().replace_service(service);
            }
            *this.restart = None;
        }

        // After the policy suspends the service, a call from an earlier epoch must not start a new
        // attempt.
        let is_outdated = handler.running_epoch() != Some(*this.epoch);
        if is_outdated && this.call_future.is_waiting() {
            this.call_future.set(CallFuture::completed());
            return Poll::Ready(Err(handler.create_current_rejection()));
        }
        let signal_guard = is_outdated.then(|| retry_signal::set_halted(true));
        let classify_owned_error = unwind::catch(|| {
            let mut outcome = ready!(this.call_future.as_mut().poll(cx));
            this.call_future.set(CallFuture::completed());
            Poll::Ready((shared.classifier.classify_result(&mut outcome).class, outcome))
        });
        drop(signal_guard);
        let (class, outcome) = match classify_owned_error {
            Ok(classify_owned_error) => ready!(classify_owned_error),
            Err(panic) => {
                drop(unwind::catch(|| this.call_future.set(CallFuture::completed())));
                (Class::Permanent, Err(Error::panicked(handler.label(), &panic)))
            }
        };

        if class.is_healthy() {
            handler.record_success(*this.epoch);
            return Poll::Ready(outcome);
        }
        if class.is_failure() {
            handler.record_failure(*this.epoch, outcome.as_ref().err());
        }
        // After a stop, return every failure as `Stopped`, which outer layers neither retry nor
        // mask.
        if handler.has_stopped() {
            let stopped =
                Error::rejected(ErrorKind::Stopped, handler.label().clone(), PackedDuration::NONE);
            return Poll::Ready(Err(stopped.caused_by(outcome.err())));
        }
        Poll::Ready(outcome)
    }
}

opaque_debug!(PolicyFuture<S, Req, R> where S: Service<Req>, R: ?Sized);
