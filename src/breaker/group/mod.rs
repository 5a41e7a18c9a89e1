//! The circuits behind one handle: a single circuit, or one for each tracked key.
//!
//! This file finds and updates circuits. `admission` admits calls, and `outcomes` records them.
//! `control` has the snapshots and the operator commands, and `replication` has the interface for
//! state files and fleets.

mod admission;
mod control;
mod outcomes;
#[cfg(any(feature = "persist", feature = "redis"))]
mod replication;
mod trigger;

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use tokio::sync::Notify;

pub(super) use self::outcomes::Report;
use self::trigger::Trigger;
use super::circuit::{AtomicSummary, Circuit, LockedState, Summary};
use super::config::BreakerConfig;
use super::dyn_group::ErasedGroup;
use super::latency::Latencies;
use super::machine::Transition;
#[cfg(feature = "redis")]
use super::recent_successes::RecentSuccesses;
use super::route::AsRoute;
use crate::error::label::Label;
use crate::event::{Cause, Emitter, EventKind};
use crate::service::dispatch::opaque_debug;
use crate::sync::Mutex;
#[cfg(any(feature = "persist", feature = "redis"))]
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use crate::sync::bounded_map::{BoundedMap, Key};
use crate::sync::versioned::Versioned;
use crate::time::Timestamp;

/// The state that the clones of a `CircuitBreaker` or of `CircuitBreakers` share.
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub struct Group<K> {
    circuits: Circuits<K>,
    /// Incremented on each transition of any circuit.
    epoch: AtomicU64,
    /// The summary of a key that has no circuit.
    default_summary: AtomicSummary,
    /// The number of circuits without [`Summary::IS_DEFAULT_STATE`]. While it is 0, keyed calls
    /// skip the map lookup.
    non_default_count: AtomicUsize,
    config: Mutex<Arc<BreakerConfig>>,
    pub(super) latencies: Latencies,
    /// Set when a fleet shares the group.
    #[cfg(feature = "redis")]
    recent_successes: OnceLock<RecentSuccesses>,
    /// The number of calls that are waiting for a recovery.
    waiter_count: AtomicUsize,
    /// The configuration that was set in code, to which a settings file is applied.
    #[cfg(feature = "serde")]
    pub(super) first_config: Versioned<Arc<BreakerConfig>>,
    /// The key of every call, if all calls of a keyed group have the same one. Operators omit it.
    pub(crate) sole_key: Mutex<Option<K>>,
    pub(crate) events: Versioned<Emitter>,
    /// Notified when the result of `poll_ready` may have changed.
    pub(super) readiness_changed: Arc<Notify>,
    watchers: ArcSwap<Vec<Watcher<K>>>,
    /// Set when the group is first attached to its emitter.
    pub(super) erased: OnceLock<Arc<ErasedGroup>>,
    #[cfg(any(feature = "persist", feature = "redis"))]
    has_logged_key_error: AtomicBool,
}

/// A callback that receives each key whose replication status may have changed.
type Watcher<K> = Arc<dyn Fn(&K) + Send + Sync>;

enum Circuits<K> {
    Single(Circuit),
    Keyed { table: Box<BoundedMap<K, Circuit>>, capacity: usize },
}

/// Gives access to a [`Group`].
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait HasGroup {
    /// The type of the group's keys.
    type Key: Key;
    /// What a call keeps of its request.
    type Route: AsRoute;

    /// Returns the group.
    fn group(&self) -> &Group<Self::Key>;
}

impl<K: Key> HasGroup for Arc<Group<K>> {
    type Key = K;
    type Route = ();

    #[inline]
    fn group(&self) -> &Group<K> {
        self
    }
}

impl<K: Key> Group<K> {
    /// Creates a circuit for each key, up to `capacity`, or a single circuit if that is `None`.
    pub(super) fn new(events: Emitter, config: BreakerConfig, capacity: Option<usize>) -> Self {
        let config = Arc::new(config);
        let circuit = Circuit::new(config.clone());
        Self {
            default_summary: AtomicSummary::new(circuit.summary.load()),
            circuits: match capacity {
                Some(capacity) => Circuits::Keyed { table: Box::new(BoundedMap::new()), capacity },
                None => Circuits::Single(circuit),
            },
            epoch: AtomicU64::new(0),
            non_default_count: AtomicUsize::new(0),
            #[cfg(feature = "serde")]
            first_config: Versioned::new(config.clone()),
            config: Mutex::new(config),
            latencies: Latencies::default(),
            #[cfg(feature = "redis")]
            recent_successes: OnceLock::new(),
            waiter_count: AtomicUsize::new(0),
            sole_key: Mutex::new(None),
            events: Versioned::new(events),
            readiness_changed: Arc::default(),
            watchers: ArcSwap::default(),
            erased: OnceLock::new(),
            #[cfg(any(feature = "persist", feature = "redis"))]
            has_logged_key_error: AtomicBool::new(false),
        }
    }

    /// Returns the summary of `key` without locking. A healthy call reads no other circuit state.
    #[inline(always)]
    pub(super) fn load_summary(&self, key: &K) -> Summary {
        match &self.circuits {
            Circuits::Single(circuit) => circuit.summary.load(),
            Circuits::Keyed { .. } => {
                let epoch = self.epoch.load(Ordering::Acquire);
                let summary = match self.non_default_count.load(Ordering::Acquire) {
                    0 => None,
                    _ => self.find_summary(key),
                };
                summary.unwrap_or_else(|| self.default_summary.load()).with_min_epoch(epoch)
            }
        }
    }

    #[inline(never)]
    fn find_summary(&self, key: &K) -> Option<Summary> {
        self.with_circuit(key, |circuit| circuit.summary.load())
    }

