//! The retry decisions of one call.
//!
//! The future reports each outcome and timeout to the [`RetryDriver`], which returns a
//! [`Transition`]. A failure passes through `on_non_success` (is it retryable?), `plan_retry` (do the
//! budget and the throttle allow a retry?) and `apply_plan` (back off or give up).
//! The last two are in `planning.rs`.

use super::attempt_state::AttemptState;
use super::budget::{AttemptTimeout, RetryBudget};
use super::clone_strategy::CloneStrategy;
use super::request_policy::{RequestPolicy, RetryDecision};
use super::shared::Shared;
use super::span::AttemptSpan;
use super::throttle::Lookup;
use crate::classify::AsResponse;
use crate::error::class::{Class, Verdict};
use crate::error::redact::Redacted;
use crate::error::{Error, ErrorKind};
use crate::event::{Count, EventKind, GiveUpReason};
use crate::service::retry_signal;
use crate::sync::sharded_arc::ShardedArc;
use crate::time::Timestamp;

/// Decides what follows each attempt of one call. It polls no future.
pub(super) struct RetryDriver<Req, R: ?Sized, Q: CloneStrategy<Req>> {
    pub(super) attempt_state: AttemptState,
    pub(super) request_policy: Q::RequestPolicy,
    pub(super) shared: ShardedArc<Shared<R, Q>>,
    #[cfg(feature = "metrics")]
    pub(super) call_started_at: Timestamp,
}

/// The next state change of the retry future.
pub(super) enum Transition<Res> {
    /// Complete the call with this outcome.
    Finish(Result<Res, Error>),
    /// Wait for the backoff delay. A failed response is kept during the delay, and is returned if
    /// no further attempt starts.
    Backoff(Option<Res>),
    /// Start another attempt without a delay, concurrently with those in flight.
    Hedge,
    /// Wait for the attempts in flight, and schedule no further attempt.
    AwaitInFlight,
    /// Poll again without a state change.
    Continue,
}

/// The state of the future that a retry decision depends on.
pub(super) struct RetryContext<'a, Req> {
    /// The clone of the request for the next attempt, if there is one.
    pub(super) request: Option<&'a mut Req>,
    /// True if an outer breaker or failure policy forbids further attempts.
    pub(super) is_halted: bool,
    /// True if the next attempt is already scheduled and its token has been withdrawn.
    pub(super) is_attempt_scheduled: bool,
    /// True if other attempts are still in flight.
    pub(super) has_attempts_in_flight: bool,
    /// True if the completed attempt is the backup attempt.
    pub(super) is_backup: bool,
    /// The span of the completed attempt, or the spans of all attempts in flight at a timeout.
    pub(super) spans: &'a mut [AttemptSpan],
}

