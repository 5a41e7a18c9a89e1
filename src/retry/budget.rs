//! The settings of a retry layer.

use std::time::Duration;

use super::throttle::Throttle;
use crate::backoff::Backoff;
use crate::error::config::{ConfigError, require_nonzero_count, require_nonzero_duration};

/// The limits on the attempts and the duration of a call.
///
/// | | [`default()`](Self::default) | [`network()`](Self::network) |
/// |---|---|---|
/// | total attempts | 3 | 3 |
/// | deadline | 250 ms | 30 s |
/// | attempt timeout | none | none |
/// | delays | 10 ms, doubling to 100 ms | 150 to 300 ms, doubling to 2 s |
/// | throttle | none | a success adds 0.25 tokens, up to 200 |
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::{RetryBudget, RetryBudgetLayer};
///
/// let budget = RetryBudget::network()
///     .to_builder()
///     .max_attempts(5)
///     .attempt_timeout(Duration::from_secs(2))
///     .deadline(Duration::from_secs(10))
///     .build()?;
/// let layer = RetryBudgetLayer::new(budget);
/// # Ok::<(), tower_ballast::ConfigError>(())
/// ```
#[doc(alias = "RetryPolicy")]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryBudget {
    pub(crate) max_attempts: u32,
    pub(crate) deadline: Duration,
    pub(crate) deadline_kind: DeadlineKind,
    pub(crate) attempt_timeout: AttemptTimeout,
    pub(crate) backoff: Backoff,
    pub(crate) throttle: Option<Throttle>,
    /// True only for the budget of an `HttpLayer` whose user has set none. A server replaces such a
    /// budget with the server defaults.
    pub(crate) is_layer_default: bool,
}

/// The origin of a deadline, which determines how the retry loop enforces it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DeadlineKind {
    /// The deadline is never extended.
    Fixed,
    /// The user did not set the deadline, so it is extended while an upload makes progress.
    Preset,
    /// The deadline came with the request, or was mostly spent at a limiter, and is so short that
    /// its expiry is classified as
    /// `Ignored`, not as a failure of the dependency.
    ShortFromCaller,
}

/// What happens to an attempt that runs for the given duration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AttemptTimeout {
    /// The attempt is cancelled.
    Each(Duration),
    /// There is no timeout, and the user has not set one. A protocol may replace this with
    /// `Backup`.
    Unset,
    /// Like `Unset`, but a protocol does not replace it.
    Unlimited,
    /// Like `Hedge`, but with at most one extra attempt, whose failure does not end the call. It
    /// moves a call off a dead connection without cancelling an attempt that is only slow.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    Backup(Duration),
    /// The attempt continues, and another attempt starts concurrently.
    Hedge(Duration),
}

impl RetryBudget {
    /// The preset for a remote dependency.
    pub fn network() -> Self {
        Self {
            max_attempts: 3,
            deadline: Duration::from_secs(30),
            deadline_kind: DeadlineKind::Preset,
            attempt_timeout: AttemptTimeout::Unset,
            backoff: Backoff::exponential(Duration::from_millis(300), 2.0, Duration::from_secs(2))
                .jitter(0.5),
            throttle: Some(Throttle::new(0.25, 200)),
            is_layer_default: false,
        }
    }

    /// Returns a builder initialized with [`default()`](Self::default).
    pub fn builder() -> RetryBudgetBuilder {
        Self::default().to_builder()
    }

    /// Returns a builder initialized with these settings.
    pub fn to_builder(self) -> RetryBudgetBuilder {
        RetryBudgetBuilder(Self { is_layer_default: false, ..self })
    }

    /// Returns the timeout that cancels an attempt, or `Duration::MAX` if there is none.
    pub(super) fn get_attempt_timeout(&self) -> Duration {
        match self.attempt_timeout {
            AttemptTimeout::Each(timeout) => timeout,
            _ => Duration::MAX,
        }
    }

