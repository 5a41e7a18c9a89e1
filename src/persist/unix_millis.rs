//! Wall-clock times, as both file formats store them.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// The largest integer that round-trips through tools that read JSON numbers as doubles.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// Milliseconds since the Unix epoch, on the system clock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct UnixMillis(pub(super) u64);

impl UnixMillis {
    pub(super) fn from_system_time(time: SystemTime) -> Self {
        Self(to_clamped_millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()))
    }

    pub(super) fn now() -> Self {
        Self::from_system_time(SystemTime::now())
    }

    pub(super) fn saturating_add(self, duration: Duration) -> Self {
        Self((self.0 + to_clamped_millis(duration)).min(MAX_SAFE_INTEGER))
    }

    pub(super) fn saturating_sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(to_clamped_millis(duration)))
    }

    /// Returns zero if `earlier` is later than `self`.
    pub(super) fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

pub(super) fn to_clamped_millis(duration: Duration) -> u64 {
    duration.as_millis().min(MAX_SAFE_INTEGER.into()) as u64
}
