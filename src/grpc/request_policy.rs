//! The retry rules of one gRPC call.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use tonic::Code;
use tonic::body::Body;

use super::methods::ByMethod;
use super::pool::{ChannelRouter, RouterFactory};
use super::service_config::{Codes, MethodConfig, ServiceConfig};
use super::status::{Pushback, get_outcome_code, get_override, is_tonic_timeout, parse_pushback};
use super::timeout;
use crate::error::class::{Class, Verdict};
use crate::error::{Error, ErrorKind};
use crate::event::Cause;
use crate::retry::{
    Attempt, AttemptTimeout, CloneStrategy, RequestPolicy, RetryBudget, RetryDecision, Router,
    Throttle, TimeLimit,
};
use crate::time::{PackedDuration, Timestamp};
use crate::transport::config::ResponseHook;
use crate::transport::failure::TransportFailure;
use crate::transport::replay::BodyUsage;
use crate::transport::replay::Replay;
use crate::transport::route::TimeWaited;
use crate::transport::upload::Upload;

pub(super) type Replayable = Request<Replay<Body>>;

/// The gRPC-specific settings of the retry layer.
#[derive(Clone, Debug, Default)]
pub struct GrpcRetryConfig {
    pub(super) idempotent: ByMethod<()>,
    pub(super) config: ServiceConfig,
    pub(super) hook: ResponseHook<Code>,
    /// `None` unless the channel is a pool.
    pub(super) router_factory: Option<RouterFactory>,
}

impl GrpcRetryConfig {
    pub(super) fn create_policy(&self, request: &mut Replayable) -> GrpcRequestPolicy {
        let time_waited = TimeWaited::take(request);
        let path = request.uri().path();
        let method = self.config.methods.get(path).copied().unwrap_or_default();
        let idempotent = self.idempotent.get(path).is_some();
        let is_repeatable = idempotent || method.policy.is_some();
        GrpcRequestPolicy {
            router: self.router_factory.as_ref().map(|factory| (factory.0)(is_repeatable)),
            method,
            throttle: self.config.throttle,
            hook: self.hook.clone(),
            idempotent,
            caller_timeout: timeout::read_header(request.headers()),
            time_waited,
            upload: request.body().upload(),
            body_usage: None,
            header_deadline: Timestamp::MAX,
            attempt_count: 0,
            attempts_at_pushback: 0,
            has_transparent_retry: true,
            is_retry_refused: false,
            should_drain_throttle: false,
        }
    }
}

impl CloneStrategy<Replayable> for GrpcRetryConfig {
    type RequestPolicy = GrpcRequestPolicy;

    fn clone_request(&self, request: &Replayable) -> Option<Replayable> {
        Some(Replay::rewind(request))
    }
}

/// A request extension that passes the retry layer's state for an attempt to an inner breaker.
#[derive(Clone)]
pub(super) struct AttemptInfo {
    pub(super) upload: Option<Arc<Upload>>,
    pub(super) deadline: Timestamp,
    pub(super) has_short_deadline: bool,
    /// True if the server's pushback set the time of this attempt.
    pub(super) follows_pushback: bool,
    /// The `grpc-timeout` that the caller set.
    pub(super) caller_timeout: Option<Duration>,
}

/// The retry policy and attempt history of one gRPC call.
#[derive(Debug)]
pub struct GrpcRequestPolicy {
    method: MethodConfig,
    router: Option<Box<dyn ChannelRouter>>,
    /// The throttle of the service config.
    throttle: Option<Throttle>,
    hook: ResponseHook<Code>,
    idempotent: bool,
    caller_timeout: Option<Duration>,
    /// The time that the call has waited at the breaker.
    time_waited: Duration,
    pub(super) upload: Option<Arc<Upload>>,
    /// The request body usage of the latest attempt.
    body_usage: Option<Arc<BodyUsage>>,
    /// The time at which the `grpc-timeout` of the latest attempt expires.
    header_deadline: Timestamp,
    /// The number of attempts so far, excluding the transparent retry.
    attempt_count: u32,
    /// The value of `attempt_count` at the last pushback, which restarts the backoff.
    attempts_at_pushback: u32,
    has_transparent_retry: bool,
    is_retry_refused: bool,
    should_drain_throttle: bool,
}

