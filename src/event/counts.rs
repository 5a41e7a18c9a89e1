//! Counts outcomes that are too frequent to be events.

use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::counters::Counters;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Count {
    Success,
    Failure,
    NoVerdict,
    RejectedByBreaker,
    RejectedByPolicy,
    RejectedByRate,
    RejectedByConcurrency,
    #[cfg_attr(not(any(feature = "http", feature = "metrics")), allow(dead_code))]
    LastGoodBypass,
    FirstAttempt,
    LaterAttempt,
}

const COUNTER_COUNT: usize = Count::LaterAttempt as usize + 1;

/// `add` has no effect before `start`.
#[derive(Default)]
pub(crate) struct Counts {
    pending: Counters<COUNTER_COUNT>,
    /// What `take` has removed from `pending`. Only readers lock it.
    #[cfg(feature = "health")]
    taken: parking_lot::Mutex<Totals>,
}

/// The value of each [`Count`].
#[cfg(feature = "health")]
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Totals([u64; COUNTER_COUNT]);

#[cfg(feature = "health")]
impl Totals {
    pub(crate) fn get(&self, count: Count) -> u64 {
        self.0[count as usize]
    }

    /// Adds the increase from `previous` to `current`.
    pub(crate) fn add_increase(&mut self, previous: &Self, current: &Self) {
        for (index, total) in self.0.iter_mut().enumerate() {
            *total += current.0[index].saturating_sub(previous.0[index]);
        }
    }
}

impl Counts {
    #[inline(always)]
    pub(crate) fn add(&self, count: Count) {
        if cfg!(any(feature = "metrics", feature = "health"))
            && let Some(counter) = self.pending.get_local_shard(count as usize)
        {
            counter.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn start(&self) {
        self.pending.start();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Returns the count since the last call, and resets it.
    #[cfg(feature = "metrics")]
    pub(crate) fn take(&self, count: Count) -> u64 {
        #[cfg(feature = "health")]
        let mut taken = self.taken.lock();
        let increase = self.pending.take(count as usize);
        #[cfg(feature = "health")]
        {
            taken.0[count as usize] += increase;
        }
        increase
    }

    /// Returns the counts since `start`, which `take` does not reset.
    #[cfg(feature = "health")]
    pub(crate) fn get_totals(&self) -> Totals {
        let taken = self.taken.lock();
        Totals(std::array::from_fn(|index| taken.0[index] + self.pending.sum(index)))
    }
}
