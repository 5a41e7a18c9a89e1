//! Records a call of a protocol whose response has a head and a streamed body.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tower_service::Service;

use super::circuit::Summary;
use super::future::BreakerFuture;
use super::group::{HasGroup, Report};
use super::guard::CallGuard;
use super::latency::Phase;
use super::layer_state::LayerState;
use super::outage::FailureSite;
use super::route::AsRoute;
use crate::classify::AsResponse;
use crate::error::class::{Class, Verdict};
use crate::error::{BoxError, Error};
use crate::event::Cause;
use crate::time::Timestamp;

/// What the protocol knows about a response head or an error.
pub(crate) struct HeadOutcome {
    pub(crate) class: Class,
    pub(crate) site: FailureSite,
    /// The status of the response, or `None` for an error.
    pub(crate) status: Option<Cause<'static>>,
    /// The timeout that the caller set, if the outcome reports that a timeout expired.
    pub(crate) expired_timeout: Option<Duration>,
    /// The kind of the response body, or `None` if no body can change the class.
    pub(crate) body: Option<Phase>,
}

/// A call whose response head was healthy and whose body is still streaming. Dropping the guard
/// records the call.
pub(crate) struct StreamingCallGuard<R: ?Sized, B: HasGroup> {
    guard: CallGuard<LayerState<R, B>>,
    /// The verdict of the response head, until `end_body` or `set_class` replaces it.
    provisional_verdict: Verdict,
    phase: Phase,
    /// When the response head arrived, if the call is timed for the slow-call rule or sampled.
    head_received_at: Option<Timestamp>,
    is_sampled: bool,
    /// Since when the reader has been waiting for the next frame.
    pending_since: Option<Timestamp>,
    /// True if a timeout, and not the server, ended the body.
    has_timed_out: bool,
}

impl<R: ?Sized, B: HasGroup> StreamingCallGuard<R, B> {
    /// Sets the class that is recorded when the guard is dropped.
    pub(crate) fn set_class(&mut self, class: Class) {
        self.provisional_verdict = class.into();
    }

    pub(crate) fn record_pending(&mut self) {
        self.pending_since.get_or_insert_with(Timestamp::now);
    }

    pub(crate) fn record_data(&mut self) {
        self.pending_since = None;
    }

    /// Returns whether the call has run for so long that the caller's `timeout` may have ended it.
    pub(crate) fn has_reached(&self, timeout: Duration) -> bool {
        self.guard.has_reached(timeout)
    }

    /// Records the call because its body has ended. `class` replaces the class of the head, and
    /// `trailer_status` is the status in the trailers, if any.
    pub(crate) fn end_body(
        &mut self,
        class: Option<Class>,
        trailer_status: Option<Cause<'static>>,
        has_timed_out: bool,
    ) {
        if let Some(class) = class {
            self.set_class(class);
        }
        self.has_timed_out = has_timed_out;
        if !has_timed_out {
            self.pending_since = None;
        }
        if let Some(head_received_at) = self.head_received_at
            && self.is_sampled
            && self.provisional_verdict.class == Class::Success
        {
            self.guard.record_latency(self.phase, head_received_at);
        }
        self.record_call(trailer_status);
    }

    /// Returns the report of a body that the caller cancelled, unless the class of the head stands.
    fn report_cancellation(&self) -> Option<Report<'static>> {
        let waited = match self.pending_since {
            Some(pending_since) => Timestamp::now() - pending_since,
            None if self.has_timed_out => Duration::ZERO,
            None => return None,
        };
        let class = self.guard.classify_cancellation(self.phase, waited)?;
        let report = Report {
            site: FailureSite::Body,
            ..Report::from_text(class, "the response body stalled")
        };
        (class.is_failure() || self.has_timed_out).then_some(report)
    }

    fn record_call(&mut self, trailer_status: Option<Cause<'static>>) {
        if let Some(token) = &mut self.guard.token
            && let Some(head_received_at) = self.head_received_at
            && token.summary.has_flag(Summary::TIMED)
        {
            // Exclude the body's duration from the latency, so that a long stream is not slow.
            token.started_at = token.started_at + (Timestamp::now() - head_received_at);
        }
        let cause =
            trailer_status.or(Some(Cause::Text("the response body was incomplete or invalid")));
        let report = Report { cause, ..Report::new(self.provisional_verdict, None) };
        self.guard.record_outcome(self.report_cancellation().unwrap_or(report));
    }
}

impl<R: ?Sized, B: HasGroup> Drop for StreamingCallGuard<R, B> {
    fn drop(&mut self) {
        if self.guard.token.is_some() {
            self.record_call(None);
        }
    }
}

impl<H: HasGroup> CallGuard<H> {
    fn has_flag(&self, flag: u64) -> bool {
        self.token.is_some_and(|token| token.summary.has_flag(flag))
    }

