//! The `tracing` span of one attempt.

use std::time::Duration;

use tracing::field::Empty;
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::span::Entered;
use tracing::{Level, Span};

use crate::error::Error;
use crate::error::class::Class;
use crate::error::text::escape_text;
use crate::event::{Cause, format_cause};

/// An enabled span. If it is dropped without an outcome, it records `cancelled`.
///
/// Integers are recorded as `i64`, because OpenTelemetry has no unsigned attribute type.
pub(super) struct AttemptSpan {
    pub(super) span: Span,
    pub(super) number: u32,
    has_outcome: bool,
}

impl AttemptSpan {
    /// Returns false if no subscriber accepts the level of the span. It costs one atomic load.
    #[inline(always)]
    pub(super) fn is_level_enabled() -> bool {
        Level::DEBUG <= STATIC_MAX_LEVEL && Level::DEBUG <= LevelFilter::current()
    }

    /// Creates the span of attempt `number` of the layer `name`, as a child of the current span.
    /// Returns `None` if the subscriber disables it.
    pub(super) fn new(name: &str, number: u32) -> Option<Self> {
        let span = tracing::debug_span!(
            target: "tower_ballast::attempt",
            "attempt",
            name,
            attempt = i64::from(number),
            endpoint = Empty,
            outcome = Empty,
            cause = Empty,
            retry_delay_ms = Empty,
            server.address = Empty,
            server.port = Empty,
            http.request.method = Empty,
            http.request.resend_count = Empty,
            http.response.status_code = Empty,
            rpc.method = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
        );
        (!span.is_disabled()).then(|| Self { span, number, has_outcome: false })
    }

    pub(super) fn enter(&self) -> Entered<'_> {
        self.span.enter()
    }

    /// Records the `class` of the outcome, with its `error` or the `status` of its response.
    #[cold]
    pub(super) fn record_outcome(
        &mut self,
        class: Class,
        error: Option<&Error>,
        status: Option<Cause<'_>>,
    ) {
        self.has_outcome = true;
        let outcome = match class {
            _ if error.is_some_and(Error::is_timeout) => "timeout",
            Class::Success => "success",
            Class::Transient => "transient",
            Class::Throttled => "throttled",
            Class::Permanent => "permanent",
            Class::Declined => "declined",
            Class::Ignored => "ignored",
        };
        self.span.record("outcome", outcome);
        let status_code: Option<u16> = match status {
            #[cfg(feature = "http")]
            Some(Cause::HttpStatus(status)) => Some(status.as_u16()),
            _ => None,
        };
        self.span.record("http.response.status_code", status_code.map(i64::from));
        if class != Class::Success {
            self.span.record("cause", format_cause(error, status).as_deref().map(escape_text));
        }
        if !class.is_healthy() {
            let status_text = status_code.map(|code| code.to_string());
            self.span.record("error.type", status_text.as_deref().unwrap_or(outcome));
            self.span.record("otel.status_code", "ERROR");
        }
    }

    /// Records the `delay` between this attempt and the next one.
    pub(super) fn record_retry_delay(&self, delay: Duration) {
        self.span.record("retry_delay_ms", delay.as_secs_f64() * 1000.0);
    }
}

impl Drop for AttemptSpan {
    fn drop(&mut self) {
        if !self.has_outcome {
            self.span.record("outcome", "cancelled");
        }
    }
}
