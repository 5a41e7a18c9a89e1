//! A mock service that executes a sequence of steps.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tower_service::Service;

use super::step::{Action, Fault, Step};
use crate::error::BoxError;
use crate::error::class::Class;
use crate::service::dispatch::{POLLED_AFTER_COMPLETION, opaque_debug};
use crate::time::{Timer, Timestamp};

/// A mock service that accepts any request type, consumes one [`Step`] per call, and repeats the
/// last step indefinitely.
///
/// Clones share the steps and the call history. Memory use grows by 16 bytes for each call and for
/// each task that waited for readiness.
///
/// A script enforces the Tower contract: a clone is initially not ready, and `call` panics unless
/// `poll_ready` has returned `Ready` on the same instance.
///
/// ```
/// use tower::ServiceExt;
/// use tower_ballast::testing::{Script, Step};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let script = Script::new([Step::fail(), Step::ok("pong")]);
///
/// assert!(script.clone().oneshot("ping").await.is_err());
/// assert_eq!(script.clone().oneshot("ping").await.unwrap(), "pong");
/// assert_eq!(script.calls(), 2);
/// # Ok(()) }
/// ```
#[doc(alias = "mock")]
pub struct Script<T> {
    state: Arc<Mutex<State<T>>>,
    is_ready: bool,
    timer: Timer,
}

struct State<T> {
    steps: VecDeque<Step<T>>,
    /// The time of the first `poll_ready` for the next step.
    first_polled_at: Option<Timestamp>,
    /// The wakers of the tasks that are waiting for the next step to become ready.
    wakers: Vec<Waker>,
    created_at: Timestamp,
    call_times: Vec<Duration>,
    in_flight: usize,
}

impl<T: Clone> Script<T> {
    /// Creates a script from `steps`. Call times are measured from this moment.
    ///
    /// # Panics
    ///
    /// Panics if `steps` is empty.
    pub fn new(steps: impl IntoIterator<Item = Step<T>>) -> Self {
        let state = State {
            steps: VecDeque::new(),
            first_polled_at: None,
            wakers: Vec::new(),
            created_at: Timestamp::now(),
            call_times: Vec::new(),
            in_flight: 0,
        };
        let script =
            Self { state: Arc::new(Mutex::new(state)), is_ready: false, timer: Timer::default() };
        script.set(steps);
        script
    }

    /// Replaces the remaining steps, and wakes the tasks that are waiting for readiness.
    ///
    /// # Panics
    ///
    /// Panics if `steps` is empty.
    pub fn set(&self, steps: impl IntoIterator<Item = Step<T>>) {
        let steps: VecDeque<_> = steps.into_iter().collect();
        assert!(!steps.is_empty(), "a script needs at least one step");
        let mut state = self.state.lock();
        state.steps = steps;
        state.first_polled_at = None;
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Returns the number of calls.
    pub fn calls(&self) -> usize {
        self.state.lock().call_times.len()
    }

    /// Returns the start time of each call, relative to the creation of the script.
    pub fn call_times(&self) -> Vec<Duration> {
        self.state.lock().call_times.clone()
    }

    /// Returns the number of response futures that have neither completed nor been dropped.
    pub fn in_flight(&self) -> usize {
        self.state.lock().in_flight
    }
}

impl<T: Clone> State<T> {
    /// Returns the next step, and removes it unless it is the last.
    fn take_next_step(&mut self) -> Step<T> {
        self.first_polled_at = None;
        let step = self.steps[0].clone();
        if self.steps.len() > 1 {
            self.steps.pop_front();
        }
        step
    }

    fn create_readiness_error(&self) -> BoxError {
        Fault { call: self.call_times.len() + 1, verdict: Class::Permanent.into() }.into()
    }
}

impl<T: Clone, Req> Service<Req> for Script<T> {
    type Response = T;
    type Error = BoxError;
    type Future = ScriptFuture<T>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if !self.is_ready {
            let mut state = self.state.lock();
            let now = Timestamp::now();
            let ready_at =
                *state.first_polled_at.get_or_insert(now) + state.steps[0].readiness_delay;
            if now < ready_at && self.timer.poll_until(ready_at, cx).is_pending() {
                if !state.wakers.iter().any(|waker| waker.will_wake(cx.waker())) {
                    state.wakers.push(cx.waker().clone());
                }
                return Poll::Pending;
            }
            if let Action::Die = state.steps[0].action {
                drop(state.take_next_step());
                return Poll::Ready(Err(state.create_readiness_error()));
            }
            self.is_ready = true;
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Req) -> ScriptFuture<T> {
        assert!(
            std::mem::take(&mut self.is_ready),
            "Tower contract broken: `call` without `poll_ready`"
        );
        let mut state = self.state.lock();
        let now = Timestamp::now();
        let Step { delay, action, .. } = state.take_next_step();
        let since_start = now - state.created_at;
        state.call_times.push(since_start);
        state.in_flight += 1;
        ScriptFuture {
            state: self.state.clone(),
            call: state.call_times.len(),
            completes_at: if let Action::Hang = action { Timestamp::MAX } else { now + delay },
            action: Some(action),
            timer: Timer::default(),
        }
    }
}

impl<T> Clone for Script<T> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), is_ready: false, timer: Timer::default() }
    }
}

/// The response future of a [`Script`].
pub struct ScriptFuture<T> {
    state: Arc<Mutex<State<T>>>,
    call: usize,
    completes_at: Timestamp,
    action: Option<Action<T>>,
    timer: Timer,
}

impl<T> ScriptFuture<T> {
    /// Takes the action, and decrements `in_flight` if the action had not been taken yet.
    fn take_action(&mut self) -> Option<Action<T>> {
        self.action.take().inspect(|_| self.state.lock().in_flight -= 1)
    }
}

impl<T> Unpin for ScriptFuture<T> {}

impl<T> Future for ScriptFuture<T> {
    type Output = Result<T, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if Timestamp::now() < this.completes_at {
            ready!(this.timer.poll_until(this.completes_at, cx));
        }
        Poll::Ready(match this.take_action().expect(POLLED_AFTER_COMPLETION) {
            Action::Respond(response) => Ok(response),
            Action::Fail(create_error) => Err(create_error(this.call)),
            Action::Panic(message) => panic!("{message}"),
            // `Die` gets here if the instance became ready before that step was next.
            // `Hang` never gets here, because its timer does not fire.
            Action::Die | Action::Hang => {
                Err(Fault { call: this.call, verdict: Class::Permanent.into() }.into())
            }
        })
    }
}

impl<T> Drop for ScriptFuture<T> {
    fn drop(&mut self) {
        self.take_action();
    }
}

opaque_debug!(Script<T>);
opaque_debug!(ScriptFuture<T>);
