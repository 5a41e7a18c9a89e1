//! The timeout of a reqwest request, applied to the whole call instead of to each attempt.

use std::time::Duration;

use crate::error::class::{Class, MIN_COUNTED_TIMEOUT};
use crate::error::{BoxError, Error};
use crate::time::Timestamp;

/// Delays the retry layer's timer past reqwest's, so that the caller receives reqwest's own timeout
/// error.
const TIMER_MARGIN: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(super) struct Timeout {
    length: Duration,
    ends: Timestamp,
}

impl Timeout {
    pub(super) fn start(length: Duration) -> Self {
        Self { length, ends: Timestamp::now() + length }
    }

    /// Returns the deadline for the retry layer.
    pub(super) fn deadline(self) -> Duration {
        let longest_uncounted = MIN_COUNTED_TIMEOUT - Duration::from_nanos(1);
        let limit =
            if self.length < MIN_COUNTED_TIMEOUT { longest_uncounted } else { Duration::MAX };
        self.length.saturating_add(TIMER_MARGIN).min(limit)
    }

    /// Returns the timeout for an attempt that starts now, including its response body.
    pub(super) fn remaining(self) -> Duration {
        self.ends - Timestamp::now()
    }

    /// Converts `error` to a non-retryable `DeadlineExceeded` if it reports that this timeout
    /// expired.
    pub(super) fn convert_error(self, error: reqwest::Error) -> BoxError {
        if !error.is_timeout() || !self.remaining().is_zero() {
            return error.into();
        }
        let class =
            if self.length < MIN_COUNTED_TIMEOUT { Class::Ignored } else { Class::Transient };
        let mut error = Error::from_inner(error).into_deadline_exceeded(class);
        error.set_time_limit(self.length, "the request's `timeout`");
        error.into()
    }
}
