//! The error type that every layer returns.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use tower::load_shed::error::Overloaded;

use crate::error::class::{Class, Verdict};
use crate::error::kind::ErrorKind;
use crate::error::label::Label;
use crate::error::redact::Redacted;
use crate::error::source_chain::{chain, is_timeout_error};
use crate::sync::unwind;
use crate::time::PackedDuration;

/// A boxed error of any type. This is the same type as `tower::BoxError`.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// The error of a failed call. Stacked layers propagate a single `Error`, and never nest it in
/// another `Error`.
///
/// The last error of the inner service is the [`source`](StdError::source), and
/// [`downcast_ref`](Self::downcast_ref) searches for it by type. `Display` and `Debug` show only
/// the scheme, host and port of a URL in that error.
///
/// A custom layer creates an `Error` with [`from_inner`](Self::from_inner) or
/// [`overloaded`](Self::overloaded).
///
/// ```
/// use std::io;
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_ballast::{ErrorKind, RetryBudget, RetryBudgetLayer};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let service = ServiceBuilder::new()
///     .layer(RetryBudgetLayer::new(RetryBudget::network()))
///     .service_fn(|()| async { Err::<(), _>(io::Error::other("connection reset")) });
///
/// let error = service.oneshot(()).await.unwrap_err();
/// assert_eq!((error.kind(), error.attempts()), (ErrorKind::Exhausted, 3));
/// assert!(error.downcast_ref::<io::Error>().is_some());
/// # Ok(()) }
/// ```
pub struct Error {
    kind: ErrorKind,
    class: Class,
    /// A bit set of `CLASSIFIED`, `NOT_PROCESSED` and `OUTCOME_UNKNOWN`. Separate fields would add
    /// a word to every `Result`.
    flags: u8,
    /// True if a retry layer has stopped retrying this call, so outer retry layers must not retry
    /// it.
    retries_exhausted: bool,
    /// True if a timeout of this crate ended the call.
    timed_out: bool,
    attempts: u32,
    retry_after: PackedDuration,
    /// The breaker, limiter, node or timeout that ended the call.
    label: Option<Label>,
    source: Option<BoxError>,
}

/// Set if a hook or a layer has assigned the class, so the hooks of outer layers are skipped.
const CLASSIFIED: u8 = 1;
/// Set if the server is known not to have processed any attempt of this write.
#[cfg(feature = "http")]
const NOT_PROCESSED: u8 = 2;
/// Set if the server may have processed an attempt of this write.
const OUTCOME_UNKNOWN: u8 = 4;

