//! Snapshots, operator commands and configuration changes of a group.

use std::any::Any;
use std::sync::Arc;

use super::{Circuits, Group, Trigger};
use crate::breaker::circuit::{Circuit, LockedState, Summary};
use crate::breaker::config::BreakerConfig;
use crate::breaker::machine::{Machine, Transition};
use crate::breaker::snapshot::BreakerSnapshot;
use crate::sync::bounded_map::{BoundedMap, Key};
use crate::time::Timestamp;

impl<K: Key> Group<K> {
    /// Runs an operator's `command` on the circuit of `key`, even if the map is full.
    fn run_command(
        &self,
        key: &K,
        trigger: Option<Trigger<'_>>,
        command: impl Fn(&mut LockedState, Timestamp) -> Transition,
    ) {
        let now = Timestamp::now();
        self.with_circuit_or_insert(key, true, |circuit| {
            self.update_circuit(circuit, key, trigger, |state| ((), command(state, now)))
        });
        self.notify_watchers(key);
    }

    pub(in crate::breaker) fn force_open(&self, key: &K) {
        let trigger = Trigger::Command("forced open");
        self.run_command(key, Some(trigger), |state, now| state.machine.force_open(now));
    }

    pub(in crate::breaker) fn reset(&self, key: &K) {
        let now = Timestamp::now();
        self.with_circuit(key, |circuit| {
            self.update_circuit(circuit, key, None, |state| ((), state.machine.reset(now)))
        });
    }

    /// Sets the configuration of `key`. `None` reverts the key to the group's configuration.
    pub(in crate::breaker) fn override_config(&self, key: &K, config: Option<BreakerConfig>) {
        if config.is_none() && self.with_circuit(key, |_| ()).is_none() {
            // There is no override to remove. Inserting a circuit would evict another circuit or
            // exceed the capacity.
            return;
        }
        self.run_command(key, None, |state, now| {
            state.is_overridden = config.is_some();
            // Read under the circuit's lock: a concurrent `set_config` skips an overridden circuit.
            let effective_config = config.map_or_else(|| self.config.lock().clone(), Arc::new);
            state.machine.set_config(effective_config, now);
            None
        });
    }

    /// Sets the configuration of every circuit that has no override.
    pub(in crate::breaker) fn set_config(&self, config: BreakerConfig) {
        let mut group_config = self.config.lock();
        *group_config = Arc::new(config);
        self.default_summary.store(Summary::new(&Machine::new(group_config.clone()), 0, true));
        drop(group_config);

        let now = Timestamp::now();
        let closed_by_key = self.map_circuits(|circuit| {
            let mut state = circuit.state.lock();
            if !state.is_overridden {
                // Read again under the circuit's lock, so that the later of two concurrent calls
                // takes effect.
                state.machine.set_config(self.config.lock().clone(), now);
                self.publish_state(circuit, &state, false);
            }
            state.machine.is_closed()
        });
        for (key, is_closed) in closed_by_key {
            if !is_closed {
                self.notify_watchers(&key);
            }
        }
        self.readiness_changed.notify_waiters();
    }

    pub(in crate::breaker) fn snapshot(&self, key: &K) -> BreakerSnapshot {
        let now = Timestamp::now();
        self.with_circuit(key, |circuit| circuit.state.lock().machine.snapshot(now))
            .unwrap_or_default()
    }

    /// Returns a snapshot of every tracked key.
    pub(crate) fn snapshots(&self) -> Vec<(K, BreakerSnapshot)> {
        let now = Timestamp::now();
        self.map_circuits(|circuit| circuit.state.lock().machine.snapshot(now))
    }

    /// Calls `visit` with every circuit, and returns each result with its key.
    pub(super) fn map_circuits<T>(&self, visit: impl Fn(&Circuit) -> T) -> Vec<(K, T)> {
        match &self.circuits {
            Circuits::Single(circuit) => {
                // The key type of a single circuit is `()`.
                let key = (&() as &dyn Any).downcast_ref::<K>();
                key.map(|key| (key.clone(), visit(circuit))).into_iter().collect()
            }
            Circuits::Keyed { table, .. } => {
                table.entries().into_iter().map(|(key, circuit)| (key, visit(&circuit))).collect()
            }
        }
    }

    /// Returns the latest time at which a call for `key` is admitted.
    ///
    /// The caller is a gating service that waits to send a call, so this also requests the fleet's
    /// probe lease.
    pub(in crate::breaker) fn prepare_admission(&self, key: &K) -> Timestamp {
        let next_probe_at = self.with_circuit(key, |circuit| {
            #[cfg(feature = "redis")]
            if circuit.state.lock().machine.is_lease_idle() {
                let now = Timestamp::now();
                self.update_circuit(circuit, key, None, |state| {
                    state.machine.request_lease(now);
                    ((), None)
                });
            }
            let machine = &circuit.state.lock().machine;
            machine.is_rejecting().then(|| machine.next_probe_at())
        });
        next_probe_at.flatten().unwrap_or(Timestamp::MIN)
    }

    /// Returns the map of circuits, or `None` for a single breaker.
    pub(in crate::breaker) fn table(&self) -> Option<&BoundedMap<K, Circuit>> {
        match &self.circuits {
            Circuits::Single(_) => None,
            Circuits::Keyed { table, .. } => Some(table),
        }
    }
}
