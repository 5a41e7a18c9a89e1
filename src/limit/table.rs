//! The state behind a limiter's lock: the gates by key, and the removal of unused ones.

use std::collections::HashMap;
use std::task::Waker;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::algorithm::Algorithm;
use super::gate::Gate;
use crate::error::label::Label;
use crate::event::EventKind;
use crate::sync::bounded_map::DEFAULT_CAPACITY;
use crate::time::Timestamp;

/// Expired gates are removed at most this often.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// The unused capacity that a sweep keeps, so that a small table is not reallocated.
pub(super) const SPARE_GATE_COUNT: usize = 8;

pub(super) struct Table<A> {
    /// The keys are hashes with a random seed, so they need no other.
    pub(super) gates: HashMap<u64, Gate<A>, FixedState>,
    pub(super) waiter_count: usize,
    pub(super) updated_at: Timestamp,
    pub(super) next_sweep_at: Timestamp,
    next_eviction_at: Timestamp,
}

impl<A: Algorithm> Table<A> {
    pub(super) fn new() -> Self {
        Self {
            gates: HashMap::default(),
            waiter_count: 0,
            updated_at: Timestamp::MIN,
            next_sweep_at: Timestamp::MIN,
            next_eviction_at: Timestamp::MIN,
        }
    }

    /// Makes room in a full table. If no gate is idle, the next search is delayed.
    #[cold]
    pub(super) fn remove_idle(&mut self, now: Timestamp) {
        if now >= self.next_eviction_at {
            self.gates.retain(|_, gate| !gate.is_idle(now));
            if self.gates.len() > DEFAULT_CAPACITY * 9 / 10 {
                self.next_eviction_at = now + SWEEP_INTERVAL;
            }
        }
    }

    #[cold]
    pub(super) fn remove_expired(&mut self, context: &mut UpdateContext, now: Timestamp) {
        self.next_sweep_at = now + SWEEP_INTERVAL;
        let expired = self.gates.extract_if(|_, gate| gate.is_expired(now));
        let lifted = expired.filter(|(_, gate)| gate.is_reported_limiting);
        context.events.extend(lifted.map(|(_, gate)| (gate.label, EventKind::LimitLifted)));
        // Gates are stored inline, so a table that was once full would keep several megabytes.
        self.gates.shrink_to(2 * self.gates.len() + SPARE_GATE_COUNT);
    }
}

/// What an update reads of the whole table, and what it leaves to do once the lock is released.
#[derive(Default)]
pub(super) struct UpdateContext {
    pub(super) waiter_count: usize,
    /// True if the next waiter or the time of its admission may have changed.
    pub(super) needs_timer: bool,
    pub(super) wakers: Vec<Waker>,
    pub(super) events: Vec<(Option<Label>, EventKind)>,
}

impl UpdateContext {
    pub(super) fn collect_changes<A: Algorithm>(&mut self, gate: &mut Gate<A>, now: Timestamp) {
        if self.needs_timer {
            self.wakers.extend(gate.get_timer_waker(now));
        }
        let is_limiting = gate.algorithm.get_learned_limit().is_some();
        if is_limiting != gate.is_reported_limiting && gate.label.is_some() {
            gate.is_reported_limiting = is_limiting;
            let kind = if is_limiting { EventKind::LimitApplied } else { EventKind::LimitLifted };
            self.events.push((gate.label.clone(), kind));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::LimitConfig;
    use crate::limit::concurrency::Concurrency;
    use crate::test_support::to_timestamp;

    #[test]
    fn an_eviction_that_leaves_the_table_nearly_full_delays_the_next_one() {
        for (busy_count, is_delayed) in [(9000, false), (9001, true)] {
            let (mut table, now) = (Table::<Concurrency>::new(), to_timestamp(0));
            for key in 0..DEFAULT_CAPACITY {
                let gate = table.gates.entry(key as u64).or_insert(Gate::new(now));
                if key < busy_count {
                    gate.try_admit(&LimitConfig::default(), now);
                }
            }
            table.remove_idle(now);
            assert_eq!(table.gates.len(), busy_count);
            assert_eq!(table.next_eviction_at > now, is_delayed);
        }
    }
}
