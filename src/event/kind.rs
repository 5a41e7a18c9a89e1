//! The events that the layers emit.

use std::time::Duration;

use super::cause::{Cause, format_cause};
use super::coverage::Coverage;
use crate::error::Error;

/// An action of a layer. Each event goes to `tracing`, and to the listeners given to `subscribe`.
///
/// A listener runs on the calling task, after the state change and with no lock held. It may call
/// the breaker or handler that emitted the event. A panic in a listener affects neither the call
/// nor other listeners.
///
/// ```
/// use std::sync::mpsc;
/// use tower_ballast::{BreakerConfig, CircuitBreaker};
///
/// let (sender, receiver) = mpsc::channel();
/// let breaker = CircuitBreaker::new("prices", BreakerConfig::network());
/// breaker.subscribe(move |event| _ = sender.send(format!("{} {}", event.name, event.kind.name())));
///
/// breaker.force_open();
/// assert_eq!(receiver.try_recv().unwrap(), "prices opened");
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// The name of the breaker, node or layer.
    pub name: &'a str,
    /// The key of a keyed breaker, as its `Debug` prints it.
    pub key: Option<&'a str>,
    /// What happened.
    pub kind: EventKind,
    /// The error that caused the event. It is `None` if the cause was a response or a command;
    /// [`describe_cause`](Self::describe_cause) covers those too.
    pub error: Option<&'a Error>,
    /// The calls that a breaker rejects after this event. It is `None` if the breaker is closed,
    /// and for the events of other layers.
    pub coverage: Option<&'a Coverage>,
    /// Takes precedence over `error` in `describe_cause`.
    pub(crate) cause: Option<Cause<'a>>,
}

impl Event<'_> {
    /// Returns the cause as text: the status of the response, the whole source chain of the error,
    /// or the command that opened the breaker. It is `None` if no cause is known.
    ///
    /// The text is truncated to 1 KiB, and a URL in it has no user info, path or query.
    pub fn describe_cause(&self) -> Option<String> {
        format_cause(self.error, self.cause)
    }
}

/// The type of an [`Event`]. Healthy calls and rejections do not emit events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// An attempt failed, and another will follow.
    Retrying {
        /// The number of the failed attempt, counting from 1.
        attempt: u32,
        /// The delay before the next attempt.
        delay: Duration,
    },
    /// An attempt is slow, and another starts concurrently.
    Hedging {
        /// The number of the slow attempt, counting from 1.
        attempt: u32,
    },
    /// A retryable failure was not retried.
    GaveUp {
        /// The number of attempts that were made.
        attempts: u32,
        /// Why there was no further attempt.
        reason: GiveUpReason,
    },
    /// A breaker tripped or was forced open.
    Opened {
        /// The number of consecutive failures before the trip.
        failures: u32,
        /// How long the breaker stays open. `None` means until it is reset.
        cooldown: Option<Duration>,
    },
    /// A breaker's cooldown is over, and it has admitted a probe.
    Probing {
        /// The time since the trip.
        downtime: Duration,
        /// The number of the probing round since the trip, counting from 1.
        attempt: u32,
    },
    /// A probe failed, and the breaker is open again.
    Reopened {
        /// How long the breaker stays open. `None` means until it is reset.
        cooldown: Option<Duration>,
    },
    /// A breaker closed.
    Closed {
        /// The time since the trip.
        downtime: Duration,
        /// The number of successful probes, which is 0 after a reset.
        probe_successes: u32,
    },
    /// A call or a restart failed under a failure policy.
    Failed,
    /// A skip policy began to reject calls.
    Suppressed {
        /// How long the policy rejects calls.
        hold: Duration,
    },
    /// A restart policy began to reject calls.
    Restarting {
        /// The number of the restart, counting from 1.
        restart: u32,
        /// The delay before the restart.
        hold: Duration,
    },
    /// A failure policy admits calls again.
    Resumed,
    /// A failure policy stopped its service permanently.
    Stopped,
    /// Last-good replaced a failure with a stored value.
    ServedStale {
        /// The age of the value.
        age: Duration,
    },
    /// Last-good replaced a failure with its last resort.
    ServedLastResort,
    /// A limiter has started to apply a learned rate or concurrency limit to a key.
    LimitApplied,
    /// A limiter no longer applies a learned limit to a key.
    LimitLifted,
    /// Most recent calls to the endpoint of a pool have failed. The key is the endpoint's name.
    EndpointFailing,
    /// The endpoint of a pool is no longer failing.
    EndpointRecovered,
    /// A scheduler has entered emergency mode, and runs only its safety nodes.
    EmergencyBegan,
    /// A scheduler runs all its nodes again.
    EmergencyEnded,
    /// A state file or a black box file cannot be written. The write is retried each second.
    SaveFailed,
    /// The file is being written again.
    SaveResumed,
    /// An instance cannot use Redis, and continues with local breaker state.
    FleetLost,
    /// An instance can use Redis again.
    FleetRejoined,
    /// A [`Component`](crate::component::Component) from outside this crate changed state.
    Custom {
        /// The name of the event in snake case. It becomes a metric label.
        name: &'static str,
    },
}

impl EventKind {
    /// Returns whether the event is a change of state, as opposed to the outcome of one call.
    pub(crate) fn is_transition(&self) -> bool {
        use EventKind::*;
        !matches!(
            self,
            Retrying { .. }
                | Hedging { .. }
                | GaveUp { .. }
                | Failed
                | ServedStale { .. }
                | ServedLastResort
        )
    }

    /// Returns the name of the variant in snake case, such as `gave_up`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Retrying { .. } => "retrying",
            Self::Hedging { .. } => "hedging",
            Self::GaveUp { .. } => "gave_up",
            Self::Opened { .. } => "opened",
            Self::Probing { .. } => "probing",
            Self::Reopened { .. } => "reopened",
            Self::Closed { .. } => "closed",
            Self::Failed => "failed",
            Self::Suppressed { .. } => "suppressed",
            Self::Restarting { .. } => "restarting",
            Self::Resumed => "resumed",
            Self::Stopped => "stopped",
            Self::ServedStale { .. } => "served_stale",
            Self::ServedLastResort => "served_last_resort",
            Self::LimitApplied => "limit_applied",
            Self::LimitLifted => "limit_lifted",
            Self::EndpointFailing => "endpoint_failing",
            Self::EndpointRecovered => "endpoint_recovered",
            Self::EmergencyBegan => "emergency_began",
            Self::EmergencyEnded => "emergency_ended",
            Self::SaveFailed => "save_failed",
            Self::SaveResumed => "save_resumed",
            Self::FleetLost => "fleet_lost",
            Self::FleetRejoined => "fleet_rejoined",
            Self::Custom { name } => name,
        }
    }
}

/// The reason that a retryable failure was not retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GiveUpReason {
    /// All attempts were used.
    Attempts,
    /// The deadline expired, or would have expired before the next attempt.
    Deadline,
    /// The retry throttle had no tokens.
    Throttle,
    /// An outer breaker was open or probing, or an outer failure policy was rejecting calls.
    Breaker,
    /// The request is not safe to repeat, or cannot be replayed.
    NotRepeatable,
}
