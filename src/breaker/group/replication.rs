//! The interface of a group for state files and fleets.

use std::fmt::Display;
use std::sync::Arc;

use super::{Group, Trigger, Watcher};
use crate::breaker::circuit::{Circuit, Summary};
use crate::breaker::machine::replication::{ReplicationCommand, ReplicationStatus};
#[cfg(feature = "redis")]
use crate::breaker::recent_successes::{RecentSuccesses, SuccessClock};
use crate::error::text::truncate_text;
use crate::event::EventKind;
use crate::sync::atomic::Ordering;
use crate::sync::bounded_map::Key;
use crate::time::Timestamp;

impl<K: Key> Group<K> {
    /// Adds `watcher`, which is called with each key whose replication status may have changed.
    pub(crate) fn watch(&self, watcher: Watcher<K>) {
        // A recovery from before this call does not apply to an outage that the watcher has stored.
        #[cfg(feature = "redis")]
        self.map_circuits(|circuit| circuit.state.lock().has_recovered = false);
        self.watchers
            .rcu(|watchers| [watchers.as_slice(), std::slice::from_ref(&watcher)].concat());
    }

    /// Returns the replication status of `key`, or `None` while its breaker is closed.
    pub(crate) fn get_replication_status(&self, key: &K) -> Option<ReplicationStatus> {
        let now = Timestamp::now();
        self.with_circuit(key, |circuit| circuit.state.lock().machine.replication_status(now))?
    }

    /// Starts to record the successes that [`is_succeeding`](Self::is_succeeding) needs.
    #[cfg(feature = "redis")]
    pub(crate) fn track_successes(&self, clock: &SuccessClock) {
        self.recent_successes
            .get_or_init(|| RecentSuccesses::new(clock.clone(), self.table().is_some()));
    }

    /// Returns true if the breaker of `key` is closed, has had a success recently, and has had at
    /// most one failure since its last success.
    #[cfg(feature = "redis")]
    pub(crate) fn is_succeeding(&self, key: &K) -> bool {
        self.recent_successes.get().is_some_and(|successes| successes.contains_key(key)) && {
            let snapshot = self.snapshot(key);
            snapshot.downtime.is_none() && snapshot.failure_count <= 1
        }
    }

    /// Returns true if probes, and not a reset, last closed the breaker of `key`.
    #[cfg(feature = "redis")]
    pub(crate) fn has_recovered(&self, key: &K) -> bool {
        self.with_circuit(key, |circuit| circuit.state.lock().has_recovered).unwrap_or_default()
    }

    /// Returns the cause of the trip or of the last failed probe of `key`.
    pub(crate) fn get_cause(&self, key: &K) -> Option<Arc<str>> {
        self.with_circuit(key, |circuit| circuit.state.lock().cause.clone())?
    }

    /// Applies `command` to the breaker of `key`. Returns true if it is not closed afterwards.
    /// `cause` is the failure that tripped the breaker in the process that the command comes from.
    pub(crate) fn apply_command(
        &self,
        key: &K,
        command: ReplicationCommand,
        cause: Option<&str>,
    ) -> bool {
        let now = Timestamp::now();
        let apply = |circuit: &Circuit| {
            let trigger = command.describe_source().map(Trigger::Command);
            self.update_circuit(circuit, key, trigger, |state| {
                let transition = state.machine.apply_command(command, now);
                if matches!(transition, Some(EventKind::Opened { .. })) && state.cause.is_none() {
                    state.cause = cause.map(|cause| truncate_text(cause).into());
                }
                ((), transition)
            })
        };
        if command.can_open() {
            self.with_circuit_or_insert(key, command.can_exceed_capacity(), apply);
        } else {
            self.with_circuit(key, apply);
        }
        !self.load_summary(key).has_flag(Summary::CLOSED)
    }

    /// Logs that a key could not be encoded or decoded. Only the first error is logged, because
    /// keys may come from requests.
    pub(crate) fn log_key_error(&self, error: &dyn Display) {
        if !self.has_logged_key_error.swap(true, Ordering::Relaxed) {
            let name = self.events.label().name();
            let error = error.to_string();
            tracing::warn!(
                target: "tower_ballast",
                name,
                error,
                "failed to persist or replicate a breaker key"
            );
        }
    }
}
