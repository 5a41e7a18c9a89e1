//! Writes events as `tracing` records.

use std::time::Duration;

use parking_lot::Mutex;
use tracing::Level;

use super::coverage::Coverage;
use super::kind::{Event, EventKind};
use crate::error::text::escape_text;
use crate::time::Timestamp;

/// A failure policy can emit an event for every call, so each limiter allows this many lines a period.
const LINES_PER_PERIOD: u32 = 5;
const PERIOD: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Log {
    failures: Mutex<LogRateLimiter>,
    /// Separate from `failures`, so that a burst of them cannot hide the suspension that they cause.
    suspensions: Mutex<LogRateLimiter>,
}

#[derive(Default)]
pub(crate) struct LogRateLimiter {
    period_start: Timestamp,
    line_count: u32,
    omitted: u64,
}

/// Allows one log line.
pub(crate) struct LogPermit {
    /// The number of lines that were omitted since the last one, if any were.
    pub(crate) omitted: Option<u64>,
}

impl Log {
    pub(super) fn write(&self, event: &Event<'_>) {
        // Not every subscriber escapes string fields, and a remote server can control an error text.
        macro_rules! line {
            ($level:ident, $($rest:tt)+) => {
                tracing::event!(
                    target: "tower_ballast",
                    Level::$level,
                    name = event.name,
                    key = event.key.map(crate::error::label::strip_quotes),
                    error = event.describe_cause().as_deref().map(escape_text),
                    $($rest)+
                )
            };
        }
        macro_rules! limited {
            ($limiter:ident, $level:ident, $($rest:tt)+) => {{
                let allowed = self.$limiter.lock().try_acquire(Timestamp::now());
                if let Some(LogPermit { omitted }) = allowed {
                    line!($level, omitted, $($rest)+)
                }
            }};
        }
        match event.kind {
            EventKind::Retrying { attempt, delay } => line!(DEBUG, attempt, ?delay, "retrying"),
            EventKind::Hedging { attempt } => line!(DEBUG, attempt, "hedging"),
            EventKind::GaveUp { attempts, reason } => line!(DEBUG, attempts, ?reason, "gave up"),
            EventKind::Opened { failures, cooldown } => {
                line!(
                    WARN,
                    failures = (failures > 0).then_some(failures),
                    routes = event.coverage.and_then(Coverage::routes),
                    cooldown = cooldown.map(tracing::field::debug),
                    "circuit opened"
                );
            }
            EventKind::Probing { downtime, attempt } => {
                line!(DEBUG, ?downtime, attempt, "circuit probing");
            }
            EventKind::Reopened { cooldown } => {
                line!(DEBUG, cooldown = cooldown.map(tracing::field::debug), "circuit reopened");
            }
            EventKind::Closed { downtime, probe_successes } => {
                line!(INFO, ?downtime, probe_successes, "circuit closed");
            }
            EventKind::Failed => limited!(failures, WARN, "node failed"),
            EventKind::Suppressed { hold } => limited!(suspensions, WARN, ?hold, "node suppressed"),
            EventKind::Restarting { restart, hold } => {
                limited!(suspensions, WARN, restart, ?hold, "node restarting");
            }
            EventKind::Resumed => limited!(suspensions, INFO, "node resumed"),
            EventKind::Stopped => line!(ERROR, "node stopped"),
            EventKind::ServedStale { age } => line!(DEBUG, ?age, "served stale"),
            EventKind::ServedLastResort => line!(DEBUG, "served the last resort"),
            EventKind::LimitApplied => limited!(suspensions, INFO, "limit applied"),
            EventKind::LimitLifted => limited!(suspensions, INFO, "limit lifted"),
            EventKind::EndpointFailing => line!(WARN, "endpoint failing"),
            EventKind::EndpointRecovered => line!(INFO, "endpoint recovered"),
            EventKind::EmergencyBegan => line!(ERROR, "emergency began"),
            EventKind::EmergencyEnded => line!(INFO, "emergency ended"),
            EventKind::SaveFailed => line!(ERROR, "failed to save"),
            EventKind::SaveResumed => line!(INFO, "saving resumed"),
            EventKind::FleetLost => line!(WARN, "Redis unavailable; using local breaker state"),
            EventKind::Custom { name: event } => line!(INFO, event, "component changed state"),
            EventKind::FleetRejoined => line!(INFO, "fleet rejoined"),
        }
    }
}

impl LogRateLimiter {
    /// Returns `None` if the line must be omitted.
    pub(crate) fn try_acquire(&mut self, now: Timestamp) -> Option<LogPermit> {
        if now - self.period_start >= PERIOD {
            self.period_start = now;
            self.line_count = 0;
        }
        if self.line_count == LINES_PER_PERIOD {
            self.omitted += 1;
            return None;
        }
        self.line_count += 1;
        let omitted = std::mem::take(&mut self.omitted);
        Some(LogPermit { omitted: (omitted > 0).then_some(omitted) })
    }
}