impl GrpcRequestPolicy {
    /// Returns the status codes that the service config retries.
    pub(super) fn codes(&self) -> Option<Codes> {
        self.method.policy.map(|policy| policy.codes)
    }

    fn is_opted_in(&self) -> bool {
        self.idempotent || self.method.policy.is_some()
    }

    fn can_resend(&self) -> bool {
        !self.is_retry_refused && self.upload.as_ref().is_none_or(|upload| upload.is_replayable())
    }

    /// Returns whether `failure` proves that the server did not process the stream. The handler of
    /// a streaming method starts at the request headers, so an unsent message is not proof.
    fn was_unprocessed(&self, failure: TransportFailure) -> bool {
        self.body_usage.as_ref().is_some_and(|usage| match failure {
            TransportFailure::RefusedStream => true,
            TransportFailure::GoAway => usage.was_polled(),
            TransportFailure::Canceled => !usage.was_inspected(),
            _ => false,
        })
    }

    /// Returns whether `outcome` is tonic's report that `grpc-timeout` expired. tonic's timer, in
    /// the client or the server, fires before this layer's equal timer and reports CANCELLED.
    fn is_deadline_cancellation<B>(&self, outcome: &Result<Response<B>, Error>) -> bool {
        let cancelled = get_outcome_code(outcome) == Some(Code::Cancelled);
        (cancelled || outcome.as_ref().is_err_and(is_tonic_timeout))
            && Timestamp::now() >= self.header_deadline
    }

    fn is_retryable_outcome<B>(&self, outcome: &Result<Response<B>, Error>, class: Class) -> bool {
        match (self.codes(), get_outcome_code(outcome), outcome) {
            // The response has begun, which commits the call.
            (_, None, _) => false,
            (.., Err(error)) if error.is_load_shed() => false,
            (Some(codes), Some(code), _) => codes.contains(code),
            // A timeout is `Ignored` while the request stream is idle, but the server may be
            // unresponsive, so the timeout is still retried.
            (.., Err(error)) => {
                class.is_retryable()
                    || error.is_layer_timeout()
                    || error.kind() == ErrorKind::CircuitOpen
            }
            (_, Some(code), Ok(response)) => match get_override(&self.hook, response.headers()) {
                Some(verdict) => verdict.class.is_retryable(),
                None => matches!(code, Code::Unavailable | Code::ResourceExhausted),
            },
        }
    }
}

impl<B> RequestPolicy<Replayable, Response<B>> for GrpcRequestPolicy {
    fn adjust_budget(&self, budget: &mut RetryBudget) {
        budget.remove_preset_deadline();
        budget.throttle = self.throttle.or(budget.throttle);
        if let Some(policy) = self.method.policy {
            budget.max_attempts = policy.max_attempts;
            budget.backoff = policy.backoff;
            budget.throttle = self.throttle;
            budget.attempt_timeout = match (policy.hedge_after, budget.attempt_timeout) {
                (Some(delay), _) => AttemptTimeout::Hedge(delay),
                (None, AttemptTimeout::Hedge(_)) => AttemptTimeout::Each(Duration::MAX),
                (None, timeout) => timeout,
            };
        }
        budget.max_attempts =
            budget.max_attempts.saturating_add((!self.has_transparent_retry).into());
        budget.deadline = self.method.timeout.unwrap_or(budget.deadline);
        if let Some(timeout) = self.caller_timeout.filter(|&timeout| timeout < budget.deadline) {
            budget.set_caller_deadline(timeout);
        }
    }

    fn router(&mut self) -> Option<&mut dyn Router> {
        self.router.as_deref_mut().map(|router| router as _)
    }

    fn is_safe_to_hedge(&self) -> bool {
        self.idempotent && self.method.policy.is_none()
    }

    fn get_time_waited(&self) -> Duration {
        self.time_waited
    }

