//! The steps of a script, and the error that they return.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::BoxError;
use crate::error::class::{Class, Verdict};

/// The error of a scripted or injected failure.
///
/// By default, the layers classify a `Fault` as `Transient`, like any other error. For another
/// class, create the step with [`Step::fail_as`] and set `.classify_error(Fault::verdict)` on the
/// layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub(super) call: usize,
    pub(super) verdict: Verdict,
}

impl Fault {
    /// Returns the number of the call that failed, counting from 1.
    pub fn call(&self) -> usize {
        self.call
    }

    /// Returns the verdict that the step specified.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fault in call {}", self.call)
    }
}

impl std::error::Error for Fault {}

/// The behavior of a [`Script`](super::Script) for one call.
#[derive(Clone, Debug)]
#[must_use]
pub struct Step<T> {
    pub(super) readiness_delay: Duration,
    pub(super) delay: Duration,
    pub(super) action: Action<T>,
}

#[derive(Clone)]
pub(super) enum Action<T> {
    Respond(T),
    /// Fails with the error that the function creates from the call number.
    Fail(Arc<dyn Fn(usize) -> BoxError + Send + Sync>),
    Panic(String),
    Hang,
    Die,
}

impl<T> Step<T> {
    fn new(action: Action<T>) -> Self {
        Self { readiness_delay: Duration::ZERO, delay: Duration::ZERO, action }
    }

    /// Creates a step that returns `response`.
    pub fn ok(response: T) -> Self {
        Self::new(Action::Respond(response))
    }

    /// Creates a step that fails with a [`Fault`].
    pub fn fail() -> Self {
        Self::fail_as(Class::Transient)
    }

    /// Creates a step that fails with a [`Fault`] that contains `verdict`.
    pub fn fail_as(verdict: impl Into<Verdict>) -> Self {
        let verdict = verdict.into();
        Self::new(Action::Fail(Arc::new(move |call| Fault { call, verdict }.into())))
    }

    /// Creates a step that fails with the error that `create_error` returns.
    pub fn fail_with<E: Into<BoxError>>(
        create_error: impl Fn() -> E + Send + Sync + 'static,
    ) -> Self {
        Self::new(Action::Fail(Arc::new(move |_| create_error().into())))
    }

    /// Creates a step whose response future panics with `message`.
    pub fn panic(message: impl Into<String>) -> Self {
        Self::new(Action::Panic(message.into()))
    }

    /// Creates a step whose response future never completes.
    pub fn hang() -> Self {
        Self::new(Action::Hang)
    }

    /// Creates a step that makes `poll_ready` fail with a [`Fault`]. The failure consumes the step
    /// without a call.
    pub fn die() -> Self {
        Self::new(Action::Die)
    }

    /// Delays the completion of the response future by `delay`.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Keeps `poll_ready` pending for `duration`, measured from the first poll for this step. With
    /// [`Duration::MAX`], the service never becomes ready.
    pub fn unready_for(self, duration: Duration) -> Self {
        Self { readiness_delay: duration, ..self }
    }
}

impl<T: fmt::Debug> fmt::Debug for Action<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Respond(response) => response.fmt(f),
            Self::Fail(_) => f.write_str("Fail"),
            Self::Panic(_) => f.write_str("Panic"),
            Self::Hang => f.write_str("Hang"),
            Self::Die => f.write_str("Die"),
        }
    }
}