impl Error {
    /// Converts the error of an inner service.
    ///
    /// An `Error`, boxed or not, is returned unchanged. Any other `error` becomes the
    /// [`source`](StdError::source) of an error with the kind [`Inner`](ErrorKind::Inner), 1
    /// attempt and the class [`Transient`](Class::Transient), or [`Ignored`](Class::Ignored) for a
    /// rejection by `tower::load_shed`. The error hook of an outer layer can change that class.
    ///
    /// If the source chain of `error` contains an `Error`, the result inherits its class, attempt
    /// count and retry delay, and also its kind if that is `CircuitOpen` or `Stopped`.
    ///
    /// ```
    /// use std::io;
    /// use tower_ballast::{Class, Error, ErrorKind};
    ///
    /// let error = Error::from_inner(io::Error::other("connection reset"));
    /// assert_eq!((error.kind(), error.class()), (ErrorKind::Inner, Class::Transient));
    /// assert!(error.downcast_ref::<io::Error>().is_some());
    /// ```
    #[inline]
    pub fn from_inner<E: Into<BoxError> + 'static>(error: E) -> Self {
        // Check the type before boxing, so that propagating a rejection does not allocate.
        let mut slot = Some(error);
        match (&mut slot as &mut dyn Any).downcast_mut::<Option<Self>>().and_then(Option::take) {
            Some(error) => error,
            None => Self::from_boxed(into_box_error(
                slot.expect("`slot` is emptied only if `E` is `Error`"),
            )),
        }
    }

    /// Creates the error for a call that the local limit `name` rejected before any attempt.
    ///
    /// The error has the kind [`Overloaded`](ErrorKind::Overloaded), the class
    /// [`Ignored`](Class::Ignored), 0 attempts and no source. Outer layers therefore neither retry
    /// the call nor count it as a failure, and a last-good layer falls back. `retry_after` is the
    /// time until the limit expects to admit a call, if known. This function allocates a copy of
    /// `name`.
    ///
    /// Return the error from the response future: an error from `poll_ready` means that the service
    /// has failed permanently.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_ballast::{Class, Error, ErrorKind};
    ///
    /// let error = Error::overloaded("uploads", Some(Duration::from_secs(2)));
    /// assert_eq!((error.kind(), error.class()), (ErrorKind::Overloaded, Class::Ignored));
    /// assert_eq!(error.retry_after(), Some(Duration::from_secs(2)));
    /// assert_eq!(error.to_string(), "`uploads` is overloaded");
    /// ```
    pub fn overloaded(name: &str, retry_after: Option<Duration>) -> Self {
        Self::rejected(ErrorKind::Overloaded, Label::new(name), PackedDuration::of(retry_after))
    }

    /// Returns the reason that the call failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns the class of the failure, which determines how outer layers handle it.
    pub fn class(&self) -> Class {
        self.class
    }

    /// Returns the number of calls to the inner service, which is 0 for a rejection.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Returns the time to wait before calling again: the remainder of a cooldown or suspension, or
    /// the delay that the server or a limiter requested.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after.get()
    }

    /// Returns whether the call ended with a timeout: the deadline, the attempt timeout, the idle
    /// timeout of a body, or a timeout of the inner service.
    pub fn is_timeout(&self) -> bool {
        self.timed_out || self.causes().any(is_timeout_error)
    }

    /// Returns whether this is an HTTP write that the server may have applied although the call
    /// failed, for example because the response was lost. Read the resource before you send the
    /// write again.
    pub fn is_outcome_unknown(&self) -> bool {
        self.flags & OUTCOME_UNKNOWN != 0
    }

    /// Returns the first error of type `E` in the source chain.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    /// Consumes the error and returns the last error of the inner service, if any.
    pub fn into_source(self) -> Option<BoxError> {
        self.source
    }

    #[inline]
    fn new(kind: ErrorKind, class: Class, attempts: u32) -> Self {
        Self {
            kind,
            class,
            flags: CLASSIFIED,
            retries_exhausted: false,
            timed_out: false,
            attempts,
            retry_after: PackedDuration::NONE,
            label: None,
            source: None,
        }
    }

    fn from_boxed(boxed: BoxError) -> Self {
        let source = match boxed.downcast::<Self>() {
            Ok(error) => return *error,
            Err(source) => source,
        };
        let mut error = Self::new(ErrorKind::Inner, Class::Transient, 1);
        error.flags = 0;
        if chain(&*source).any(<dyn StdError>::is::<Overloaded>) {
            error.class = Class::Ignored;
        }
        if let Some(state) = crate::pipeline::find_nested_state(&*source) {
            error = state;
        }
        Self { source: Some(source), ..error }
    }

    /// Creates the error for an inner error of which only `text` is kept. `wrapped` is the `Error` in
    /// its source chain, if there is one.
    pub(crate) fn from_text(text: String, wrapped: Option<&Self>) -> Self {
        let error = wrapped
            .map_or_else(|| Self::new(ErrorKind::Inner, Class::Transient, 1), Self::copy_state);
        Self { source: Some(text.into()), ..error }
    }

    /// Returns the state that an error which wraps this one inherits. Without it, an outer retry
    /// layer would multiply the attempts, and `Stopped` and `CircuitOpen` would be hidden.
    pub(crate) fn copy_state(&self) -> Self {
        let is_kept = matches!(self.kind, ErrorKind::Stopped | ErrorKind::CircuitOpen);
        let kind = if is_kept { self.kind } else { ErrorKind::Inner };
        Self { kind, label: None, source: None, ..*self }
    }

    /// Creates the error for a call that the component `label` rejected before any attempt.
    #[inline]
    pub(crate) fn rejected(kind: ErrorKind, label: Label, retry_after: PackedDuration) -> Self {
        Self { label: Some(label), retry_after, ..Self::new(kind, Class::Ignored, 0) }
    }

    /// Creates the error for a call whose deadline expired.
    pub(crate) fn timeout(class: Class, attempts: u32) -> Self {
        Self { timed_out: true, ..Self::new(ErrorKind::DeadlineExceeded, class, attempts) }
    }

    /// Creates the error that replaces a response that was classified as a failure.
    pub(crate) fn from_failed_response(verdict: Verdict) -> Self {
        Self { retry_after: verdict.delay, ..Self::new(ErrorKind::Exhausted, verdict.class, 1) }
    }

    /// Creates the error for a panic in `node`. The panic message becomes the source.
    pub(crate) fn panicked(node: &Label, payload: &unwind::Payload) -> Self {
        let error = Self::new(ErrorKind::Panicked, Class::Permanent, 1);
        Self { label: Some(node.clone()), source: Some(unwind::message(payload).into()), ..error }
    }

    /// Creates the error for a request that could not be converted, so that no attempt was made.
    #[cfg(any(feature = "reqwest", feature = "grpc"))]
    pub(crate) fn from_invalid_request(source: impl Into<BoxError>) -> Self {
        Self { source: Some(source.into()), ..Self::new(ErrorKind::Inner, Class::Ignored, 0) }
    }

    /// Converts this error of the inner service into the expiry of the call's deadline, with
    /// `class`. Retry layers do not retry the result.
    #[cfg(feature = "reqwest")]
    pub(crate) fn into_deadline_exceeded(mut self, class: Class) -> Self {
        self.set_class(class.into());
        self.give_up(ErrorKind::DeadlineExceeded, true);
        self
    }

    /// Returns whether a timeout of this crate ended the call. Unlike
    /// [`is_timeout`](Self::is_timeout), it is false for a timeout of the inner service.
    pub(crate) fn is_layer_timeout(&self) -> bool {
        self.timed_out
    }

    /// Returns whether retry layers must not retry the call.
    pub(crate) fn are_retries_exhausted(&self) -> bool {
        self.retries_exhausted
    }

    /// Prevents outer retry layers from retrying the call.
    pub(crate) fn mark_retries_exhausted(&mut self) {
        self.retries_exhausted = true;
    }

    /// Records that retrying stopped for the reason `kind`, and prevents outer retry layers from
    /// retrying the call. `has_deadline_expired` makes the error a timeout.
    pub(crate) fn give_up(&mut self, kind: ErrorKind, has_deadline_expired: bool) {
        self.kind = kind;
        self.timed_out |= has_deadline_expired;
        self.mark_retries_exhausted();
    }

    pub(crate) fn set_attempts(&mut self, attempt_count: u32) {
        self.attempts = attempt_count;
    }

    /// Adds `attempt_count` earlier attempts of the same call. If this error has no source, it takes
    /// `last_failure` and uses its source.
    pub(crate) fn add_earlier_attempts(
        &mut self,
        attempt_count: u32,
        last_failure: &mut Option<Box<Self>>,
    ) {
        self.attempts = self.attempts.saturating_add(attempt_count);
        if self.source.is_none() {
            self.source = last_failure.take().and_then(|failure| failure.source);
        }
    }

    /// Replaces the source. The kind and the class are unchanged.
    #[cfg(feature = "http")]
    pub(crate) fn set_source(&mut self, source: impl Into<BoxError>) {
        self.source = Some(source.into());
    }

    /// Replaces the source with the result of `convert`, which receives the current source.
    #[cfg(feature = "reqwest")]
    pub(crate) fn map_source(self, convert: impl FnOnce(Option<BoxError>) -> BoxError) -> Self {
        Self { source: Some(convert(self.source)), ..self }
    }

    /// Takes the source and the attempt count from `cause`, the failure that led to this error.
    pub(crate) fn caused_by(self, cause: Option<Self>) -> Self {
        match cause {
            Some(cause) => Self { attempts: cause.attempts, source: cause.source, ..self },
            None => self,
        }
    }

    /// Applies the first verdict that `hook` returns for an error in the source chain. Does nothing
    /// if the error is already classified.
    pub(crate) fn classify(&mut self, hook: impl Fn(&(dyn StdError + 'static)) -> Option<Verdict>) {
        let verdict = if self.is_classified() { None } else { self.causes().find_map(hook) };
        if let Some(verdict) = verdict {
            self.set_class(verdict);
        }
    }

    /// Applies `verdict`, and prevents the hooks of outer layers from changing it.
    pub(crate) fn set_class(&mut self, verdict: Verdict) {
        self.class = verdict.class;
        self.retry_after = verdict.delay;
        self.flags |= CLASSIFIED;
    }

    fn is_classified(&self) -> bool {
        self.flags & CLASSIFIED != 0
    }

    /// Records the timeout `limit` that ended the call and the `setting` that configures it, for
    /// the error message.
    pub(crate) fn set_time_limit(&mut self, limit: Duration, setting: &str) {
        self.label = Some(Label::new(format!("timeout of {limit:?}, set with {setting}")));
    }

    /// Records whether the server may have applied the failed write.
    #[cfg(feature = "http")]
    pub(crate) fn set_write_outcome(&mut self, may_have_applied: bool) {
        let outcome = if may_have_applied { OUTCOME_UNKNOWN } else { NOT_PROCESSED };
        self.flags = self.flags & CLASSIFIED | outcome;
    }

    /// Returns whether the call made no attempt, or none that the server processed.
    #[cfg(feature = "http")]
    pub(crate) fn is_unprocessed(&self) -> bool {
        self.flags & NOT_PROCESSED != 0 || (self.attempts == 0 && !self.is_outcome_unknown())
    }

    /// Returns whether `tower::load_shed` or a local limit rejected the call.
    #[cfg(feature = "http")]
    pub(crate) fn is_load_shed(&self) -> bool {
        self.kind == ErrorKind::Overloaded || self.downcast_ref::<Overloaded>().is_some()
    }

    /// Sets `class` unless the error is already classified. A hook can still override `class`.
    #[cfg(feature = "cycle")]
    pub(crate) fn with_default_class(self, class: Class) -> Self {
        if self.is_classified() { self } else { Self { class, ..self } }
    }

    /// Returns whether a layer rejected the call before any attempt failed.
    #[cfg(feature = "cycle")]
    pub(crate) fn is_rejection(&self) -> bool {
        self.class == Class::Ignored && self.attempts == 0 && self.source.is_none()
    }

    /// Returns the `Display` text, followed by each source whose text it does not contain yet.
    pub(crate) fn format_chain(&self) -> String {
        let mut text = self.to_string();
        for cause in self.causes() {
            let cause = Redacted(cause).to_string();
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        text
    }

    pub(crate) fn verdict(&self) -> Verdict {
        Verdict { class: self.class, delay: self.retry_after }
    }

    /// Iterates over the source chain, excluding `self`.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        self.source().into_iter().flat_map(chain)
    }
}

/// Boxes `error`. The standard conversion of an `anyhow::Error` would hide the type of its root
/// from `downcast_ref`, so that error is unwrapped instead.
fn into_box_error<E: Into<BoxError> + 'static>(error: E) -> BoxError {
    let mut slot = Some(error);
    match (&mut slot as &mut dyn Any).downcast_mut::<Option<anyhow::Error>>().and_then(Option::take)
    {
        Some(error) => error.reallocate_into_boxed_dyn_error_without_backtrace(),
        None => slot.expect("`slot` is emptied only if `E` is `anyhow::Error`").into(),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.format_with_source(self.source.as_ref().map(Redacted), f)
    }
}