    fn elapsed(&self) -> Duration {
        self.token.and_then(|token| token.elapsed(Timestamp::now)).unwrap_or_default()
    }

    /// An earlier timeout error is not the caller's: it is a connect timeout, or the server's.
    fn has_reached(&self, timeout: Duration) -> bool {
        self.has_flag(Summary::HAS_WAITED | Summary::WAS_DELAYED) || self.elapsed() >= timeout / 2
    }

    fn classify_cancellation(&self, phase: Phase, waited: Duration) -> Option<Class> {
        self.owner.group().classify_cancellation(&self.key, self.route.as_route(), phase, waited)
    }

    fn record_latency(&self, phase: Phase, started_at: Timestamp) {
        self.owner.group().record_latency(&self.key, self.route.as_route(), phase, started_at);
    }

    /// Returns true if the call is recorded when its body ends.
    ///
    /// A probe is recorded immediately, so that an endless stream cannot keep the breaker open. The
    /// exception is an outage of stalling bodies, in which a head proves nothing.
    fn awaits_body(&self) -> bool {
        !self.is_probe() || self.owner.group().is_body_stalling(&self.key)
    }
}

impl<R: ?Sized, B: HasGroup> CallGuard<LayerState<R, B>> {
    fn into_streaming(mut self, verdict: Verdict, phase: Phase) -> StreamingCallGuard<R, B> {
        let is_sampled = self.has_flag(Summary::IS_SAMPLED) && verdict.class == Class::Success;
        if let Some(token) = self.token.filter(|_| is_sampled) {
            self.record_latency(Phase::Response, token.started_at);
        }
        if let Some(token) = &mut self.token {
            token.summary = token.summary.with_flag(Summary::IS_SAMPLED, false);
        }
        StreamingCallGuard {
            head_received_at: (is_sampled || self.has_flag(Summary::TIMED)).then(Timestamp::now),
            guard: self,
            provisional_verdict: verdict,
            phase,
            is_sampled,
            pending_since: None,
            has_timed_out: false,
        }
    }
}

impl<S: Service<Req>, Req, R: ?Sized, B: HasGroup> BreakerFuture<S, Req, R, B> {
    /// Starts timing the call, so that it can be sampled even if its head is never pending.
    pub(crate) fn start_timing(&mut self) {
        if let Some(guard) = self.unpinned_guard_mut() {
            guard.mark_pending();
        }
    }

    /// Records a call that is about to be dropped, if `classify` returns a class. Otherwise it is
    /// recorded as a dropped call.
    pub(crate) fn record_before_drop(
        self: Pin<&mut Self>,
        classify: impl FnOnce() -> Option<Class>,
    ) {
        if let Some(guard) = self.guard_mut()
            && let Some(class) = classify()
        {
            guard.record_outcome(Report::from_cancellation(class));
        }
    }
}

/// A response, with a guard if the call is not recorded yet. The guard is boxed, because it becomes
/// part of the response, which every outer layer moves.
type StreamingResult<Res, R, B> = Result<(Res, Option<Box<StreamingCallGuard<R, B>>>), Error>;

impl<S, Req, R, B> BreakerFuture<S, Req, R, B>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    R: AsResponse<S::Response> + ?Sized,
    B: HasGroup,
{
    /// Like `poll`, but if the response is healthy and has a body, returns a guard instead of
    /// recording the call. `inspect` receives the result and the classifier's class.
    pub(crate) fn poll_streaming(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        inspect: impl FnOnce(&Result<S::Response, Error>, Class) -> HeadOutcome,
    ) -> Poll<StreamingResult<S::Response, R, B>> {
        let mut verdict = Class::Success.into();
        let result = ready!(self.as_mut().poll_classified(cx, &mut verdict));
        let Some(mut guard) = self.guard_mut().take() else {
            return Poll::Ready(result.map(|response| (response, None)));
        };
        let error = result.as_ref().err();
        verdict = error.map_or(verdict, Error::verdict);
        let head = inspect(&result, verdict.class);
        verdict.class = head
            .expired_timeout
            .filter(|&timeout| guard.has_reached(timeout))
            .and_then(|_| guard.classify_cancellation(Phase::Response, guard.elapsed()))
            .unwrap_or(head.class);
        let streaming_guard = match head.body {
            Some(phase) if verdict.class.is_healthy() && guard.awaits_body() => {
                Some(Box::new(guard.into_streaming(verdict, phase)))
            }
            _ => {
                guard.record_outcome(Report {
                    verdict,
                    error,
                    cause: head.status,
                    site: head.site,
                });
                None
            }
        };
        Poll::Ready(result.map(|response| (response, streaming_guard)))
    }
}
