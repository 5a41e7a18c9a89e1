//! The settings of the four failure policies.

use std::time::Duration;

use crate::backoff::Backoff;
use crate::error::config::{ConfigError, require, require_nonzero_count, require_nonzero_duration};

/// What a [`FailureHandler`](super::FailureHandler) does when its service fails or panics.
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::{FailureHandler, FailurePolicy, PolicyState};
///
/// // After 3 consecutive failures, reject calls for 10 s.
/// let handler = FailureHandler::new("camera", FailurePolicy::skip(3, Duration::from_secs(10)))?;
/// assert_eq!(handler.state(), PolicyState::Active);
/// # Ok::<(), tower_ballast::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailurePolicy {
    /// Logs and counts the failure, and continues to accept calls.
    #[default]
    Ignore,
    /// Runs the safe-state hooks once and stops the service permanently. It never exits the
    /// process.
    Fatal,
    /// See [`skip`](Self::skip).
    #[non_exhaustive]
    Skip {
        /// The number of consecutive failures that starts a cooldown.
        max_failures: u32,
        /// The time for which calls are then rejected.
        cooldown: Duration,
    },
    /// See [`restart`](Self::restart).
    Restart(Restart),
}

impl FailurePolicy {
    /// After `max_failures` consecutive failures, rejects calls for `cooldown` and resets the
    /// failure count.
    pub const fn skip(max_failures: u32, cooldown: Duration) -> Self {
        Self::Skip { max_failures, cooldown }
    }

    /// After each failure, rejects calls for a backoff delay (the hold), reinitializes the service,
    /// and resumes. The hold starts at `first_hold` and doubles with each restart. A failure after
    /// `max_restarts` restarts is fatal. [`Restart`] has more settings.
    pub fn restart(max_restarts: u32, first_hold: Duration) -> Self {
        Self::Restart(Restart::new(max_restarts, first_hold))
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        match *self {
            Self::Ignore | Self::Fatal => Ok(()),
            Self::Skip { max_failures, cooldown } => {
                require_nonzero_count("max_failures", max_failures)?;
                require_nonzero_duration("cooldown", cooldown)
            }
            Self::Restart(Restart {
                first_hold, max_hold, forgive_after, init_timeout, ..
            }) => {
                let requirement = format_args!("at least `first_hold` ({first_hold:?})");
                require(max_hold >= first_hold, "max_hold", requirement, max_hold)?;
                require_nonzero_duration("forgive_after", forgive_after)?;
                require_nonzero_duration("init_timeout", init_timeout)
            }
        }
    }
}

/// The restart policy with all its settings. It converts into a [`FailurePolicy`].
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::{FailureHandler, Restart};
///
/// // Restart up to 5 times, after delays that double from 100 ms to at most 1 s.
/// let policy = Restart::new(5, Duration::from_millis(100)).max_hold(Duration::from_secs(1));
/// let handler = FailureHandler::new("lidar", policy)?;
/// # Ok::<(), tower_ballast::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Restart {
    pub(super) max_restarts: u32,
    first_hold: Duration,
    max_hold: Duration,
    pub(super) forgive_after: Duration,
    pub(super) init_timeout: Duration,
}

impl Restart {
    /// See [`FailurePolicy::restart`].
    pub fn new(max_restarts: u32, first_hold: Duration) -> Self {
        Self {
            max_restarts,
            first_hold,
            max_hold: first_hold.max(Duration::from_secs(30)),
            forgive_after: Duration::from_mins(10),
            init_timeout: Duration::from_secs(30),
        }
    }

    /// Sets the maximum backoff delay. The default is 30 s, or `first_hold` if that is longer.
    /// [`Duration::MAX`] removes the limit.
    pub fn max_hold(self, max_hold: Duration) -> Self {
        Self { max_hold, ..self }
    }

    /// Sets the time without a failure after which the restart count resets. The default is 10
    /// minutes, and [`Duration::MAX`] disables the reset. A success does not reset the count.
    pub fn forgive_after(self, forgive_after: Duration) -> Self {
        Self { forgive_after, ..self }
    }

    /// Sets the timeout of initialization. A timeout counts as a failure. The default is 30 s.
    pub fn init_timeout(self, init_timeout: Duration) -> Self {
        Self { init_timeout, ..self }
    }

    /// Returns the backoff delay before restart `restart_number`, which starts at 1.
    pub(super) fn get_hold(&self, restart_number: u32) -> Duration {
        Backoff::exponential(self.first_hold, 2.0, self.max_hold).delay(restart_number)
    }
}

impl From<Restart> for FailurePolicy {
    fn from(restart: Restart) -> Self {
        Self::Restart(restart)
    }
}
