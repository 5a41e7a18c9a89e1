//! The idle timer of a response body.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::error::Error;
use crate::error::class::Class;
use crate::time::{Timer, Timestamp};

/// Measures how long a reader has been waiting for the next frame of a body.
pub(crate) struct IdleTimer {
    timeout: Duration,
    /// `None` while the reader is not waiting.
    expires_at: Option<Timestamp>,
    timer: Timer,
}

impl IdleTimer {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, expires_at: None, timer: Timer::default() }
    }

    pub(crate) fn reset(&mut self) {
        self.expires_at = None;
    }

    /// Returns `Ready` once `timeout` has elapsed since the first call after a
    /// [`reset`](Self::reset).
    pub(crate) fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.timeout == Duration::MAX {
            return Poll::Pending;
        }
        let expires_at = *self.expires_at.get_or_insert_with(|| Timestamp::now() + self.timeout);
        self.timer.poll_until(expires_at, cx)
    }

    pub(crate) fn to_error(&self) -> Error {
        let mut error = Error::timeout(Class::Transient, 1);
        error.set_time_limit(self.timeout, "`body_idle_timeout`");
        // reqwest's `is_timeout` looks for this kind in the source chain.
        error.set_source(io::Error::new(io::ErrorKind::TimedOut, "the response body was idle"));
        error
    }
}