    fn get_setting_name(&self, limit: TimeLimit) -> &'static str {
        match limit {
            TimeLimit::Deadline => "`retry_budget`, the service config or `Request::set_timeout`",
            TimeLimit::Attempt => "`attempt_timeout` in `retry_budget`",
        }
    }

    fn record_request(&self, request: &Replayable, span: &tracing::Span) {
        span.record("rpc.method", request.uri().path().trim_start_matches('/'));
        span.record("server.address", request.uri().host());
    }

    fn get_status(&self, response: &Response<B>) -> Option<Cause<'static>> {
        Some(super::status::get_response_status(response))
    }

    fn on_attempt_end(&mut self, outcome: &mut Result<Response<B>, Error>, number: u32) {
        if let Ok(response) = outcome {
            crate::transport::attempt::Attempt::insert_if_retry(response.extensions_mut(), number);
        }
    }

    fn prepare_attempt(&mut self, request: &mut Replayable, attempt: Attempt) {
        self.body_usage = Some(request.body_mut().track_usage());
        crate::transport::attempt::Attempt::insert_if_retry(
            request.extensions_mut(),
            attempt.number,
        );
        if let Some(router) = &self.router {
            router.insert_channel(request.extensions_mut());
        }
        let headers = request.headers_mut();
        if let Some(time) = attempt.deadline.remaining(attempt.started_at) {
            self.header_deadline = attempt.started_at + timeout::write_header(headers, time);
        }
        if self.attempt_count > 0 {
            let _ = headers.try_insert("grpc-previous-rpc-attempts", self.attempt_count.into());
        }
        let follows_pushback =
            self.attempt_count > 0 && self.attempt_count == self.attempts_at_pushback;
        self.attempt_count += 1;
        request.extensions_mut().insert(AttemptInfo {
            upload: self.upload.clone(),
            deadline: attempt.deadline,
            has_short_deadline: attempt.has_short_deadline,
            follows_pushback,
            caller_timeout: self.caller_timeout,
        });
    }

    fn decide_retry(
        &mut self,
        outcome: &mut Result<Response<B>, Error>,
        verdict: &mut Verdict,
    ) -> RetryDecision {
        if self.is_deadline_cancellation(outcome) {
            *outcome = Err(Error::timeout(Class::Transient, 1));
        }
        let mut is_unprocessed = false;
        let mut is_unsent = false;
        match outcome {
            Err(error) => {
                self.upload.iter().for_each(|upload| upload.attribute_to_caller(error));
                *verdict = error.verdict();
                let failure = TransportFailure::from_error(error);
                is_unprocessed = self.was_unprocessed(failure);
                is_unsent =
                    failure == TransportFailure::Connect || error.kind() == ErrorKind::CircuitOpen;
                // The retry may reach another endpoint, so ignore the cooldown of this endpoint's
                // breaker.
                verdict.delay = PackedDuration::NONE;
            }
            Ok(response) => match parse_pushback(response.headers()) {
                Some(Pushback::After(_)) => self.attempts_at_pushback = self.attempt_count,
                Some(Pushback::Never) => self.is_retry_refused = true,
                None => {}
            },
        }
        let repeatable = self.is_opted_in() || is_unprocessed || is_unsent;
        if is_unprocessed && self.has_transparent_retry && self.can_resend() {
            self.has_transparent_retry = false;
            self.attempt_count -= 1;
            self.should_drain_throttle = false;
            return RetryDecision::Transparent;
        }
        let is_retryable_outcome = self.is_retryable_outcome(outcome, verdict.class);
        let is_caller_error = self.upload.as_ref().is_some_and(|upload| upload.has_failed());
        self.should_drain_throttle = is_retryable_outcome && self.is_opted_in() && !is_caller_error;
        match is_retryable_outcome {
            true if repeatable && self.can_resend() => RetryDecision::Allowed,
            true if repeatable || outcome.is_err() => RetryDecision::RequestNotRepeatable,
            _ => RetryDecision::OutcomeNotRetryable,
        }
    }

    fn has_transparent_retry(&self) -> bool {
        self.has_transparent_retry
    }

    fn get_backoff_index(&self, _: u32) -> u32 {
        self.attempt_count.saturating_sub(self.attempts_at_pushback)
    }

    fn may_hedge(&self) -> bool {
        self.is_opted_in() && self.can_resend()
    }

    fn should_drain_throttle(&self) -> bool {
        self.should_drain_throttle
    }

    fn get_body_owner(&self) -> Option<u32> {
        self.upload.as_ref()?.exclusive_reader()
    }

    fn declare_winner(&self, attempt: u32) {
        self.upload.iter().for_each(|upload| upload.declare_winner(attempt));
    }

    fn claim_body(&mut self, request: &Replayable) -> bool {
        request.body().claim_body()
    }
}
