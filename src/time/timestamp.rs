//! Points in time on Tokio's clock.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

use crate::sync::atomic::{AtomicU64, Ordering};

/// The reference instant for all timestamps, which is the time of its first use.
#[expect(clippy::disallowed_methods)]
static ORIGIN: LazyLock<Instant> = LazyLock::new(|| std::time::Instant::now().into());

/// A point on Tokio's monotonic clock, in nanoseconds. A timestamp fits in an `AtomicU64`, and its
/// arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub struct Timestamp(pub(super) u64);

impl Timestamp {
    /// A timestamp earlier than any value of `now`.
    pub(crate) const MIN: Self = Self(0);
    /// A timestamp later than any value of `now`, which means "never". Addition saturates to it.
    pub(crate) const MAX: Self = Self(u64::MAX);
    /// The timestamp of `ORIGIN`. The offset leaves a range of 36 years before `ORIGIN`, because a
    /// paused clock can be earlier than the real clock.
    const AT_ORIGIN: Self = Self(1 << 60);

    #[inline]
    #[expect(clippy::disallowed_methods)]
    pub(crate) fn now() -> Self {
        Self::from_instant(Instant::now())
    }

    #[inline]
    pub(crate) fn from_instant(instant: Instant) -> Self {
        let origin = *ORIGIN;
        match instant.checked_duration_since(origin) {
            Some(elapsed) => Self::AT_ORIGIN + elapsed,
            None => Self(Self::AT_ORIGIN.0.saturating_sub(to_nanos(origin - instant))),
        }
    }

    /// Returns the time from `now` until `self`, or `None` if `self` is `MAX`.
    pub(crate) fn remaining(self, now: Self) -> Option<Duration> {
        (self != Self::MAX).then(|| self - now)
    }

    /// Returns the number of whole `period`s between `MIN` and this timestamp.
    pub(crate) fn count_periods(self, period: Duration) -> u64 {
        self.0 / to_nanos(period).max(1)
    }

    pub(crate) fn earlier_by(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(to_nanos(duration)))
    }

    pub(crate) fn to_instant(self) -> Instant {
        if self >= Self::AT_ORIGIN {
            *ORIGIN + (self - Self::AT_ORIGIN)
        } else {
            *ORIGIN - (Self::AT_ORIGIN - self)
        }
    }
}

/// Converts `duration` to nanoseconds, saturating at `u64::MAX`.
#[inline]
pub(super) const fn to_nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos() as u64)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(to_nanos(duration)))
    }
}

impl Sub for Timestamp {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A [`Timestamp`] that threads share without a lock.
#[derive(Debug, Default)]
pub(crate) struct AtomicTimestamp(AtomicU64);

impl AtomicTimestamp {
    #[inline]
    pub(crate) fn load(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::Acquire))
    }

    pub(crate) fn store(&self, timestamp: Timestamp) {
        self.0.store(timestamp.0, Ordering::Release);
    }

    /// Stores `timestamp` only if it differs, because a redundant store would still invalidate the
    /// cache line for every reader. The caller must exclude concurrent writers.
    pub(crate) fn update(&self, timestamp: Timestamp) {
        if timestamp != self.load() {
            self.store(timestamp);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn follows_paused_time_to_the_nanosecond() {
        let start = Timestamp::now();
        tokio::time::advance(Duration::new(3, 7)).await;
        assert_eq!(Timestamp::now() - start, Duration::new(3, 7));
        assert_eq!(Timestamp::now().to_instant() - start.to_instant(), Duration::new(3, 7));
    }

    #[test]
    fn arithmetic_saturates() {
        let now = Timestamp::now();
        assert_eq!(now + Duration::MAX, Timestamp::MAX);
        assert_eq!(now - Timestamp::MAX, Duration::ZERO);
        assert_eq!(Timestamp::MAX.remaining(now), None);
    }
}
