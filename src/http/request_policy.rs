//! The retry rules of one HTTP call.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, Request, Response, StatusCode, Uri};

use super::connection::{Connection, ProtocolHistory};
use super::exchange::{ClientKind, Exchange, Exchanges};
use super::overrides::{ClientHints, Overrides};
use super::pools::redirect_to;
use super::repeatability::Repeatability;
use super::retry_config::{HttpRetryConfig, Role};
use crate::error::Error;
use crate::error::class::{Class, MIN_COUNTED_TIMEOUT, Verdict};
use crate::event::Cause;
use crate::pool::PoolRouter;
use crate::retry::{
    Attempt, AttemptTimeout, RequestPolicy, RetryBudget, RetryDecision, Router, TimeLimit,
};
use crate::time::{PackedDuration, Timestamp};
use crate::transport::failure::is_connect;
use crate::transport::replay::{Replay, SMALL_CHUNK_BYTES};
use crate::transport::retry_after::parse_retry_after;
use crate::transport::route::TimeWaited;
use crate::transport::upload::Upload;

/// The delay after which a safe request starts a backup attempt under the preset budget.
const BACKUP_DELAY: Duration = Duration::from_secs(10);
/// The upload time allowed per `SMALL_CHUNK_BYTES` of a body whose progress cannot be observed. It
/// corresponds to 16 KiB per second.
const UNTRACKED_CHUNK_TIME: Duration = Duration::from_secs(4);

/// The retry policy and attempt history of one HTTP call.
#[derive(Debug)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub struct HttpRequestPolicy {
    role: Role,
    client: ClientKind,
    /// `None` unless the client may be hyper-util's.
    protocols: Option<ProtocolHistory>,
    /// True if each response gets the [`Connection`] extension, which the body idle timeout
    /// poisons.
    exposes_connection: bool,
    repeatability: Repeatability,
    is_repeatable: bool,
    /// True if a 429 proves that the server did not process the request.
    trusts_429: bool,
    overrides: Overrides,
    deadline_header: Option<Arc<HeaderName>>,
    /// `None` unless a pool serves the origin.
    router: Option<Box<PoolRouter<Uri>>>,
    /// The time from the start of the call to `overrides.deadline_at`.
    time_to_deadline: Option<Duration>,
    /// The time that the call has waited at the breaker.
    time_waited: Duration,
    /// The number of attempts that an outer `HttpLayer` made before this call.
    outer_attempt_count: u32,
    attempt_count: u32,
    in_flight: Exchanges,
    /// True if the server provably did not process the attempt that ended last.
    was_last_unprocessed: bool,
    /// True if the server may have applied an attempt without reporting its result.
    may_have_applied: bool,
    /// True if any attempt has ended with an outcome other than a connect error.
    has_connected: bool,
    /// The earliest time of the next retry: the maximum over all `Retry-After` headers.
    retry_not_before: Timestamp,
    upload: Option<Arc<Upload>>,
    /// The remaining upload time for a body whose progress cannot be observed.
    untracked_upload_time: Duration,
    /// The time up to which `take_upload_time` has returned upload time.
    upload_counted_until: Timestamp,
}

impl HttpRequestPolicy {
    pub(super) fn new<B>(
        request: &mut Request<B>,
        config: &HttpRetryConfig,
        client: ClientKind,
    ) -> Self {
        let time_waited = TimeWaited::take(request);
        let extensions = request.extensions();
        let overrides: Overrides = extensions.get().copied().unwrap_or_default();
        let hints: ClientHints = extensions.get().copied().unwrap_or_default();
        let outer_attempt = extensions.get::<super::Attempt>();
        let mut repeatability = Repeatability::new(request.method(), request.headers());
        // In a server, the remote client sets `Idempotency-Key`, which does not make the handler
        // idempotent.
        repeatability.is_keyed &= config.role != Role::Server;
        let is_repeatable = overrides.repeatable.unwrap_or(repeatability.is_repeatable());
        Self {
            router: config.pools.create_router(request.uri(), is_repeatable),
            role: config.role,
            client,
            protocols: (config.role == Role::Client).then(|| config.protocols.clone()),
            exposes_connection: config.has_body_timeout,
            repeatability,
            is_repeatable,
            trusts_429: config.retries_writes_on_429,
            overrides,
            deadline_header: config.deadline_header.clone(),
            time_to_deadline: overrides.get_time_to_deadline().map(|time| time + time_waited),
            time_waited,
            outer_attempt_count: outer_attempt.map_or(0, |attempt| attempt.number - 1),
            attempt_count: 0,
            in_flight: Exchanges::default(),
            was_last_unprocessed: false,
            may_have_applied: outer_attempt.is_some(),
            has_connected: false,
            retry_not_before: Timestamp::MIN,
            upload: None,
            untracked_upload_time: UNTRACKED_CHUNK_TIME
                * u32::try_from(hints.body_bytes / SMALL_CHUNK_BYTES).unwrap_or(u32::MAX),
            upload_counted_until: Timestamp::MAX,
        }
    }

