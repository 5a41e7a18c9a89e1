//! The handle of a set of keyed breakers.

use std::fmt;
use std::sync::Arc;

use super::config::BreakerConfig;
use super::group::Group;
use super::permit::Permit;
use super::snapshot::{BreakerSnapshot, CircuitState};
use crate::error::Error;
use crate::error::config::{ConfigError, require};
use crate::event::{Emitter, Event};
use crate::sync::bounded_map::{BoundedMap, DEFAULT_CAPACITY, Key};
use crate::sync::sharded_arc::ShardedArc;

/// One breaker for each endpoint, shard or tenant. Clones share the breakers.
///
/// A key is tracked from its first failure, or from its first call under a rate rule. At capacity,
/// healthy and idle keys are evicted first. An open breaker is not evicted until it has had no
/// probe for one hour. While all tracked breakers are open, calls for new keys are admitted without
/// being tracked.
///
/// Errors and logs contain the `Debug` output of a key, so do not use a secret as a key.
///
/// ```
/// use tower_ballast::{BreakerConfig, CircuitBreakers, CircuitState, Class};
///
/// let breakers = CircuitBreakers::new("shards", BreakerConfig::default());
/// for _ in 0..5 {
///     breakers.try_acquire("eu")?.record(Class::Transient);
/// }
/// assert_eq!(breakers.state(&"eu"), CircuitState::Open);
/// assert_eq!(breakers.state(&"us"), CircuitState::Closed);
/// # Ok::<(), tower_ballast::Error>(())
/// ```
pub struct CircuitBreakers<K>(pub(crate) ShardedArc<Arc<Group<K>>>);

impl<K: Key> CircuitBreakers<K> {
    /// Creates breakers for up to 10,000 keys.
    pub fn new(name: impl Into<String>, config: BreakerConfig) -> Self {
        Self::with_emitter(Emitter::new(name), config)
    }

    /// Creates breakers for up to 10,000 keys that emit their events through `events`.
    pub(crate) fn with_emitter(events: Emitter, config: BreakerConfig) -> Self {
        Self(Group::shared(events, config, Some(DEFAULT_CAPACITY)))
    }

    /// Creates breakers for up to `capacity` keys.
    ///
    /// # Errors
    ///
    /// Returns a [`ConfigError`] if `capacity` is 0.
    pub fn with_capacity(
        name: impl Into<String>,
        config: BreakerConfig,
        capacity: usize,
    ) -> Result<Self, ConfigError> {
        require(capacity > 0, "capacity", "at least 1", capacity)?;
        Ok(Self(Group::shared(Emitter::new(name), config, Some(capacity))))
    }

    /// Returns the name that the breakers share.
    pub fn name(&self) -> &str {
        self.0.events.label().name()
    }

    /// Acquires a permit for one call with `key`.
    ///
    /// # Errors
    ///
    /// Returns [`CircuitOpen`](crate::ErrorKind::CircuitOpen) if the breaker of `key` is open, or
    /// is half-open with no free probe slot.
    #[inline]
    pub fn try_acquire(&self, key: K) -> Result<Permit<K>, Error> {
        Permit::acquire(&self.0, key)
    }

    /// Returns the state of `key`, without side effects. An untracked key is `Closed`.
    pub fn state(&self, key: &K) -> CircuitState {
        self.snapshot(key).state
    }

    /// Returns the state of `key` with its counters and times.
    pub fn snapshot(&self, key: &K) -> BreakerSnapshot {
        self.0.snapshot(key)
    }

    /// Returns every tracked key with its snapshot.
    pub fn snapshots(&self) -> Vec<(K, BreakerSnapshot)> {
        self.0.snapshots()
    }

    /// Returns the number of tracked keys. A key is tracked from its first failure, or from its
    /// first call under a rate rule.
    pub fn len(&self) -> usize {
        self.0.table().map_or(0, BoundedMap::len)
    }

    /// Returns true if no key is tracked.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Opens the breaker of `key` until [`reset`](Self::reset) is called. The key is inserted even
    /// if that exceeds the capacity.
    pub fn force_open(&self, key: &K) {
        self.0.force_open(key);
    }

    /// Closes the breaker of `key` and clears its counters.
    pub fn reset(&self, key: &K) {
        self.0.reset(key);
    }

    /// Replaces the configuration of all keys that have no override, and keeps their state.
    pub fn set_config(&self, config: BreakerConfig) {
        self.0.set_config(config);
    }

    /// Overrides the configuration of `key`, or removes the override if `config` is `None`.
    ///
    /// A key with an override is never evicted, and is inserted even if that exceeds the capacity.
    pub fn override_config(&self, key: &K, config: impl Into<Option<BreakerConfig>>) {
        self.0.override_config(key, config.into());
    }

    /// Calls `listener` on each state change of any key.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.0.events.subscribe(listener);
    }
}

impl<K> Clone for CircuitBreakers<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Key> fmt::Debug for CircuitBreakers<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CircuitBreakers").field(&self.name()).field(&self.len()).finish()
    }
}
