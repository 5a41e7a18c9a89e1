//! The keys that have had a success recently. A fleet outage does not open their breakers.
//!
//! A healthy key has no circuit, and a healthy call neither locks nor reads the clock. A success
//! therefore stores the tick of a coarse clock in a fixed table, and writes once per tick.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::route::compute_hash;

const TICK_INTERVAL: Duration = Duration::from_millis(250);
/// A success is recent for this many ticks, which is 2 s.
const RECENT_TICKS: u64 = 8;
/// The table size for keyed breakers. It must be a power of two.
const KEYED_SLOT_COUNT: usize = 2048;

/// A tick counter that a fleet's thread advances.
#[derive(Clone)]
pub(crate) struct SuccessClock(Arc<AtomicU64>);

impl Default for SuccessClock {
    fn default() -> Self {
        // An empty slot must not look recent for a key whose hash is small.
        Self(Arc::new(AtomicU64::new(1 << 48)))
    }
}

impl SuccessClock {
    pub(crate) async fn run(self) {
        let mut interval = tokio::time::interval(TICK_INTERVAL);
        loop {
            interval.tick().await;
            self.0.fetch_add(1, Relaxed);
        }
    }
}

/// Each slot holds a key's hash XOR the tick of its last success, so that for any other key it
/// decodes to a tick that is not recent. A key has two slots, in case another key overwrites one.
pub(super) struct RecentSuccesses {
    clock: SuccessClock,
    slots: Box<[AtomicU64]>,
}

impl RecentSuccesses {
    pub(super) fn new(clock: SuccessClock, is_keyed: bool) -> Self {
        let slot_count = if is_keyed { KEYED_SLOT_COUNT } else { 1 };
        Self { clock, slots: (0..slot_count).map(|_| AtomicU64::new(0)).collect() }
    }

    #[inline(never)]
    pub(super) fn record_success(&self, key: &impl Hash) {
        let hash = compute_hash(key);
        let (tick, slots) = (self.clock.0.load(Relaxed), self.get_slots(hash));
        // One current slot suffices, so two keys that share a slot do not keep overwriting it.
        if slots.iter().all(|slot| slot.load(Relaxed) != hash ^ tick) {
            slots.iter().for_each(|slot| slot.store(hash ^ tick, Relaxed));
        }
    }

    pub(super) fn contains_key(&self, key: &impl Hash) -> bool {
        let hash = compute_hash(key);
        let ticks = self.get_slots(hash).map(|slot| slot.load(Relaxed) ^ hash);
        let now = self.clock.0.load(Relaxed);
        ticks.into_iter().any(|tick| now.abs_diff(tick) <= RECENT_TICKS)
    }

    fn get_slots(&self, hash: u64) -> [&AtomicU64; 2] {
        [hash, hash >> 32].map(|bits| &self.slots[bits as usize & (self.slots.len() - 1)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_success_is_recent_for_its_own_key_until_it_expires() {
        let clock = SuccessClock::default();
        let successes = RecentSuccesses::new(clock.clone(), true);
        successes.record_success(&0);
        clock.0.fetch_add(RECENT_TICKS, Relaxed);
        assert!((0..10_000).filter(|key| successes.contains_key(key)).eq([0]));
        clock.0.fetch_add(1, Relaxed);
        assert!(!successes.contains_key(&0));
    }
}