    /// Returns whether a retry can follow an attempt that has read part of the body.
    pub(super) fn needs_recording(&self) -> bool {
        self.is_repeatable || self.trusts_429 || self.client != ClientKind::Unknown
    }

    pub(super) fn with_upload(self, upload: Option<Arc<Upload>>) -> Self {
        Self { upload, ..self }
    }

    fn is_replayable(&self) -> bool {
        self.upload.as_ref().is_none_or(|upload| upload.is_replayable())
    }

    /// Returns whether `status` can mean that another attempt with the same idempotency key is
    /// still being processed.
    fn is_key_in_use(&self, status: StatusCode) -> bool {
        let has_other_attempts = self.outer_attempt_count + self.attempt_count > 1;
        status == StatusCode::CONFLICT && self.repeatability.is_keyed && has_other_attempts
    }

    /// Rewrites `outcome` so that a write that may have been applied is not reported as rejected or
    /// unsent.
    fn report_write_outcome<B>(&self, outcome: &mut Result<Response<B>, Error>) {
        match outcome {
            Ok(response) if !self.may_have_applied || !response.status().is_client_error() => {}
            Ok(response)
                if self
                    .repeatability
                    .is_ambiguous_refusal(response.status(), response.headers()) =>
            {
                let delay = PackedDuration::of(parse_retry_after(response.headers()));
                let mut error =
                    Error::from_failed_response(Verdict { class: Class::Ignored, delay });
                error.set_attempts(self.attempt_count);
                error.mark_retries_exhausted();
                error.set_source(format!("the last response was {}", response.status()));
                error.set_write_outcome(true);
                *outcome = Err(error);
            }
            // The first attempt of a hedged write can be refused because of a later one.
            Ok(response) => super::Attempt::insert_if_retry(
                response.extensions_mut(),
                self.outer_attempt_count + self.attempt_count,
            ),
            Err(error) => {
                error.set_write_outcome(self.may_have_applied);
                // Callers take a connect error in the source chain as proof that nothing was sent.
                if self.may_have_applied && self.has_connected && error.causes().any(is_connect) {
                    let root_cause =
                        error.causes().last().map(ToString::to_string).unwrap_or_default();
                    error.set_source(format!("another attempt could not connect: {root_cause}"));
                }
            }
        }
    }
}

/// Sets the header `name` to `limit`, unless it has a smaller number, as from an outer layer.
fn lower_header(headers: &mut HeaderMap, name: &HeaderName, limit: u64) {
    let current = headers.get(name).and_then(|value| value.to_str().ok()?.parse().ok());
    // If the header map is full, send the request without the header instead of failing.
    let _ = headers.try_insert(name, limit.min(current.unwrap_or(limit)).into());
}

