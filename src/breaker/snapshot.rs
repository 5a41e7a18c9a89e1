//! The observable state of a breaker.

use std::time::Duration;

use crate::event::Coverage;

/// The state of a breaker, which determines how it handles the next call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CircuitState {
    /// Calls are admitted.
    #[default]
    Closed,
    /// Calls are rejected.
    Open,
    /// The cooldown has elapsed. A call is admitted as a probe if a probe slot is free.
    HalfOpen,
}

impl CircuitState {
    /// Returns `closed`, `open` or `half_open`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
        }
    }
}

/// The state and counters of a breaker at one point in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BreakerSnapshot {
    /// The state of the breaker.
    pub state: CircuitState,
    /// The number of consecutive failures, including failed probes.
    pub failure_count: u32,
    /// The time since the breaker tripped, or `None` if it is closed.
    pub downtime: Option<Duration>,
    /// The remaining cooldown. `None` if the breaker is not open, or if only a reset can close it.
    pub retry_after: Option<Duration>,
    /// The calls that the breaker rejects, or `None` if it is closed.
    pub coverage: Option<Coverage>,
}
