//! The handle of a single breaker.

use std::fmt;
use std::sync::Arc;

use super::circuit::Summary;
use super::config::BreakerConfig;
use super::group::Group;
use super::permit::Permit;
use super::snapshot::{BreakerSnapshot, CircuitState};
use crate::error::Error;
use crate::event::{Emitter, Event};
use crate::sync::sharded_arc::ShardedArc;

/// A named circuit breaker. Its clones, and all layers that use them, share one state.
///
/// A breaker also works without Tower and without a runtime:
///
/// ```
/// use tower_ballast::{BreakerConfig, CircuitBreaker, Class};
///
/// let breaker = CircuitBreaker::new("disk", BreakerConfig::default());
/// if let Ok(permit) = breaker.try_acquire() {
///     let readable = std::fs::metadata(".").is_ok();
///     permit.record(if readable { Class::Success } else { Class::Transient });
/// }
/// ```
#[derive(Clone)]
pub struct CircuitBreaker(pub(crate) ShardedArc<Arc<Group<()>>>);

impl CircuitBreaker {
    /// Creates a closed breaker. `name` appears in its errors and events.
    pub fn new(name: impl Into<String>, config: BreakerConfig) -> Self {
        Self::with_emitter(Emitter::new(name), config)
    }

    pub(crate) fn with_emitter(events: Emitter, config: BreakerConfig) -> Self {
        Self(Group::shared(events, config, None))
    }

    /// Returns the name of the breaker.
    pub fn name(&self) -> &str {
        self.0.events.label().name()
    }

    /// Acquires a permit for one call.
    ///
    /// # Errors
    ///
    /// Returns [`CircuitOpen`](crate::ErrorKind::CircuitOpen) if the breaker is open, or is
    /// half-open with no free probe slot.
    #[inline]
    pub fn try_acquire(&self) -> Result<Permit, Error> {
        Permit::acquire(&self.0, ())
    }

    /// Returns the current state, without side effects.
    pub fn state(&self) -> CircuitState {
        let is_closed = self.0.load_summary(&()).has_flag(Summary::CLOSED);
        if is_closed { CircuitState::Closed } else { self.snapshot().state }
    }

    /// Returns true if the breaker rejects all calls other than probes.
    #[cfg(feature = "cycle")]
    pub(crate) fn rejects(&self) -> bool {
        self.0.load_summary(&()).has_flag(Summary::REJECTING)
    }

    /// Returns an address that is the same for all clones, and unique while any clone exists.
    #[cfg(feature = "cycle")]
    pub(crate) fn get_address(&self) -> usize {
        Arc::as_ptr(&*self.0).addr()
    }

    /// Returns the current state with its counters and times.
    pub fn snapshot(&self) -> BreakerSnapshot {
        self.0.snapshot(&())
    }

    /// Opens the breaker until [`reset`](Self::reset) is called.
    pub fn force_open(&self) {
        self.0.force_open(&());
    }

    /// Closes the breaker and clears its counters. If it was already closed, the outcomes of
    /// in-flight calls still count.
    pub fn reset(&self) {
        self.0.reset(&());
    }

    /// Replaces the configuration and keeps the state.
    ///
    /// A window whose size changes is cleared. A running cooldown is limited to the new maximum
    /// cooldown, or to `pace_probes` if that is longer.
    pub fn set_config(&self, config: BreakerConfig) {
        self.0.set_config(config);
    }

    /// Calls `listener` on each state change.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.0.events.subscribe(listener);
    }
}

impl fmt::Debug for CircuitBreaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CircuitBreaker").field(&self.name()).field(&self.state()).finish()
    }
}