impl<B, ResBody> RequestPolicy<Request<Replay<B>>, Response<ResBody>> for HttpRequestPolicy {
    fn adjust_budget(&self, budget: &mut RetryBudget) {
        if self.role == Role::Server && budget.is_layer_default {
            budget.max_attempts = 1;
        }
        if self.role == Role::Server && self.repeatability.is_write {
            budget.remove_preset_deadline();
        }
        let max_attempts = self.overrides.max_attempts.unwrap_or(budget.max_attempts);
        budget.max_attempts = max_attempts.saturating_sub(self.outer_attempt_count);
        if let Some(timeout) = self.overrides.attempt_timeout {
            budget.attempt_timeout = AttemptTimeout::Each(timeout);
        }
        if let Some(deadline) = self.overrides.deadline {
            budget.set_caller_deadline(deadline);
        }
        match self.time_to_deadline {
            Some(time) if time < budget.deadline => budget.set_caller_deadline(time),
            None if !self.repeatability.is_write
                && self.role != Role::Server
                && self.outer_attempt_count == 0 =>
            {
                budget.allow_backup_attempt(BACKUP_DELAY);
            }
            _ => {}
        }
    }

    #[inline]
    fn router(&mut self) -> Option<&mut dyn Router> {
        self.router.as_deref_mut().map(|router| router as _)
    }

    fn is_safe_to_hedge(&self) -> bool {
        !self.repeatability.is_write
    }

    fn get_time_waited(&self) -> Duration {
        self.time_waited
    }

    fn get_latest_deadline(&self) -> Timestamp {
        self.overrides.deadline_at.unwrap_or(Timestamp::MAX)
    }

