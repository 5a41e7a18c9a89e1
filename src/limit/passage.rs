//! The passage of one call through both limiters.

use std::task::{Context, Poll};

use super::limiter::{Position, Progress};
use super::selector::Keys;
use super::set::LimiterSet;
use crate::error::Error;
use crate::error::class::Verdict;
use crate::service::wait_signal;
use crate::time::Timer;

/// The positions of one call. Its owner must call `finish` when the call ends or is cancelled.
#[derive(Debug)]
pub(super) struct Passage {
    rate_key: u64,
    concurrency_key: u64,
    rate: Position,
    concurrency: Position,
    has_waited: bool,
}

impl Passage {
    /// Passes the limiters that have room. `describe_key` identifies the key in errors and events.
    #[inline]
    pub(super) fn begin(
        limiters: &LimiterSet,
        keys: Keys,
        mut describe_key: impl FnMut() -> Option<String>,
    ) -> Self {
        let has_fixed_rate = limiters.rate.config.get().max_rate.is_some();
        let rate_key = if has_fixed_rate { keys.destination } else { keys.quota };
        let rate = match keys.is_scheduled && !has_fixed_rate {
            true => Position::Admitted(None),
            false => limiters.rate.try_admit(rate_key, &mut describe_key),
        };
        let mut passage = Self {
            rate_key,
            concurrency_key: keys.destination,
            rate,
            concurrency: Position::Outside,
            has_waited: false,
        };
        passage.try_enter_concurrency(limiters, describe_key);
        passage
    }

    #[inline]
    fn try_enter_concurrency(
        &mut self,
        limiters: &LimiterSet,
        describe_key: impl FnOnce() -> Option<String>,
    ) {
        if let (Position::Admitted(_), Position::Outside) = (self.rate, self.concurrency) {
            self.concurrency = limiters.concurrency.try_admit(self.concurrency_key, describe_key);
        }
    }

    #[inline]
    pub(super) fn is_admitted(&self) -> bool {
        matches!(self.concurrency, Position::Admitted(_))
    }

    /// Waits until both limiters have admitted the call, or one has rejected it.
    pub(super) fn poll_admission(
        &mut self,
        limiters: &LimiterSet,
        mut describe_key: impl FnMut() -> Option<String>,
        timer: &mut Timer,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        self.has_waited = true;
        let must_leave = wait_signal::is_deadline_too_close();
        while !self.is_admitted() {
            let progress = match self.rate {
                Position::Admitted(_) => limiters.concurrency.poll_admission(
                    self.concurrency_key,
                    &mut self.concurrency,
                    cx.waker(),
                    must_leave,
                ),
                _ => limiters.rate.poll_admission(
                    self.rate_key,
                    &mut self.rate,
                    cx.waker(),
                    must_leave,
                ),
            };
            match progress {
                Progress::Admitted => self.try_enter_concurrency(limiters, &mut describe_key),
                Progress::Rejected(error) => return Poll::Ready(Err(error)),
                Progress::Waiting { poll_at, ready_at } => {
                    if timer.poll_until(poll_at, cx).is_ready() {
                        cx.waker().wake_by_ref();
                    }
                    wait_signal::announce_queued(ready_at);
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Records the end of the call. `verdict` is `None` if it was cancelled. Later calls have no effect.
    #[inline]
    pub(super) fn finish(&mut self, limiters: &LimiterSet, verdict: Option<Verdict>) {
        let rate = std::mem::replace(&mut self.rate, Position::Outside);
        let concurrency = std::mem::replace(&mut self.concurrency, Position::Outside);
        limiters.concurrency.finish_call(
            self.concurrency_key,
            concurrency,
            verdict,
            self.has_waited,
        );
        limiters.rate.finish_call(self.rate_key, rate, verdict, self.has_waited);
    }
}
