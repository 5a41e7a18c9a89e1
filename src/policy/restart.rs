//! Reinitializes a service without spawning a task.
//!
//! The first call after the backoff delay polls the initialization. If that call is cancelled, the
//! initialization is paused and the next call resumes it. Callers with short timeouts can therefore
//! neither abort nor repeat it.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use super::handler::{FailureHandler, InitFuture, InitHook, State};
use super::machine::Phase;
use crate::error::{BoxError, Error};
use crate::sync::unwind;
use crate::time::{Timer, Timestamp};

/// Completes the restart that is due, and returns the epoch in which calls resume.
pub(super) async fn run_restart(handler: FailureHandler) -> Result<u64, Error> {
    let now = Timestamp::now();
    let claimed = handler.update_state(|state| {
        if !state.is_call_allowed(now) {
            return Err(handler.create_rejection(&state.machine, now));
        }
        let (init, deadline) = match state.machine.phase {
            Phase::AwaitingRestart { init_timeout, .. } => {
                let deadline = now + init_timeout;
                state.machine.begin_init(deadline, now);
                (Some(Box::pin(run_init_hooks(state.init_hooks.clone())) as InitFuture), deadline)
            }
            // `init_timeout` elapses only while a call owns the initialization.
            Phase::Initializing { ref mut deadline } => match state.paused_init.take() {
                Some((init, remaining_timeout)) => {
                    *deadline = now + remaining_timeout;
                    (Some(init), *deadline)
                }
                None => (None, *deadline),
            },
            // Another call completed the restart after this call was admitted.
            _ => return Ok((state.machine.epoch, None)),
        };
        Ok((state.machine.epoch, Some((init, deadline))))
    });
    let (epoch, initialization) = claimed?;
    let Some((init, deadline)) = initialization else { return Ok(epoch) };

    let mut guard = InitGuard { handler: &handler, init, epoch, deadline };
    let mut timer = Timer::default();
    let result = poll_fn(|cx| {
        // Another call may have recorded a timeout. The initialization must not continue after the
        // safe-state hooks have run.
        handler.update_state(|state| check_epoch(&handler, state, epoch))?;
        let result = match guard.poll(cx) {
            Poll::Ready(result) => result,
            Poll::Pending => {
                if Timestamp::now() < deadline {
                    ready!(timer.poll_until(deadline, cx));
                }
                Err(Error::from_inner("the restart timed out"))
            }
        };
        Poll::Ready(Ok::<_, Error>(result))
    })
    .await;
    drop(unwind::catch(|| drop(guard.init.take())));

    if let Err(mut error) = result? {
        error.set_attempts(0);
        let rejection = handler.record_failure(epoch, Some(&error));
        return Err(rejection.caused_by(Some(error)));
    }
    let (resumed, epoch) = handler.update_state(|state| {
        check_epoch(&handler, state, epoch).map(|()| (state.machine.resume(), state.machine.epoch))
    })?;
    handler.0.events.emit(resumed, None);
    Ok(epoch)
}

/// Returns the handler's rejection error if the phase has changed since `epoch`.
fn check_epoch(handler: &FailureHandler, state: &State, epoch: u64) -> Result<(), Error> {
    if state.machine.epoch == epoch {
        Ok(())
    } else {
        Err(handler.create_rejection(&state.machine, Timestamp::now()))
    }
}

async fn run_init_hooks(hooks: Vec<InitHook>) -> Result<(), BoxError> {
    for hook in hooks {
        hook().await?;
    }
    Ok(())
}

/// Owns the initialization while a call polls it, and pauses it if that call is dropped.
struct InitGuard<'a> {
    handler: &'a FailureHandler,
    /// `None` if another call owns the initialization and its deadline has passed.
    init: Option<InitFuture>,
    epoch: u64,
    deadline: Timestamp,
}

impl InitGuard<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let Some(init) = &mut self.init else { return Poll::Pending };
        match unwind::catch(|| init.as_mut().poll(cx)) {
            Ok(poll) => poll.map_err(Error::from_inner),
            Err(panic) => Poll::Ready(Err(Error::panicked(self.handler.label(), &panic))),
        }
    }
}

impl Drop for InitGuard<'_> {
    fn drop(&mut self) {
        if self.init.is_some() {
            let remaining_timeout = self.deadline - Timestamp::now();
            self.handler.update_state(|state| {
                if state.machine.epoch == self.epoch {
                    state.paused_init = self.init.take().map(|init| (init, remaining_timeout));
                }
            });
        }
    }
}
