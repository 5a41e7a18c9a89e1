//! The attempt count, timeouts and last failure of one call. The caller passes in the current time,
//! and nothing here does I/O.

use std::sync::Arc;
use std::time::Duration;

use super::budget::{AttemptTimeout, DeadlineKind, RetryBudget};
use super::request_policy::Attempt;
use super::throttle::Bucket;
use crate::error::class::{Class, Verdict};
use crate::error::{Error, ErrorKind};
use crate::event::GiveUpReason;
use crate::time::Timestamp;

pub(super) struct AttemptState {
    pub(super) deadline: Timestamp,
    deadline_kind: DeadlineKind,
    /// The time at which the current attempt times out or the current backoff ends, unless
    /// `deadline` is earlier.
    timer_deadline: Timestamp,
    /// The number of attempts started so far.
    pub(super) attempt_count: u32,
    timeout_action: TimeoutAction,
    /// True while the current attempt waits at a limiter.
    is_queued: bool,
    /// The retries and hedged attempts that inner retry layers have made during this call.
    pub(super) inner_retry_count: u8,
    /// The bucket of the request's key.
    pub(super) bucket: Option<Arc<Bucket>>,
    /// The most recent failure, which is reported if the call ends without a newer one.
    last_failure: Option<Box<Error>>,
}

/// What happens when the timer of an attempt expires.
#[derive(Clone, Copy, PartialEq)]
enum TimeoutAction {
    Cancel,
    /// Another attempt starts, and this one continues.
    Hedge,
    /// See [`AttemptTimeout::Backup`].
    Backup,
    /// The one backup attempt has been used, so only the deadline applies.
    BackupUsed,
}

impl AttemptState {
    #[inline(always)]
    pub(super) fn new(
        budget: &RetryBudget,
        bucket: Option<Arc<Bucket>>,
        deadline: Timestamp,
    ) -> Self {
        Self {
            deadline,
            deadline_kind: budget.deadline_kind,
            timer_deadline: Timestamp::MAX,
            attempt_count: 0,
            timeout_action: TimeoutAction::Cancel,
            is_queued: false,
            inner_retry_count: 0,
            bucket,
            last_failure: None,
        }
    }

    /// Returns the time at which the future's timer must expire.
    #[inline(always)]
    pub(super) fn timer_deadline(&self) -> Timestamp {
        self.timer_deadline.min(self.deadline)
    }

    /// Counts a new attempt and starts its timeout.
    #[inline(always)]
    pub(super) fn begin_attempt(&mut self, budget: &RetryBudget, now: Timestamp) -> Attempt {
        self.attempt_count += 1;
        self.start_attempt_timeout(budget, now);
        Attempt {
            number: self.attempt_count,
            started_at: now,
            deadline: if self.timeout_action == TimeoutAction::Cancel {
                self.timer_deadline()
            } else {
                self.deadline
            },
            has_short_deadline: self.deadline_kind == DeadlineKind::ShortFromCaller,
        }
    }

    #[inline(always)]
    fn start_attempt_timeout(&mut self, budget: &RetryBudget, now: Timestamp) {
        let (timeout, timeout_action) = match budget.attempt_timeout {
            AttemptTimeout::Each(timeout) => (timeout, TimeoutAction::Cancel),
            AttemptTimeout::Unset | AttemptTimeout::Unlimited => {
                (Duration::MAX, TimeoutAction::Cancel)
            }
            AttemptTimeout::Hedge(delay) => (delay, TimeoutAction::Hedge),
            AttemptTimeout::Backup(_) if self.has_used_backup() => {
                (Duration::MAX, self.timeout_action)
            }
            AttemptTimeout::Backup(delay) => (delay, TimeoutAction::Backup),
        };
        self.timeout_action = timeout_action;
        self.timer_deadline = now + timeout;
    }

    #[inline(always)]
    pub(super) fn is_queued(&self) -> bool {
        self.is_queued
    }

    /// Suspends the attempt timeout, because the attempt has not reached the dependency.
    pub(super) fn enter_queue(&mut self) {
        self.is_queued = true;
        self.disable_attempt_timeout();
    }

    /// Starts the attempt timeout again. If most of the call's time is used up, the expiry of its
    /// deadline is no longer a failure of the dependency.
    pub(super) fn leave_queue(&mut self, budget: &RetryBudget, now: Timestamp) {
        self.is_queued = false;
        self.start_attempt_timeout(budget, now);
        if self.deadline.remaining(now).is_some_and(|time| time < budget.deadline / 2) {
            self.deadline_kind = DeadlineKind::ShortFromCaller;
        }
    }