    /// Runs `update` under the circuit's lock, and reports the change after releasing the lock.
    ///
    /// Returns the result of `update` and the new summary, or `None` if the circuit was evicted.
    fn update_circuit<T>(
        &self,
        circuit: &Circuit,
        key: &K,
        trigger: Option<Trigger<'_>>,
        update: impl FnOnce(&mut LockedState) -> (T, Transition),
    ) -> Option<(T, Summary)> {
        let mut state = circuit.state.lock();
        if state.is_evicted {
            return None;
        }
        let fingerprint = state.machine.replication_fingerprint();
        let (result, transition) = update(&mut state);
        #[cfg(feature = "redis")]
        if let Some(EventKind::Closed { probe_successes, .. }) = transition {
            state.has_recovered = probe_successes > 0 && !state.machine.config.observe_only;
        }
        if let Some(EventKind::Closed { .. }) = transition {
            state.cause = None;
        }
        let has_changed =
            transition.is_some() || state.machine.replication_fingerprint() != fingerprint;
        let (old_summary, new_summary) = self.publish_state(circuit, &state, transition.is_some());
        let coverage = transition.and_then(|_| state.machine.get_coverage());
        drop(state);

        if !old_summary.has_flag(Summary::CLOSED) || transition.is_some() {
            self.readiness_changed.notify_waiters();
        }
        // Record the cause before the watchers run, because they replicate it.
        let text = trigger
            .filter(|_| {
                matches!(transition, Some(EventKind::Opened { .. } | EventKind::Reopened { .. }))
            })
            .and_then(|trigger| trigger.record_cause(circuit, new_summary.epoch()));
        // Notify the watchers before the event listeners, because a listener may flush a state file.
        if has_changed {
            self.notify_watchers(key);
        }
        if let Some(kind) = transition {
            self.events.emit_with_cause(
                self.get_label(circuit, key),
                kind,
                trigger.and_then(Trigger::error),
                text.as_deref().map(Cause::Text),
                coverage.as_ref(),
            );
        }
        Some((result, new_summary))
    }

    fn notify_watchers(&self, key: &K) {
        for watcher in self.watchers.load().iter() {
            watcher(key);
        }
    }

    /// Updates the atomics of `circuit` and of the group. Returns the old and the new summary.
    fn publish_state(
        &self,
        circuit: &Circuit,
        state: &LockedState,
        starts_epoch: bool,
    ) -> (Summary, Summary) {
        let epoch = starts_epoch.then(|| self.epoch.fetch_add(1, Ordering::AcqRel) + 1);
        let (old, new) = circuit.publish_state(state, epoch);
        let was_default = old.has_flag(Summary::IS_DEFAULT_STATE);
        let is_default = new.has_flag(Summary::IS_DEFAULT_STATE);
        if was_default && !is_default {
            self.non_default_count.fetch_add(1, Ordering::AcqRel);
        } else if !was_default && is_default {
            self.non_default_count.fetch_sub(1, Ordering::AcqRel);
        }
        if old.has_flag(Summary::REJECTING) != new.has_flag(Summary::REJECTING) {
            // A concurrent call can combine the current epoch with the old flags in its token.
            // Increment the epoch again, so that `should_halt_retries` reloads the summary.
            self.epoch.fetch_add(1, Ordering::AcqRel);
        }
        (old, new)
    }

    /// Calls `visit` with the circuit of `key`. Returns `None` if the key is not tracked.
    #[inline]
    fn with_circuit<T>(&self, key: &K, visit: impl FnOnce(&Circuit) -> T) -> Option<T> {
        match &self.circuits {
            Circuits::Single(circuit) => Some(visit(circuit)),
            Circuits::Keyed { table, .. } => {
                table.read(key, |entry| entry.map(|circuit| visit(circuit)))
            }
        }
    }

    /// Calls `visit` with the circuit of `key`, and inserts that circuit if necessary.
    ///
    /// If the map is full and no circuit can be evicted, `visit` is called only if
    /// `can_exceed_capacity` is true. `visit` returns `None` if its circuit was evicted
    /// concurrently, and is then called again with a new circuit.
    fn with_circuit_or_insert<T>(
        &self,
        key: &K,
        can_exceed_capacity: bool,
        visit: impl Fn(&Circuit) -> Option<T>,
    ) {
        if self.with_circuit(key, &visit).flatten().is_some() {
            return;
        }
        let Circuits::Keyed { table, capacity } = &self.circuits else { return };
        let now = Timestamp::now();
        let get_priority = |circuit: &Circuit| circuit.state.lock().eviction_priority(now);
        let try_evict = |circuit: &Circuit| {
            let mut state = circuit.state.lock();
            // Check again, because the circuit may have tripped since it was selected.
            state.is_evicted = state.eviction_priority(now).is_some();
            self.publish_state(circuit, &state, false);
            state.is_evicted
        };
        let create = || Circuit::new(self.config.lock().clone());
        let insert = |limit| table.get_or_insert(key, limit, get_priority, try_evict, create);
        let insert_past_capacity = || if can_exceed_capacity { insert(usize::MAX) } else { None };
        while let Some(circuit) = insert(*capacity).or_else(insert_past_capacity) {
            if visit(&circuit).is_some() {
                return;
            }
        }
    }

    /// Returns the label that identifies `circuit` in errors and events.
    #[inline]
    fn get_label<'a>(&'a self, circuit: &'a Circuit, key: &K) -> &'a Label {
        match (&self.circuits, circuit.label.get()) {
            (Circuits::Single(_), _) => self.events.label(),
            (_, Some(label)) => label,
            (_, None) => {
                // The key's `Debug` is user code, so it must run before the `OnceLock` is locked.
                let label = self.events.label().with_key(key);
                circuit.label.get_or_init(|| label)
            }
        }
    }
}

opaque_debug!(Group<K>);
