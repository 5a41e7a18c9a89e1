//! Counters that are sharded by thread, so that concurrent increments do not contend.

use crossbeam_utils::CachePadded;

use crate::sync::OnceLock;
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sync::sharded_arc::{SHARD_COUNT, get_shard_index};

/// `N` counters. Until `start` is called, they are disabled and allocate no memory.
#[derive(Default)]
pub(crate) struct Counters<const N: usize>(OnceLock<Box<[CachePadded<Shard<N>>; SHARD_COUNT]>>);

/// The partial counts of the threads that have the same shard index.
struct Shard<const N: usize>([AtomicU64; N]);

impl<const N: usize> Default for Shard<N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::default()))
    }
}

impl<const N: usize> Counters<N> {
    /// Allocates the shards, which enables counting.
    pub(crate) fn start(&self) {
        self.0.get_or_init(Box::default);
    }

    /// Returns the current thread's shard of the counter at `index`, or `None` before `start`.
    #[inline(always)]
    pub(crate) fn get_local_shard(&self, index: usize) -> Option<&AtomicU64> {
        self.0.get().map(|shards| &shards[get_shard_index()].0[index])
    }

    /// Returns whether all counters are 0.
    pub(crate) fn is_empty(&self) -> bool {
        self.shards().flat_map(|shard| &shard.0).all(|count| count.load(Relaxed) == 0)
    }

    /// Returns the total of the counter at `index`, and resets that counter to 0.
    #[cfg_attr(not(feature = "metrics"), expect(dead_code))]
    pub(crate) fn take(&self, index: usize) -> u64 {
        self.shards()
            .map(|shard| &shard.0[index])
            // A swap costs more than a load, and most shards are unused.
            .filter(|count| count.load(Relaxed) > 0)
            .map(|count| count.swap(0, Relaxed))
            .sum()
    }

    /// Returns the total of the counter at `index`.
    #[cfg(feature = "health")]
    pub(crate) fn sum(&self, index: usize) -> u64 {
        self.shards().map(|shard| shard.0[index].load(Relaxed)).sum()
    }

    fn shards(&self) -> impl Iterator<Item = &CachePadded<Shard<N>>> {
        self.0.get().into_iter().flat_map(|shards| shards.iter())
    }
}
