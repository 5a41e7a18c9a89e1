//! An optional duration that fits a register.

use std::fmt;
use std::time::Duration;

use super::timestamp::{Timestamp, to_nanos};

/// An `Option<Duration>` in one word, so that verdicts and errors are passed in registers.
///
/// The value 0 encodes `None`, and any other value is the number of nanoseconds plus 1. A duration
/// of 584 years or more saturates to [`Duration::MAX`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PackedDuration(u64);

impl PackedDuration {
    pub(crate) const NONE: Self = Self(0);

    #[inline]
    pub(crate) const fn of(duration: Option<Duration>) -> Self {
        match duration {
            Some(duration) => Self(to_nanos(duration).saturating_add(1)),
            None => Self::NONE,
        }
    }

    /// Returns the time from `now` until `end`, or `NONE` if `end` is `Timestamp::MAX`.
    #[inline]
    pub(crate) fn until(end: Timestamp, now: Timestamp) -> Self {
        if end == Timestamp::MAX { Self::NONE } else { Self(end.0.saturating_sub(now.0) + 1) }
    }

    pub(crate) fn get(self) -> Option<Duration> {
        match self.0 {
            u64::MAX => Some(Duration::MAX),
            encoded => encoded.checked_sub(1).map(Duration::from_nanos),
        }
    }
}

impl fmt::Debug for PackedDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
