//! The hooks through which a protocol, such as HTTP or gRPC, controls the retries of one call.

use std::time::Duration;

use tracing::Span;

use super::budget::RetryBudget;
use super::router::Router;
use crate::error::Error;
use crate::error::class::Verdict;
use crate::event::Cause;
use crate::time::Timestamp;

/// The protocol-specific retry rules of one call. A plain request uses `()`, which keeps every
/// default.
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait RequestPolicy<Req, Res> {
    /// Applies the request's own limits to `budget`.
    #[inline]
    fn adjust_budget(&self, _budget: &mut RetryBudget) {}

    /// Returns the router if the call goes to a pool.
    #[inline]
    fn router(&mut self) -> Option<&mut dyn Router> {
        None
    }

    /// Returns whether a pool may hedge the call although the user has not asked for hedging.
    #[inline]
    fn is_safe_to_hedge(&self) -> bool {
        false
    }

    /// Returns the part of the call's timeout that elapsed before the call reached this layer.
    #[inline]
    fn get_time_waited(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns the absolute time past which the deadline is never extended.
    #[inline]
    fn get_latest_deadline(&self) -> Timestamp {
        Timestamp::MAX
    }

    /// Returns the name of the setting that controls `limit`, for error messages.
    fn get_setting_name(&self, limit: TimeLimit) -> &'static str {
        match limit {
            TimeLimit::Deadline => "`deadline` in the retry budget",
            TimeLimit::Attempt => "`attempt_timeout` in the retry budget",
        }
    }

    /// Called with the outcome of attempt `number`, before it is classified.
    #[inline]
    fn on_attempt_end(&mut self, _outcome: &mut Result<Res, Error>, _number: u32) {}

    /// Called when a timeout cancels all attempts in flight.
    #[inline]
    fn on_timeout(&mut self) {}

    /// Called with the `outcome` that the caller is about to get, and may replace it.
    #[inline]
    fn on_call_end(&mut self, _outcome: &mut Result<Res, Error>) {}

    /// Prepares `request` to be sent as `attempt`.
    #[inline]
    fn prepare_attempt(&mut self, _request: &mut Req, _attempt: Attempt) {}

    /// Records the protocol's attributes of the prepared `request` in the `span` of its attempt.
    fn record_request(&self, _request: &Req, _span: &Span) {}

    /// Returns the status of `response`, for events and spans.
    fn get_status(&self, _response: &Res) -> Option<Cause<'static>> {
        None
    }

    /// Returns the time spent uploading the request since the previous call of this method.
    #[inline]
    fn take_upload_time(&mut self, _now: Timestamp) -> Duration {
        Duration::ZERO
    }

    /// Decides whether an unsuccessful attempt may be retried. It may modify `outcome` and
    /// `verdict`.
    #[inline]
    fn decide_retry(
        &mut self,
        _outcome: &mut Result<Res, Error>,
        verdict: &mut Verdict,
    ) -> RetryDecision {
        if verdict.class.is_retryable() {
            RetryDecision::Allowed
        } else {
            RetryDecision::OutcomeNotRetryable
        }
    }

    /// Returns whether [`RetryDecision::Transparent`] is still possible, even after the budget's last attempt.
    #[inline]
    fn has_transparent_retry(&self) -> bool {
        false
    }

    /// Returns the index of the backoff delay that follows `attempts` attempts.
    #[inline]
    fn get_backoff_index(&self, attempts: u32) -> u32 {
        attempts
    }

    /// Returns whether an attempt may start while another is in flight.
    #[inline]
    fn may_hedge(&self) -> bool {
        true
    }

    /// Returns the number of the only attempt that can still send the whole request body, or `None`
    /// if no attempt has exclusive access to the body.
    #[inline]
    fn get_body_owner(&self) -> Option<u32> {
        None
    }

    /// Marks `attempt` as the one whose outcome the caller gets, which ends the other attempts of a
    /// hedged call.
    #[inline]
    fn declare_winner(&self, _attempt: u32) {}

    /// Returns whether the latest failure removes a token from a throttle with `counts_failures`.
    #[inline]
    fn should_drain_throttle(&self) -> bool {
        true
    }

    /// Gives `request` exclusive access to the body. Returns `false` if the body can no longer be
    /// replayed.
    #[inline]
    fn claim_body(&mut self, _request: &Req) -> bool {
        true
    }
}

impl<Req, Res> RequestPolicy<Req, Res> for () {}

/// A time limit of a budget.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub enum TimeLimit {
    /// The limit for the whole call.
    Deadline,
    /// The limit for one attempt.
    Attempt,
}

/// An attempt that is about to be made.
#[cfg_attr(not(feature = "grpc"), expect(dead_code))]
#[derive(Clone, Copy, Debug)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub struct Attempt {
    /// The attempt's number, starting at 1.
    pub(crate) number: u32,
    pub(crate) started_at: Timestamp,
    /// The latest time at which the attempt is cancelled.
    pub(crate) deadline: Timestamp,
    /// True if the caller's deadline is so short that its expiry is not a failure of the
    /// dependency.
    pub(crate) has_short_deadline: bool,
}

/// The decision on whether a failed attempt may be retried.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub enum RetryDecision {
    /// A retry would have the same outcome.
    OutcomeNotRetryable,
    /// A retry might succeed, but the request must not be sent again.
    RequestNotRepeatable,
    /// A retry is allowed within the budget.
    Allowed,
    /// A transparent retry: it has no delay and costs no token. The request policy adds the attempt
    /// to `max_attempts`.
    Transparent,
}
