//! A call that waits at an open breaker for a recovery.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::runtime::Handle;

use super::group::HasGroup;
use super::guard::CallGuard;
use super::layer_state::LayerState;
use super::machine::Applicant;
use super::route::AsRoute;
use super::scope::Scope;
use crate::error::Error;
use crate::service::dispatch::POLLED_AFTER_COMPLETION;
use crate::service::wait_signal;
use crate::sync::unwind;
use crate::time::{Timer, Timestamp, blocking};

/// The longest time between two requests for admission, if few calls are waiting.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The increase of that time for each waiting call, which bounds the total cost of polling.
const POLL_INTERVAL_PER_WAITER: Duration = Duration::from_micros(20);

/// Asks for admission until the call is admitted or its wait ends.
///
/// A waiter polls on a timer. A notification would wake all waiters of a group for each probe of
/// any key.
pub(super) struct Waiter<Req, R: ?Sized, B: HasGroup> {
    /// The guard of the call, which has no token yet. `None` once the call is admitted.
    guard: Option<CallGuard<LayerState<R, B>>>,
    /// The last rejection, which the call returns if it is not admitted.
    rejection: Option<Error>,
    started_at: Timestamp,
    deadline: Timestamp,
    timer: Timer,
    /// `Scope::record_wait`, as a pointer because the future's type does not require `Scope`.
    record_wait: fn(&B, &mut Req, Duration),
}

impl<Req, R: ?Sized, B: Scope<Req>> Waiter<Req, R, B> {
    /// Starts a wait of at most `max_wait`, for which `try_begin_wait` has counted the call.
    /// Returns `rejection` if there is no runtime with a timer.
    #[cold]
    pub(super) fn start(
        guard: CallGuard<LayerState<R, B>>,
        request: &Req,
        max_wait: Duration,
        rejection: Error,
    ) -> Result<Box<Self>, Error> {
        let started_at = Timestamp::now();
        let deadline = started_at + max_wait.min(guard.owner.scope.get_timeout(request));
        let mut waiter = Box::new(Self {
            guard: Some(guard),
            rejection: None,
            started_at,
            deadline,
            timer: Timer::default(),
            record_wait: B::record_wait,
        });
        // Tokio reports a disabled timer only by a panic.
        let poll_timer =
            || waiter.timer.poll_until(deadline, &mut Context::from_waker(Waker::noop()));
        let has_timer = Handle::try_current().is_ok() || blocking::is_active();
        if !has_timer || unwind::catch(poll_timer).is_err() {
            return Err(rejection);
        }
        waiter.rejection = Some(rejection);
        Ok(waiter)
    }
}

impl<Req, R: ?Sized, B: HasGroup> Waiter<Req, R, B> {
    /// Returns the guard of the admitted call, or the last rejection.
    pub(super) fn poll_admission(
        &mut self,
        request: &mut Req,
        cx: &mut Context<'_>,
    ) -> Poll<Result<CallGuard<LayerState<R, B>>, Error>> {
        let guard = self.guard.as_mut().expect(POLLED_AFTER_COMPLETION);
        let group = guard.owner.group();
        let now = Timestamp::now();
        if now >= self.deadline || wait_signal::has_fallback() {
            return Poll::Ready(Err(self.rejection.take().expect(POLLED_AFTER_COMPLETION)));
        }
        let rejection =
            match group.admit_call(&guard.key, || Applicant::Waiter(guard.route.as_route())) {
                Ok(token) => {
                    group.end_wait(&guard.key, true);
                    guard.token = Some(token);
                    (self.record_wait)(&guard.owner.scope, request, now - self.started_at);
                    return Poll::Ready(Ok(self.guard.take().expect(POLLED_AFTER_COMPLETION)));
                }
                Err(rejection) => rejection,
            };
        // There is no `retry_after` if the breaker has been forced open.
        let Some(retry_after) = rejection.retry_after() else { return Poll::Ready(Err(rejection)) };
        self.rejection = Some(rejection);
        let crowding_delay = POLL_INTERVAL_PER_WAITER * group.get_waiter_count() as u32;
        let next_poll_at = now + retry_after.min(POLL_INTERVAL) + crowding_delay;
        if self.timer.poll_until(next_poll_at.min(self.deadline), cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        wait_signal::announce_wait();
        Poll::Pending
    }
}

impl<Req, R: ?Sized, B: HasGroup> Drop for Waiter<Req, R, B> {
    fn drop(&mut self) {
        if let Some(guard) = &self.guard {
            guard.owner.group().end_wait(&guard.key, false);
        }
    }
}
