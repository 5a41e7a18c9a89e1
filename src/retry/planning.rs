//! Decides whether a call gets another attempt, and when, or gives up.

use std::time::Duration;

use super::clone_strategy::CloneStrategy;
use super::driver::{RetryContext, RetryDriver, Transition};
use super::request_policy::{RequestPolicy, RetryDecision, TimeLimit};
use super::throttle::{Bucket, Lookup};
use crate::error::Error;
use crate::error::class::Verdict;
use crate::event::{EventKind, GiveUpReason};
use crate::time::Timestamp;

/// The resolution of the timer. A hedge with no delay is postponed by this much.
const MIN_HEDGE_POSTPONEMENT: Duration = Duration::from_millis(1);

impl<Req, R: ?Sized, Q: CloneStrategy<Req>> RetryDriver<Req, R, Q> {
    /// Schedules a hedged attempt if one is allowed.
    pub(super) fn plan_hedge<Res>(
        &mut self,
        context: RetryContext<'_, Req>,
        now: Timestamp,
    ) -> Transition<Res>
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let may_hedge = self.request_policy.may_hedge()
            && self.attempt_state.inner_retry_count == 0
            && context.request.is_some();
        if may_hedge
            && let Some(router) = self.request_policy.router()
            && let Err(delay) = router.try_withdraw_hedge(now)
        {
            self.attempt_state.postpone_hedge(now + delay.max(MIN_HEDGE_POSTPONEMENT));
            return Transition::Continue;
        }
        let decision =
            if may_hedge { RetryDecision::Allowed } else { RetryDecision::RequestNotRepeatable };
        if self.plan_retry(decision, Some(Duration::ZERO), context, now).is_err() {
            return self.await_in_flight();
        }
        let event = EventKind::Hedging { attempt: self.attempt_state.attempt_count };
        self.shared.core.events.emit(event, None);
        Transition::Hedge
    }

    /// Lets the attempts in flight run until the deadline.
    pub(super) fn await_in_flight<Res>(&mut self) -> Transition<Res> {
        self.attempt_state.disable_attempt_timeout();
        Transition::AwaitInFlight
    }

    /// Stores `failure`, which becomes the error's source if the attempts in flight time out.
    pub(super) fn save_failure_and_await<Res>(
        &mut self,
        failure: Result<Res, Error>,
        verdict: Verdict,
    ) -> Transition<Res> {
        self.attempt_state.save_failure(failure, verdict);
        self.await_in_flight()
    }

    pub(super) fn get_or_create_bucket(&mut self, request: Option<&mut Req>) -> &Bucket {
        if let (None, Some(request)) = (&self.attempt_state.bucket, request) {
            self.attempt_state.bucket =
                self.shared.clone_strategy.find_bucket(request, Lookup::OrCreate);
        }
        self.attempt_state.bucket.as_ref().unwrap_or(&self.shared.core.bucket)
    }

    /// Withdraws the token for another attempt and returns its delay, or returns the reason to give
    /// up.
    pub(super) fn plan_retry<Res>(
        &mut self,
        decision: RetryDecision,
        server_delay: Option<Duration>,
        context: RetryContext<'_, Req>,
        now: Timestamp,
    ) -> Result<Duration, GiveUpReason>
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        if now >= self.attempt_state.deadline
            && self.attempt_state.timer_deadline() == self.attempt_state.deadline
        {
            return Err(GiveUpReason::Deadline);
        }
        let budget = self.get_budget();
        let delay = match decision {
            RetryDecision::Transparent => Duration::ZERO,
            _ if self.can_fail_over() => Duration::ZERO,
            _ => server_delay.unwrap_or_else(|| {
                let index = self.request_policy.get_backoff_index(self.attempt_state.attempt_count);
                budget.backoff.delay(index)
            }),
        };
        // A second failure must not shorten the delay that the first failure scheduled.
        let delay = if context.is_attempt_scheduled {
            delay.max(self.attempt_state.timer_deadline() - now)
        } else {
            delay
        };
        let request = match context.request {
            _ if decision == RetryDecision::RequestNotRepeatable
                || decision == RetryDecision::OutcomeNotRetryable =>
            {
                Err(GiveUpReason::NotRepeatable)
            }
            _ if self.attempt_state.attempt_count >= budget.max_attempts => {
                Err(GiveUpReason::Attempts)
            }
            None => Err(GiveUpReason::NotRepeatable),
            Some(_) if context.is_halted => Err(GiveUpReason::Breaker),
            Some(_) if now + delay >= self.attempt_state.deadline => Err(GiveUpReason::Deadline),
            Some(request) => Ok(request),
        }?;
        match budget
            .throttle
            .filter(|_| decision != RetryDecision::Transparent && !context.is_attempt_scheduled)
        {
            Some(throttle) if !self.get_or_create_bucket(Some(request)).try_withdraw(throttle) => {
                Err(GiveUpReason::Throttle)
            }
            _ => {
                if let Some(span) = context.spans.last() {
                    span.record_retry_delay(delay);
                }
                Ok(delay)
            }
        }
    }

    /// Emits the event for the result of `plan_retry`, and starts the backoff or completes the
    /// call.
    pub(super) fn apply_plan<Res>(
        &mut self,
        plan: Result<Duration, GiveUpReason>,
        outcome: Result<Res, Error>,
        verdict: Verdict,
        now: Timestamp,
    ) -> Transition<Res>
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        match plan {
            Ok(delay) => {
                let event =
                    EventKind::Retrying { attempt: self.attempt_state.attempt_count, delay };
                self.emit_event(event, &outcome);
                Transition::Backoff(self.attempt_state.begin_backoff(outcome, verdict, now + delay))
            }
            Err(reason) => Transition::Finish(self.give_up(outcome, reason, now)),
        }
    }

    /// Emits `GaveUp` and returns the retryable `outcome` as the final one. A timeout error gets
    /// the name of the setting that was exceeded.
    pub(super) fn give_up<Res>(
        &self,
        mut outcome: Result<Res, Error>,
        reason: GiveUpReason,
        now: Timestamp,
    ) -> Result<Res, Error>
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let budget = self.get_budget();
        if let Err(error) = &mut outcome {
            self.attempt_state.mark_exhausted(error, reason, now);
            let attempt_timeout = budget.get_attempt_timeout();
            if reason != GiveUpReason::Deadline
                && error.is_layer_timeout()
                && attempt_timeout < budget.deadline
            {
                error.set_time_limit(
                    attempt_timeout,
                    self.request_policy.get_setting_name(TimeLimit::Attempt),
                );
            } else if reason == GiveUpReason::Deadline || error.is_layer_timeout() {
                error.set_time_limit(
                    budget.deadline,
                    self.request_policy.get_setting_name(TimeLimit::Deadline),
                );
            }
        }
        let event = EventKind::GaveUp { attempts: self.attempt_state.attempt_count, reason };
        self.emit_event(event, &outcome);
        outcome
    }
}