impl<Req, R: ?Sized, Q: CloneStrategy<Req>> RetryDriver<Req, R, Q> {
    /// Starts the deadline. Also returns the budget and the current time, so that the first attempt
    /// does not read them again.
    #[inline(always)]
    pub(super) fn new<Res>(
        shared: ShardedArc<Shared<R, Q>>,
        request: &mut Req,
        request_policy: Q::RequestPolicy,
    ) -> (Self, RetryBudget, Timestamp)
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let bucket = shared.clone_strategy.find_bucket(request, Lookup::IfDepleted);
        let mut budget = shared.core.budget.get();
        let now = Timestamp::now();
        request_policy.adjust_budget(&mut budget);
        let timeout = budget.deadline.saturating_sub(request_policy.get_time_waited());
        let deadline = request_policy.get_latest_deadline().min(now + timeout);
        let attempt_state = AttemptState::new(&budget, bucket, deadline);
        let driver = Self {
            attempt_state,
            request_policy,
            shared,
            #[cfg(feature = "metrics")]
            call_started_at: now,
        };
        (driver, budget, now)
    }

    /// Returns the layer's current budget with the request's own limits applied.
    pub(super) fn get_budget<Res>(&self) -> RetryBudget
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let mut budget = self.shared.core.budget.get();
        self.request_policy.adjust_budget(&mut budget);
        budget
    }

    /// Selects the endpoint of the next attempt if the call goes to a pool. The pool then also sets
    /// the hedging delay in `budget`, unless the user has chosen a limit for each attempt.
    #[inline(always)]
    pub(super) fn select_endpoint<Res>(&mut self, budget: &mut RetryBudget) -> Result<(), Error>
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let may_hedge = self.request_policy.is_safe_to_hedge()
            && matches!(
                budget.attempt_timeout,
                AttemptTimeout::Unset | AttemptTimeout::Unlimited | AttemptTimeout::Backup(_)
            );
        let Some(router) = self.request_policy.router() else { return Ok(()) };
        router.select_endpoint()?;
        if let Some(delay) = may_hedge.then(|| router.get_hedge_delay()).flatten() {
            budget.attempt_timeout = AttemptTimeout::Hedge(delay);
        }
        Ok(())
    }

    #[inline(always)]
    fn report_to_router<Res>(&mut self, number: u32, class: Class)
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        if let Some(router) = self.request_policy.router() {
            router.record_outcome(number, class);
        }
    }

    /// Returns whether the call goes to a pool that has an endpoint which it has not tried.
    pub(super) fn can_fail_over<Res>(&mut self) -> bool
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        self.request_policy.router().is_some_and(|router| router.has_untried_endpoint())
    }

    /// Ends the running attempts on a pool's endpoints with `class`, or as cancelled.
    #[inline(always)]
    pub(super) fn end_routed_attempts<Res>(&mut self, class: Option<Class>)
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        if let Some(router) = self.request_policy.router() {
            router.end_attempts(class);
        }
    }

    /// Prepares `request` for an attempt, and returns a clone if another attempt could follow.
    #[inline(always)]
    pub(super) fn begin_attempt<Res>(
        &mut self,
        request: &mut Req,
        budget: &RetryBudget,
        now: Timestamp,
    ) -> Option<Req>
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let attempt = self.attempt_state.begin_attempt(budget, now);
        let count = if self.attempt_state.attempt_count == 1 {
            Count::FirstAttempt
        } else {
            Count::LaterAttempt
        };
        self.shared.core.events.count(count);
        if self.attempt_state.attempt_count > 1 {
            retry_signal::increment_retry_count();
        }
        let may_retry = self.attempt_state.attempt_count < budget.max_attempts
            || self.request_policy.has_transparent_retry();
        let next_request =
            if may_retry { self.shared.clone_strategy.clone_request(request) } else { None };
        self.request_policy.prepare_attempt(request, attempt);
        next_request
    }

    /// Returns the span of the attempt that `begin_attempt` has prepared, if spans are enabled.
    #[inline(always)]
    pub(super) fn create_span<Res>(&mut self, request: &Req) -> Option<AttemptSpan>
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        if !AttemptSpan::is_level_enabled() {
            return None;
        }
        std::hint::cold_path();
        let name = self.shared.core.events.label().name();
        let span = AttemptSpan::new(name, self.attempt_state.attempt_count)?;
        if let Some(endpoint) =
            self.request_policy.router().and_then(|router| router.get_endpoint_name())
        {
            span.span.record("endpoint", Redacted(endpoint).to_string());
        }
        self.request_policy.record_request(request, &span.span);
        Some(span)
    }

    /// Emits an event whose cause is `outcome`.
    pub(super) fn emit_event<Res>(&self, kind: EventKind, outcome: &Result<Res, Error>)
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let events = &self.shared.core.events;
        let status =
            outcome.as_ref().ok().and_then(|response| self.request_policy.get_status(response));
        events.emit_with_cause(events.label(), kind, outcome.as_ref().err(), status, None);
    }

    /// Classifies the outcome of attempt `number`. A success completes the call.
    #[inline(always)]
    pub(super) fn on_outcome<Res>(
        &mut self,
        outcome: Result<Res, Error>,
        number: u32,
        context: RetryContext<'_, Req>,
    ) -> Transition<Res>
    where
        R: AsResponse<Res>,
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        match outcome {
            Ok(response) => {
                let verdict = self.shared.classifier.classify_response_value(&response);
                self.report_to_router(number, verdict.class);
                if let [span] = context.spans {
                    span.record_outcome(
                        verdict.class,
                        None,
                        self.request_policy.get_status(&response),
                    );
                }
                if verdict.class != Class::Success {
                    return self.on_non_success(Ok(response), verdict, context);
                }
                self.deposit_tokens();
                Transition::Finish(Ok(response))
            }
            Err(error) => {
                let error = self.shared.classifier.classify_owned_error(error);
                let verdict = error.verdict();
                if let [span] = context.spans {
                    span.record_outcome(verdict.class, Some(&error), None);
                }
                let is_overloaded = error.kind() == ErrorKind::Overloaded;
                self.report_to_router(
                    number,
                    if is_overloaded { Class::Throttled } else { verdict.class },
                );
                self.on_non_success(Err(error), verdict, context)
            }
        }
    }

    /// Handles the outcome of attempt `number` of a hedged call.
    #[cold]
    pub(super) fn on_hedged_outcome<Res>(
        &mut self,
        outcome: Result<Res, Error>,
        number: u32,
        context: RetryContext<'_, Req>,
    ) -> Transition<Res>
    where
        R: AsResponse<Res>,
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        // This attempt lost access to the request body. A server responds to a truncated body with
        // status 400, which must not preempt the attempt that sends the whole body.
        if context.has_attempts_in_flight
            && self.request_policy.get_body_owner().is_some_and(|body_owner| body_owner != number)
        {
            return Transition::Continue;
        }
        let context = RetryContext {
            has_attempts_in_flight: context.has_attempts_in_flight
                && self.request_policy.get_body_owner().is_none(),
            is_backup: self.attempt_state.has_used_backup()
                && number == self.attempt_state.attempt_count,
            ..context
        };
        let transition = self.on_outcome(outcome, number, context);
        if matches!(transition, Transition::Finish(_)) {
            self.request_policy.declare_winner(number);
        }
        transition
    }

    /// Adds the tokens for a healthy outcome. With `counts_failures`, the protocol adds them instead.
    #[inline(always)]
    fn deposit_tokens<Res>(&self)
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let bucket = self.attempt_state.bucket.as_ref().unwrap_or(&self.shared.core.bucket);
        if !bucket.is_full() {
            let throttle = self.get_budget().throttle;
            if !throttle.is_some_and(|throttle| throttle.counts_failures) {
                bucket.deposit(throttle);
            }
        }
    }

    /// Handles an outcome of any class other than `Success`.
    #[cold]
    fn on_non_success<Res>(
        &mut self,
        mut outcome: Result<Res, Error>,
        mut verdict: Verdict,
        mut context: RetryContext<'_, Req>,
    ) -> Transition<Res>
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let now = Timestamp::now();
        self.attempt_state.add_upload_time(
            self.request_policy.take_upload_time(now),
            self.request_policy.get_latest_deadline(),
        );
        let mut decision = self.request_policy.decide_retry(&mut outcome, &mut verdict);
        // The limiter of one endpoint has sent nothing, and says nothing about the other endpoints.
        if outcome
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::Overloaded && error.attempts() == 0)
            && self.attempt_state.attempt_count < self.get_budget().max_attempts
            && self.can_fail_over()
        {
            decision = RetryDecision::Allowed;
        }
        if verdict.class.is_healthy() {
            self.deposit_tokens();
        }
        if let Err(error) = &mut outcome {
            self.attempt_state.annotate_error(error);
        }
        if now >= self.attempt_state.deadline
            && outcome
                .as_ref()
                .is_err_and(|error| error.is_layer_timeout() && !error.are_retries_exhausted())
        {
            return Transition::Finish(self.give_up(outcome, GiveUpReason::Deadline, now));
        }
        // The first attempt may cause the rejection of the backup attempt, for example by consuming
        // a single-use token.
        if context.has_attempts_in_flight
            && self.attempt_state.has_used_backup()
            && (context.is_backup || !verdict.class.is_healthy())
        {
            return self.save_failure_and_await(outcome, verdict);
        }
        // An error records that an inner retry layer has exhausted its retries. A response cannot,
        // so count the inner retries instead.
        let inner_retry_count = u32::from(self.attempt_state.inner_retry_count);
        let is_exhausted = match &outcome {
            Err(error) => error.are_retries_exhausted(),
            Ok(_) => {
                inner_retry_count > 0
                    && self.attempt_state.attempt_count + inner_retry_count
                        >= self.get_budget().max_attempts
            }
        };
        if decision == RetryDecision::OutcomeNotRetryable || is_exhausted {
            return match verdict.class {
                // An `Ignored` error, such as a local rejection, does not predict the outcome of
                // the other attempts.
                Class::Ignored if context.has_attempts_in_flight && outcome.is_err() => {
                    Transition::Continue
                }
                // An inner retry layer has given up on this attempt only.
                _ if context.has_attempts_in_flight
                    && decision != RetryDecision::OutcomeNotRetryable =>
                {
                    self.save_failure_and_await(outcome, verdict)
                }
                _ => Transition::Finish(outcome),
            };
        }
        if let Some(throttle) =
            self.get_budget().throttle.filter(|throttle| throttle.counts_failures)
            && self.request_policy.should_drain_throttle()
        {
            self.get_or_create_bucket(context.request.as_deref_mut()).drain(throttle);
        }
        let has_attempts_in_flight = context.has_attempts_in_flight;
        match self.plan_retry(decision, verdict.delay(), context, now) {
            Err(_) if has_attempts_in_flight => self.save_failure_and_await(outcome, verdict),
            plan => self.apply_plan(plan, outcome, verdict, now),
        }
    }

    /// Handles the expiry of the attempt timeout, the hedging delay or the deadline.
    #[cold]
    pub(super) fn on_timeout<Res>(&mut self, context: RetryContext<'_, Req>) -> Transition<Res>
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let now = Timestamp::now().max(self.attempt_state.timer_deadline());
        self.attempt_state.add_upload_time(
            self.request_policy.take_upload_time(now),
            self.request_policy.get_latest_deadline(),
        );
        if now < self.attempt_state.timer_deadline() {
            return Transition::Continue;
        }
        if self.attempt_state.try_begin_hedge(now) {
            return self.plan_hedge(RetryContext { spans: &mut [], ..context }, now);
        }
        self.request_policy.on_timeout();
        // The deadline may be too short for any endpoint, so only the attempt timeout is a failure.
        self.end_routed_attempts((now < self.attempt_state.deadline).then_some(Class::Transient));
        let mut outcome = Err(Error::timeout(Class::Transient, 1));
        for span in &mut *context.spans {
            span.record_outcome(Class::Transient, outcome.as_ref().err(), None);
        }
        let mut verdict = Class::Transient.into();
        let decision = self.request_policy.decide_retry(&mut outcome, &mut verdict);
        let plan = self.plan_retry(decision, None, context, now);
        if let Err(error) = &mut outcome {
            self.attempt_state.annotate_error(error);
        }
        self.apply_plan(plan, outcome, verdict, now)
    }

    /// Handles an attempt that waits at a limiter until at least `ready_at`, or that has stopped
    /// waiting if that is `None`. Returns true if the attempt must be rejected.
    #[cold]
    pub(super) fn on_queue_change<Res>(&mut self, ready_at: Option<Timestamp>) -> bool
    where
        Q::RequestPolicy: RequestPolicy<Req, Res>,
    {
        let now = Timestamp::now();
        let Some(ready_at) = ready_at else {
            self.attempt_state.leave_queue(&self.get_budget(), now);
            return false;
        };
        // A hedge on another endpoint of a pool avoids this queue, so its timer keeps running.
        if !(self.attempt_state.is_hedging() && self.can_fail_over()) {
            self.attempt_state.enter_queue();
        }
        ready_at.max(now) >= self.attempt_state.deadline
    }
}