    /// Removes the deadline unless the user has chosen it.
    #[cfg(feature = "http")]
    pub(crate) fn remove_preset_deadline(&mut self) {
        if self.deadline_kind == DeadlineKind::Preset {
            self.deadline = Duration::MAX;
            self.deadline_kind = DeadlineKind::Fixed;
        }
    }

    /// Allows one backup attempt after `delay`, unless the user has chosen a time limit.
    #[cfg(feature = "http")]
    pub(crate) fn allow_backup_attempt(&mut self, delay: Duration) {
        if self.deadline_kind == DeadlineKind::Preset
            && self.attempt_timeout == AttemptTimeout::Unset
        {
            self.attempt_timeout = AttemptTimeout::Backup(delay);
        }
    }

    /// Replaces the deadline with one that came with a request.
    #[cfg(feature = "http")]
    pub(crate) fn set_caller_deadline(&mut self, deadline: Duration) {
        let timeout = self.get_attempt_timeout();
        let is_short =
            deadline < crate::error::class::MIN_COUNTED_TIMEOUT.min(self.deadline).min(timeout);
        self.deadline_kind =
            if is_short { DeadlineKind::ShortFromCaller } else { DeadlineKind::Fixed };
        self.deadline = deadline;
    }
}

impl Default for RetryBudget {
    /// The preset for a node in a control loop.
    fn default() -> Self {
        Self {
            max_attempts: 3,
            deadline: Duration::from_millis(250),
            deadline_kind: DeadlineKind::Fixed,
            attempt_timeout: AttemptTimeout::Unlimited,
            backoff: Backoff::exponential(
                Duration::from_millis(10),
                2.0,
                Duration::from_millis(100),
            ),
            throttle: None,
            is_layer_default: false,
        }
    }
}

/// Builds a [`RetryBudget`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RetryBudgetBuilder(RetryBudget);

impl RetryBudgetBuilder {
    /// Sets the maximum number of attempts, including the first.
    #[doc(alias = "max_retries")]
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.0.max_attempts = attempts;
        self
    }

    /// Sets the timeout of the whole call, measured from `call`. It covers attempts, backoff delays
    /// and waits for readiness. [`Duration::MAX`] disables it.
    #[doc(alias = "timeout")]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.0.deadline = deadline;
        self.0.deadline_kind = DeadlineKind::Fixed;
        self
    }

    /// Sets the timeout of each attempt, so that a hung attempt leaves time for a retry. With
    /// [`Duration::MAX`], only the deadline applies.
    #[doc(alias = "per_try_timeout")]
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.0.attempt_timeout = AttemptTimeout::Each(timeout);
        self
    }

    /// Enables hedging: when an attempt has run for `delay`, the next attempt starts concurrently.
    /// The first outcome that is not retryable ends the call and cancels the other attempts.
    ///
    /// Each hedged attempt counts toward `max_attempts` and costs one throttle token. This method
    /// and [`attempt_timeout`](Self::attempt_timeout) overwrite each other.
    pub fn hedge_after(mut self, delay: Duration) -> Self {
        self.0.attempt_timeout = AttemptTimeout::Hedge(delay);
        self
    }

    /// Sets the delays between attempts.
    pub fn backoff(mut self, backoff: impl Into<Backoff>) -> Self {
        self.0.backoff = backoff.into();
        self
    }

    /// Sets the limit on retries across all calls. `None` disables the limit.
    pub fn throttle(mut self, throttle: impl Into<Option<Throttle>>) -> Self {
        self.0.throttle = throttle.into();
        self
    }

    /// Validates the settings and returns the budget.
    ///
    /// # Errors
    ///
    /// Returns an error that names the first field that is out of range.
    pub fn build(self) -> Result<RetryBudget, ConfigError> {
        let budget = self.0;
        require_nonzero_count("max_attempts", budget.max_attempts)?;
        require_nonzero_duration("deadline", budget.deadline)?;
        require_nonzero_duration("attempt_timeout", budget.get_attempt_timeout())?;
        budget.backoff.check().map_err(|error| error.within("backoff"))?;
        if let Some(throttle) = budget.throttle {
            throttle.check().map_err(|error| error.within("throttle"))?;
        }
        Ok(budget)
    }
}