impl Error {
    /// Writes the message of this error, with `source` as the error of the inner service.
    pub(crate) fn format_with_source(
        &self,
        source: Option<impl fmt::Display>,
        f: &mut fmt::Formatter<'_>,
    ) -> fmt::Result {
        let attempts = fmt::from_fn(|f| match self.attempts {
            1 => f.write_str("1 attempt"),
            count => write!(f, "{count} attempts"),
        });
        let limit = fmt::from_fn(|f| match &self.label {
            Some(limit) => write!(f, " ({})", limit.name()),
            None => Ok(()),
        });
        if self.is_outcome_unknown() {
            f.write_str("outcome unknown, the server may have applied the request: ")?;
        }
        match (self.kind, &self.label) {
            (ErrorKind::CircuitOpen, Some(breaker)) => write!(f, "circuit {breaker} is open")?,
            (ErrorKind::Overloaded, Some(limiter)) => write!(f, "{limiter} is overloaded")?,
            (ErrorKind::NoEndpoint, Some(pool)) => {
                write!(f, "pool {pool} has no endpoint that is not drained")?
            }
            (ErrorKind::Suppressed, Some(node)) => {
                write!(f, "{node} is suspended by its failure policy")?;
            }
            (ErrorKind::Panicked, Some(node)) => write!(f, "{node} panicked")?,
            (ErrorKind::Stopped, Some(node)) => {
                write!(f, "{node} was stopped by its failure policy")?;
            }
            (ErrorKind::DeadlineExceeded, _) if self.timed_out => {
                write!(f, "timed out: deadline exceeded after {attempts}{limit}")?;
            }
            (ErrorKind::DeadlineExceeded, _) => {
                write!(f, "gave up after {attempts}: a retry would pass the deadline{limit}")?;
            }
            (ErrorKind::Exhausted, _) if self.timed_out => {
                write!(f, "timed out: gave up after {attempts}{limit}")?;
            }
            (ErrorKind::Exhausted, _) => write!(f, "gave up after {attempts}")?,
            _ => return source.map_or(Ok(()), |source| write!(f, "{source}")),
        }
        source.map_or(Ok(()), |source| write!(f, ": {source}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.kind)
            .field("class", &self.class)
            .field("name", &self.label.as_ref().map(Label::to_string))
            .field("attempts", &self.attempts)
            .field("retry_after", &self.retry_after)
            .field("source", &self.source.as_ref().map(Redacted))
            .finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
