//! The current value of each key.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::commands::Commands;
use super::key::{Key, KeyName};
use super::value::{Data, Feedback, Reading, Value};
use crate::time::Timestamp;

/// The newest value of each key: the nodes' outputs, and the scheduler's own
/// [`topics`](crate::cycle::topics).
#[derive(Debug, Default)]
pub struct Blackboard {
    slots: Vec<Slot>,
    slot_by_name: HashMap<Box<str>, usize>,
    stale_slots: BTreeSet<usize>,
    commands: Commands,
}

#[derive(Debug)]
struct Slot {
    name: KeyName,
    /// An expired value stays until it is replaced, so that derived values can follow its expiry.
    value: Option<Value>,
    /// The number of values that have been set.
    version: u64,
    /// The last version that expired before it was replaced, or 0.
    expired_version: u64,
    /// While `value` is `None`: when the results of the nodes that required it expire.
    withdrawal_expiry: Timestamp,
}

/// Identifies the value from which an output was derived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source {
    slot: usize,
    version: u64,
    is_required: bool,
}

impl Blackboard {
    /// Returns the value of `key`, unless it is missing or has expired. A command is delivered only
    /// to the nodes that read it, so the result for a command key is always `None`.
    pub fn get<T: 'static>(&self, key: &Key<T>) -> Option<Reading<'_, T>> {
        let now = Timestamp::now();
        self.get_value(*self.slot_by_name.get(key.name())?, None, now)?.to_reading(now)
    }

    pub(crate) fn commands(&mut self) -> &mut Commands {
        &mut self.commands
    }

    /// Returns the index of the slot for `name`, which is created on first use.
    pub(crate) fn resolve_slot(&mut self, name: &KeyName) -> usize {
        self.slot_by_name.get(&**name).copied().unwrap_or_else(|| {
            self.slot_by_name.insert((**name).into(), self.slots.len());
            self.slots.push(Slot {
                name: name.clone(),
                value: None,
                version: 0,
                expired_version: 0,
                withdrawal_expiry: Timestamp::MAX,
            });
            self.slots.len() - 1
        })
    }

    pub(crate) fn get_value(
        &self,
        slot: usize,
        feedback: Option<Feedback>,
        now: Timestamp,
    ) -> Option<&Value> {
        self.slots[slot].value.as_ref().filter(|value| value.is_readable(feedback, now))
    }

    pub(crate) fn set_value(&mut self, slot: usize, value: Value) {
        if value.is_stale() {
            self.stale_slots.insert(slot);
        } else {
            self.stale_slots.remove(&slot);
        }
        self.slots[slot].version += 1;
        self.slots[slot].value = Some(value);
    }

    /// Removes the value. If it has expired, so has everything that was derived from it. Otherwise
    /// the results of the nodes that required it expire after `ttl`, unless a new value is set.
    pub(crate) fn remove_value(&mut self, slot_index: usize, ttl: Duration, now: Timestamp) {
        let slot = &mut self.slots[slot_index];
        if let Some(value) = slot.value.take() {
            if value.get_expiry() <= now {
                slot.expired_version = slot.version;
            }
            slot.withdrawal_expiry = value.get_expiry().min(now + ttl);
            self.stale_slots.remove(&slot_index);
        }
    }

    pub(crate) fn get_source(&self, slot: usize, is_required: bool) -> Source {
        Source { slot, version: self.slots[slot].version, is_required }
    }

    /// Returns when the first of `sources` expires.
    pub(crate) fn get_source_expiry(&self, sources: &[Source], now: Timestamp) -> Timestamp {
        let get_expiry = |source: &Source| {
            let slot = &self.slots[source.slot];
            match &slot.value {
                _ if source.version <= slot.expired_version => now,
                Some(value) => value.get_expiry(),
                None if source.is_required => slot.withdrawal_expiry,
                // A healthy writer may write an optional input only occasionally.
                None => Timestamp::MAX,
            }
        };
        sources.iter().map(get_expiry).min().unwrap_or(Timestamp::MAX)
    }

    /// See [`Value::mark_last_good`].
    pub(crate) fn mark_last_good(
        &mut self,
        slot: usize,
        ttl: Duration,
        ttl_start: Option<Timestamp>,
    ) {
        if let Some(value) = &mut self.slots[slot].value {
            value.mark_last_good(ttl, ttl_start);
            self.stale_slots.insert(slot);
        }
    }

    /// Makes the values in `slots` expire no later than their `sources`.
    pub(crate) fn limit_to_sources(
        &mut self,
        slots: impl Iterator<Item = usize>,
        sources: &[Source],
        now: Timestamp,
    ) {
        let expiry = self.get_source_expiry(sources, now);
        for slot in slots {
            if let Some(value) = &mut self.slots[slot].value {
                value.set_source_expiry(expiry, now);
            }
        }
    }

    pub(crate) fn publish<T: Send + Sync + 'static>(
        &mut self,
        key: &Key<T>,
        value: impl Into<Arc<T>>,
    ) {
        let slot = self.resolve_slot(&key.clone_name());
        self.set_value(slot, Value::new(Data::new(value), Timestamp::now(), None));
    }

    pub(crate) fn withdraw<T>(&mut self, key: &Key<T>) {
        let slot = self.resolve_slot(&key.clone_name());
        self.remove_value(slot, Duration::MAX, Timestamp::now());
    }

    /// Returns the sorted names of the values that are stale and have not expired.
    pub(crate) fn list_stale_keys(&self, now: Timestamp) -> Vec<String> {
        let readable =
            self.stale_slots.iter().filter(|&&slot| self.get_value(slot, None, now).is_some());
        let mut keys: Vec<_> = readable.map(|&slot| self.slots[slot].name.to_string()).collect();
        keys.sort_unstable();
        keys
    }
}