    /// Returns whether the last attempt was throttled.
    pub(super) fn was_throttled(&self) -> bool {
        self.last_failure.as_ref().is_some_and(|failure| failure.class() == Class::Throttled)
    }

    /// Extends a preset deadline and the hedging delay by `upload_time`. Limits that the user has
    /// set are not extended.
    pub(super) fn add_upload_time(&mut self, upload_time: Duration, latest_deadline: Timestamp) {
        if self.deadline_kind == DeadlineKind::Preset {
            self.deadline = latest_deadline.min(self.deadline + upload_time);
        }
        if self.timeout_action != TimeoutAction::Cancel {
            self.timer_deadline = self.timer_deadline + upload_time;
        }
    }

    /// Returns whether the expired timer starts another attempt instead of cancelling the current
    /// one. Marks the backup attempt as used.
    pub(super) fn try_begin_hedge(&mut self, now: Timestamp) -> bool {
        if self.timeout_action == TimeoutAction::Backup {
            self.timeout_action = TimeoutAction::BackupUsed;
        }
        self.timeout_action != TimeoutAction::Cancel && now < self.deadline
    }

    #[inline(always)]
    pub(super) fn add_inner_retries(&mut self, count: u32) {
        self.inner_retry_count =
            self.inner_retry_count.saturating_add(count.try_into().unwrap_or(u8::MAX));
    }

    pub(super) fn is_hedging(&self) -> bool {
        self.timeout_action == TimeoutAction::Hedge
    }

    pub(super) fn has_used_backup(&self) -> bool {
        self.timeout_action == TimeoutAction::BackupUsed
    }

    pub(super) fn postpone_hedge(&mut self, hedge_at: Timestamp) {
        self.timer_deadline = hedge_at;
    }

    pub(super) fn disable_attempt_timeout(&mut self) {
        self.timer_deadline = Timestamp::MAX;
    }

    /// Adds the call's earlier attempts to `error`. If `error` has no source, it takes the source of
    /// the previous failure.
    pub(super) fn annotate_error(&mut self, error: &mut Error) {
        // `error` already counts the inner service's calls during the last attempt.
        error.add_earlier_attempts(self.attempt_count.saturating_sub(1), &mut self.last_failure);
    }

    /// Starts a backoff that ends at `retry_at`. Returns the response if `outcome` is a failed
    /// response.
    pub(super) fn begin_backoff<Res>(
        &mut self,
        outcome: Result<Res, Error>,
        verdict: Verdict,
        retry_at: Timestamp,
    ) -> Option<Res> {
        self.timer_deadline = retry_at;
        self.save_failure(outcome, verdict)
    }

    /// Stores `outcome` as the last failure. Returns the response if `outcome` is a failed
    /// response.
    pub(super) fn save_failure<Res>(
        &mut self,
        outcome: Result<Res, Error>,
        verdict: Verdict,
    ) -> Option<Res> {
        let (response, failure) = match outcome {
            Err(error) => (None, error),
            // The response is dropped before the next attempt. Store an error in case the call ends
            // between the two.
            Ok(response) => {
                let mut error = Error::from_failed_response(verdict);
                self.annotate_error(&mut error);
                (Some(response), error)
            }
        };
        self.last_failure = Some(Box::new(failure));
        response
    }

    pub(super) fn take_last_failure(&mut self) -> Error {
        // If there is no failure, the service never became ready for the first attempt.
        let create_timeout = || Error::timeout(Class::Transient, 0);
        self.last_failure.take().map_or_else(create_timeout, |failure| *failure)
    }

    /// Marks a retryable `error` as final, so that outer retry layers do not retry it.
    pub(super) fn mark_exhausted(&self, error: &mut Error, reason: GiveUpReason, now: Timestamp) {
        let kind = match reason {
            GiveUpReason::Deadline => ErrorKind::DeadlineExceeded,
            GiveUpReason::NotRepeatable => error.kind(),
            _ => ErrorKind::Exhausted,
        };
        error.give_up(kind, reason == GiveUpReason::Deadline && now >= self.deadline);
        if self.deadline_kind == DeadlineKind::ShortFromCaller && now >= self.deadline {
            error.set_class(Class::Ignored.into());
        }
    }
}
