//! The error of a call through a pipeline.

use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use super::hooks::ErrorCast;
use super::nested::report_state;
use crate::error::class::Class;
use crate::error::redact::Redacted;
use crate::error::{Error, ErrorKind};

/// The reason that a [`Pipeline`](super::Pipeline) call failed, with the closure's last error.
///
/// It is a standard error for any `E` that implements `Display`, including `anyhow::Error`. `E` is
/// its [`source`](StdError::source) if it is an `anyhow::Error`, a `BoxError` or an `io::Error`, or if
/// the pipeline has a [`classify_error`](super::Pipeline::classify_error) hook for it.
///
/// ```
/// use tower_ballast::{ErrorKind, Pipeline};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let pipeline = Pipeline::new("prices");
/// let error = pipeline.run(|| async { Err::<(), _>("connection reset") }).await.unwrap_err();
///
/// assert_eq!((error.kind(), error.attempts()), (ErrorKind::Exhausted, 3));
/// assert_eq!(error.into_inner(), Some("connection reset"));
/// # Ok(()) }
/// ```
pub struct CallError<E> {
    error: Box<Error>,
    inner: Option<E>,
    cast: Option<ErrorCast>,
}

impl<E> CallError<E> {
    pub(super) fn new(error: Error, inner: Option<E>, cast: Option<ErrorCast>) -> Self {
        Self { error: Box::new(error), inner, cast }
    }

    /// Returns the reason that the call failed.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// Returns the class of the failure.
    pub fn class(&self) -> Class {
        self.error.class()
    }

    /// Returns the number of attempts, which is 0 for a rejection.
    pub fn attempts(&self) -> u32 {
        self.error.attempts()
    }

    /// Returns the time to wait before calling again, if it is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.error.retry_after()
    }

    /// Returns whether the deadline or the attempt timeout ended the call.
    pub fn is_timeout(&self) -> bool {
        self.error.is_timeout()
    }

    /// Returns the last error of the closure, or `None` if no attempt has returned one.
    pub fn inner(&self) -> Option<&E> {
        self.inner.as_ref()
    }

    /// Consumes this error and returns the last error of the closure.
    pub fn into_inner(self) -> Option<E> {
        self.inner
    }
}

impl<E: fmt::Display> fmt::Display for CallError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.inner {
            Some(inner) => self.error.format_with_source(Some(Redacted(inner)), f),
            None => fmt::Display::fmt(&self.error, f),
        }
    }
}

impl<E: fmt::Debug> fmt::Debug for CallError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        report_state(&self.error);
        f.debug_struct("CallError")
            .field("kind", &self.kind())
            .field("class", &self.class())
            .field("attempts", &self.attempts())
            .field("retry_after", &self.retry_after())
            .field("inner", &self.inner.as_ref().map(Redacted))
            .finish()
    }
}

impl<E: fmt::Debug + fmt::Display + 'static> StdError for CallError<E> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        report_state(&self.error);
        self.cast?(self.inner.as_ref()?)
    }
}