    fn get_setting_name(&self, limit: TimeLimit) -> &'static str {
        let is_absolute = self.overrides.deadline_at.is_some();
        match limit {
            TimeLimit::Deadline if is_absolute => "`retry_budget` or `Overrides::deadline_at`",
            TimeLimit::Deadline => "`retry_budget` or `Overrides::deadline`",
            TimeLimit::Attempt => "`retry_budget` or `Overrides::attempt_timeout`",
        }
    }

    fn prepare_attempt(&mut self, request: &mut Request<Replay<B>>, attempt: Attempt) {
        self.upload_counted_until = attempt.started_at;
        self.attempt_count = attempt.number;
        if let Some(endpoint) = self.router.as_ref().and_then(|router| router.get_selected()) {
            redirect_to(request, &endpoint.value);
            if self.role != Role::Client {
                request.extensions_mut().get_or_insert_default::<ClientHints>().has_new_uri = true;
            }
        }
        if let Some(name) = self.deadline_header.as_deref()
            && let Some(time) = attempt.deadline.remaining(attempt.started_at)
        {
            lower_header(request.headers_mut(), name, time.as_millis() as u64);
        }
        self.may_have_applied |= !self.in_flight.is_empty();
        let number = self.outer_attempt_count + attempt.number;
        super::Attempt::insert_if_retry(request.extensions_mut(), number);
        self.in_flight.poison_unresponsive();
        // The connection is evidence that the request was sent before a redirect.
        let must_capture = (self.repeatability.is_write || !self.is_repeatable)
            && self.client != ClientKind::Hyper;
        let protocols = self.protocols.clone();
        self.in_flight.insert(Exchange {
            number: attempt.number,
            started_at: attempt.started_at,
            connection: protocols.map(|history| Connection::track(request, history, must_capture)),
            body_usage: self.repeatability.is_write.then(|| request.body_mut().track_usage()),
        });
    }

    fn record_request(&self, request: &Request<Replay<B>>, span: &tracing::Span) {
        span.record("http.request.method", request.method().as_str());
        let resend_count = self.outer_attempt_count + self.attempt_count - 1;
        span.record(
            "http.request.resend_count",
            (resend_count > 0).then_some(i64::from(resend_count)),
        );
        let uri = request.uri();
        let Some(host) = uri.host().filter(|_| self.role != Role::Server) else { return };
        let default_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
        span.record("server.address", host.trim_matches(['[', ']']));
        span.record("server.port", i64::from(uri.port_u16().unwrap_or(default_port)));
        if self.router.is_none() {
            span.record("endpoint", super::origin(uri));
        }
    }

    fn get_status(&self, response: &Response<ResBody>) -> Option<Cause<'static>> {
        Some(Cause::HttpStatus(response.status()))
    }

    fn on_attempt_end(&mut self, outcome: &mut Result<Response<ResBody>, Error>, number: u32) {
        let Some(exchange) = self.in_flight.remove(number) else { return };
        self.was_last_unprocessed = false;
        self.has_connected |= !outcome.as_ref().is_err_and(|error| error.causes().any(is_connect));
        match outcome {
            Ok(response) => {
                self.may_have_applied |= !response.status().is_client_error();
                self.was_last_unprocessed =
                    self.trusts_429 && response.status() == StatusCode::TOO_MANY_REQUESTS;
                if let Some(connection) = &exchange.connection {
                    connection.record_version(response.version());
                }
                let extensions = response.extensions_mut();
                // An inner `HttpLayer` that has retried has set a higher number.
                if extensions.get::<super::Attempt>().is_none() {
                    super::Attempt::insert_if_retry(extensions, self.outer_attempt_count + number);
                }
                if let Some(connection) = exchange.connection.filter(|_| self.exposes_connection) {
                    extensions.insert(connection);
                }
            }
            Err(error) => {
                self.was_last_unprocessed = exchange.was_not_processed(error, self.client);
                self.may_have_applied |= !self.was_last_unprocessed;
                match &exchange.connection {
                    Some(connection) if error.is_timeout() => connection.poison(),
                    _ => exchange.poison_if_unresponsive(),
                }
            }
        }
    }

    fn on_timeout(&mut self) {
        self.in_flight.poison_all();
        self.was_last_unprocessed = false;
        self.may_have_applied = true;
        self.has_connected = true;
    }

    fn on_call_end(&mut self, outcome: &mut Result<Response<ResBody>, Error>) {
        self.in_flight = Exchanges::default();
        if self.repeatability.is_write {
            self.report_write_outcome(outcome);
        }
        if let Err(error) = outcome
            && error.is_layer_timeout()
            && self.overrides.attempt_timeout.is_some_and(|timeout| timeout < MIN_COUNTED_TIMEOUT)
        {
            error.set_class(Class::Ignored.into());
        }
    }

    fn take_upload_time(&mut self, now: Timestamp) -> Duration {
        let time = match &self.upload {
            Some(upload) => upload.progressed_at.load() - self.upload_counted_until,
            None => (now - self.upload_counted_until).min(self.untracked_upload_time),
        };
        self.untracked_upload_time = self.untracked_upload_time.saturating_sub(time);
        self.upload_counted_until = self.upload_counted_until + time;
        time
    }

    fn decide_retry(
        &mut self,
        outcome: &mut Result<Response<ResBody>, Error>,
        verdict: &mut Verdict,
    ) -> RetryDecision {
        match (&self.upload, outcome) {
            (Some(upload), Err(error)) => {
                upload.attribute_to_caller(error);
                *verdict = error.verdict();
            }
            (_, Ok(response)) if self.is_key_in_use(response.status()) => {
                let delay = parse_retry_after(response.headers()).filter(|delay| !delay.is_zero());
                *verdict = Verdict { class: Class::Throttled, delay: PackedDuration::of(delay) };
            }
            // The attempt that is still in flight may be the cause of this refusal.
            (_, Ok(_))
                if verdict.class == Class::Declined
                    && self.repeatability.is_write
                    && !self.in_flight.is_empty() =>
            {
                return RetryDecision::RequestNotRepeatable;
            }
            _ => {}
        }
        if !verdict.class.is_retryable() {
            return RetryDecision::OutcomeNotRetryable;
        }
        // The `Retry-After` of one hedged attempt also delays the retries of the other attempts.
        let now = Timestamp::now();
        self.retry_not_before =
            self.retry_not_before.max(now + verdict.delay().unwrap_or_default());
        if self.retry_not_before > now {
            verdict.delay = PackedDuration::of(Some(self.retry_not_before - now));
        }
        match self.is_replayable() && (self.is_repeatable || self.was_last_unprocessed) {
            true => RetryDecision::Allowed,
            false => RetryDecision::RequestNotRepeatable,
        }
    }

    fn may_hedge(&self) -> bool {
        self.is_repeatable && self.is_replayable()
    }

    fn get_body_owner(&self) -> Option<u32> {
        self.upload.as_ref()?.exclusive_reader()
    }

    fn declare_winner(&self, attempt: u32) {
        self.upload.iter().for_each(|upload| upload.declare_winner(attempt));
    }

    fn claim_body(&mut self, request: &Request<Replay<B>>) -> bool {
        request.body().claim_body()
    }
}
