//! Fixed and exponential backoff.

use std::time::Duration;

use crate::error::config::{ConfigError, require};

/// A sequence of delays, used between retry attempts and for a breaker's cooldowns.
///
/// The `build()` method of the builder that receives a backoff validates it. A [`Duration`]
/// converts into a fixed backoff.
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::Backoff;
///
/// let backoff = Backoff::exponential(Duration::from_secs(1), 2.0, Duration::from_secs(5));
/// assert_eq!([1, 2, 3, 4].map(|n| backoff.delay(n).as_secs()), [1, 2, 4, 5]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub(crate) first: Duration,
    pub(crate) factor: f64,
    pub(crate) cap: Duration,
    pub(crate) jitter: f64,
}

impl Backoff {
    /// Creates a backoff that always returns `delay`.
    pub const fn fixed(delay: Duration) -> Self {
        Self::exponential(delay, 1.0, delay)
    }

    /// Creates a backoff that starts at `first` and multiplies each delay by `factor`, up to `cap`.
    pub const fn exponential(first: Duration, factor: f64, cap: Duration) -> Self {
        Self { first, factor, cap, jitter: 0.0 }
    }

    /// Reduces each delay by a random fraction of up to `fraction` (0 to 1), so that callers that
    /// failed at the same time do not retry at the same time. The default is 0, which disables
    /// jitter.
    #[must_use]
    pub const fn jitter(self, fraction: f64) -> Self {
        Self { jitter: fraction, ..self }
    }

    /// Returns the `number`th delay, counting from 1. The result never exceeds `cap`.
    pub fn delay(&self, number: u32) -> Duration {
        let multiplier = self.factor.powf(number.saturating_sub(1).into());
        let delay = scale_duration(self.first, multiplier).min(self.cap);
        if self.jitter > 0.0 {
            scale_duration(delay, 1.0 - self.jitter * fastrand::f64()).min(delay)
        } else {
            delay
        }
    }

    /// Returns an error if `factor`, `cap` or `jitter` is out of range.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let Self { first, factor, cap, jitter } = *self;
        require(factor.is_finite() && factor >= 1.0, "factor", "finite and at least 1", factor)?;
        require(cap >= first, "cap", format_args!("at least the first delay of {first:?}"), cap)?;
        require((0.0..=1.0).contains(&jitter), "jitter", "from 0 to 1", jitter)
    }
}

/// Multiplies `duration` by `factor`, saturating at `Duration::MAX`.
fn scale_duration(duration: Duration, factor: f64) -> Duration {
    if duration.is_zero() || factor == 1.0 {
        return duration;
    }
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

impl From<Duration> for Backoff {
    fn from(delay: Duration) -> Self {
        Self::fixed(delay)
    }
}
