//! The outcome classes that all layers share.

use std::time::Duration;

use crate::time::PackedDuration;

/// The class of a call's outcome, which determines how each layer handles it. A
/// [`Classifier`](crate::Classifier) assigns the class.
///
/// | Class | Example | Retry | Breaker, policy | Last-good |
/// |---|---|---|---|---|
/// | `Success` | 200 | no | success | stores the response |
/// | `Transient` | timeout, 503 | yes | failure | falls back |
/// | `Throttled` | 429 | yes | not counted | falls back |
/// | `Permanent` | bad certificate, panic | no | failure | falls back |
/// | `Declined` | 403, 404 | no | success | returns the result, invalidates the key |
/// | `Ignored` | an inner breaker's rejection | no | not counted | falls back |
///
/// ```
/// use tower_ballast::{Class, Pipeline};
///
/// let pipeline = Pipeline::new("users").classify(|status: &u16| match status {
///     404 => Class::Declined,
///     429 => Class::Throttled,
///     _ => Class::Transient,
/// });
///
/// let error = pipeline.run_blocking(|| Err::<(), u16>(404)).unwrap_err();
/// assert_eq!((error.class(), error.attempts()), (Class::Declined, 1));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// The call succeeded. This is the default class of a response.
    Success,
    /// The dependency failed, and a retry may succeed. This is the default class of an error.
    Transient,
    /// The dependency is healthy, but is rate limiting its callers.
    Throttled,
    /// The dependency failed, and a retry would fail in the same way.
    Permanent,
    /// The dependency is healthy and rejected this specific request.
    Declined,
    /// The call failed for a reason unrelated to the dependency's health, such as a local
    /// rejection.
    Ignored,
}

impl Class {
    /// Returns a verdict with the retry `delay` that the server requested. The delay replaces the
    /// backoff before the next attempt.
    pub const fn after(self, delay: Duration) -> Verdict {
        Verdict { class: self, delay: PackedDuration::of(Some(delay)) }
    }

    /// Returns whether another attempt may succeed.
    #[inline]
    pub(crate) fn is_retryable(self) -> bool {
        matches!(self, Self::Transient | Self::Throttled)
    }

    /// Returns whether the dependency processed the request normally, even if it declined it.
    #[inline]
    pub(crate) fn is_healthy(self) -> bool {
        matches!(self, Self::Success | Self::Declined)
    }

    /// Returns whether breakers and failure policies count the outcome as a failure.
    #[inline]
    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::Transient | Self::Permanent)
    }
}

/// A [`Class`] and, optionally, the retry delay that the server requested. Create a verdict with
/// [`Class::after`] or `class.into()`.
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::Class;
///
/// let verdict = Class::Throttled.after(Duration::from_secs(2));
/// assert_eq!(verdict.class(), Class::Throttled);
/// assert_eq!(verdict.delay(), Some(Duration::from_secs(2)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub(crate) class: Class,
    pub(crate) delay: PackedDuration,
}

impl Verdict {
    /// Returns the class.
    pub fn class(&self) -> Class {
        self.class
    }

    /// Returns the retry delay that the server requested, if any.
    pub fn delay(&self) -> Option<Duration> {
        self.delay.get()
    }
}

impl From<Class> for Verdict {
    #[inline]
    fn from(class: Class) -> Self {
        Self { class, delay: PackedDuration::NONE }
    }
}

/// The shortest caller timeout that counts as a failure of the dependency. A shorter timeout is
/// attributed to the caller.
pub(crate) const MIN_COUNTED_TIMEOUT: Duration = Duration::from_secs(1);
