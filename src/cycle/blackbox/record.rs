//! The records of a black box.

use std::fmt::{self, Write};
use std::time::SystemTime;

use crate::cycle::single_line::SingleLine;

/// The severity of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// A step in a recovery.
    Info,
    /// A transient failure, a dropped command, or a breaker that opens.
    Warning,
    /// Any other failure, including a panic.
    Error,
    /// The failure of a safety node or of a safe state, a fatal failure, or an emergency.
    Critical,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
            Self::Critical => "critical",
        })
    }
}

/// An event that the black box records. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BlackBoxEvent {
    /// A node failed or panicked.
    NodeError {
        /// The name of the node.
        name: String,
        /// The error and its sources, truncated to 1 KiB.
        error: String,
        /// How serious the failure is.
        severity: Severity,
    },
    /// A safety node or a gate vetoed.
    Veto {
        /// The name of the node.
        name: String,
        /// The reason for the veto, truncated to 1 KiB.
        reason: String,
    },
    /// A node's breaker or failure policy changed state.
    Transition {
        /// The name of the node.
        name: String,
        /// `opened`, `probing`, `reopened`, `closed`, `suppressed`, `restarting` or `resumed`.
        change: String,
    },
    /// Emergency mode began.
    EmergencyBegan {
        /// The safety nodes whose breakers were open. It is empty if the emergency was requested.
        open_safety_circuits: Vec<String>,
    },
    /// Emergency mode ended.
    EmergencyEnded,
    /// A node's failure policy stopped the scheduler.
    FatalStop {
        /// The name of the node.
        name: String,
    },
    /// The scheduler has shut its nodes down.
    Shutdown,
}

impl fmt::Display for BlackBoxEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = SingleLine(f);
        match self {
            Self::NodeError { name, error, severity } => {
                write!(line, "{name} failed ({severity}): {error}")
            }
            Self::Veto { name, reason } => write!(line, "{name} vetoed: {reason}"),
            Self::Transition { name, change } => write!(line, "{name}: {change}"),
            Self::EmergencyBegan { open_safety_circuits } if open_safety_circuits.is_empty() => {
                line.write_str("emergency began")
            }
            Self::EmergencyBegan { open_safety_circuits } => {
                write!(line, "emergency began: {}", open_safety_circuits.join(", "))
            }
            Self::EmergencyEnded => line.write_str("emergency ended"),
            Self::FatalStop { name } => write!(line, "fatal stop: {name}"),
            Self::Shutdown => line.write_str("shut down"),
        }
    }
}

/// An event, and when it happened. It displays as one line: `tick 7: cam failed (error): no lens`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The tick of the first occurrence.
    pub tick_id: u64,
    /// The system time of the first occurrence.
    pub time: SystemTime,
    /// What happened.
    pub event: BlackBoxEvent,
    /// The number of times that the same error or veto recurred. It is 0 for a single occurrence.
    pub repeat_count: u64,
    /// The tick of the last occurrence.
    pub last_tick_id: u64,
}

impl Record {
    /// Returns whether the event is an error, a veto, a trip, an emergency or a fatal stop.
    pub fn is_anomaly(&self) -> bool {
        match &self.event {
            BlackBoxEvent::Transition { change, .. } => change == "opened",
            BlackBoxEvent::EmergencyEnded | BlackBoxEvent::Shutdown => false,
            _ => true,
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tick {}: {}", self.tick_id, self.event)?;
        if self.repeat_count > 0 {
            write!(f, " ({} more until tick {})", self.repeat_count, self.last_tick_id)?;
        }
        Ok(())
    }
}
