//! The bounded, sharded store of last good values.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;

use super::shard::{EVICTION_SAMPLE_SIZE, Entry, PutResult, SequenceNumber, Shard};
use super::store_handle::Usage;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::time::Timestamp;

/// The capacity per shard, before the shard count is rounded up to a power of two.
const KEYS_PER_SHARD: usize = 128;
const MAX_SHARD_COUNT: usize = 64;

/// Stores the last good value of each key. Clones share the same values.
///
/// A [`LastGoodLayer`](super::LastGoodLayer) creates a store for each service that it wraps. Create
/// a store yourself to share it between services or to invalidate keys manually. When a limit is
/// reached, old values are evicted.
///
/// If more than 1,024 keys are invalidated while a call is in flight, the response of that call may
/// not be stored.
///
/// ```
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
/// use tower_ballast::{LastGoodLayer, LastGoodStore};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let store = LastGoodStore::new(1_000);
/// let users = ServiceBuilder::new()
///     .layer(LastGoodLayer::keyed(|id: &u32| *id).store(store.clone()))
///     .service_fn(|id: u32| async move { Ok::<_, BoxError>(format!("user {id}")) });
///
/// users.oneshot(7).await?;
/// assert_eq!(store.len(), 1);
/// store.forget(&7);
/// assert!(store.is_empty());
/// # Ok(()) }
/// ```
pub struct LastGoodStore<K, V>(Arc<StoreInner<K, V>>);

pub(super) type Weigher<K, V> = Arc<dyn Fn(&K, &V) -> u64 + Send + Sync>;

pub(super) struct Limits<K, V> {
    pub(super) capacity: usize,
    /// The maximum total weight, and the function that returns the weight of an entry.
    pub(super) weight: Option<(u64, Weigher<K, V>)>,
}

struct StoreInner<K, V> {
    shards: Box<[LockedShard<K, V>]>,
    hasher: RandomState,
    weight_limit: Option<(u64, Weigher<K, V>)>,
    /// Every call increments this counter, so it is padded to avoid false sharing with the
    /// read-only fields.
    next_sequence: CachePadded<AtomicU64>,
    usage: Arc<Usage>,
}

type LockedShard<K, V> = CachePadded<Mutex<Shard<K, V>>>;

impl<K: Hash + Eq, V> LastGoodStore<K, V> {
    /// Creates a store for up to `capacity` keys.
    pub fn new(capacity: usize) -> Self {
        Self::with_limits(Limits { capacity, weight: None })
    }

    /// Creates a store for up to `capacity` keys with a total weight of at most `max_weight`.
    /// `weigh` returns the weight of an entry, such as its size in bytes.
    ///
    /// A value whose weight exceeds `max_weight` is not stored, and invalidates the previous value
    /// of its key.
    pub fn weighted(
        capacity: usize,
        max_weight: u64,
        weigh: impl Fn(&K, &V) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self::with_limits(Limits { capacity, weight: Some((max_weight, Arc::new(weigh))) })
    }

    pub(super) fn with_limits(limits: Limits<K, V>) -> Self {
        let hasher = RandomState::default();
        let shard_count =
            (limits.capacity / KEYS_PER_SHARD).clamp(1, MAX_SHARD_COUNT).next_power_of_two();
        let create_shard = |_| CachePadded::new(Mutex::new(Shard::new(hasher.clone())));
        Self(Arc::new(StoreInner {
            shards: (0..shard_count).map(create_shard).collect(),
            hasher,
            weight_limit: limits.weight,
            next_sequence: CachePadded::new(AtomicU64::new(0)),
            usage: Usage::new(limits.capacity),
        }))
    }

    pub(crate) fn usage(&self) -> Arc<Usage> {
        self.0.usage.clone()
    }

    /// Removes the value of `key`. Calls that are already in flight do not reinsert it.
    pub fn forget(&self, key: &K) {
        self.invalidate_at(key, self.begin_call());
    }

    /// Removes all values. Calls that are already in flight do not reinsert them.
    pub fn clear(&self) {
        let sequence = self.begin_call();
        for shard in &self.0.shards {
            let mut shard = shard.lock();
            shard.min_sequence = shard.min_sequence.max(sequence);
            let entries: Vec<_> = shard.entries.drain(..).collect();
            drop(shard);
            entries.iter().for_each(|(_, entry)| self.record_removal(entry));
        }
    }

    /// Returns the number of stored values, including expired values.
    pub fn len(&self) -> usize {
        self.0.usage.len()
    }

    /// Returns whether the store has no values.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns whether calls must update the store. Values remain after the capacity is lowered to
    /// 0, and must still be invalidated.
    #[inline]
    pub(crate) fn is_enabled(&self) -> bool {
        self.0.usage.capacity() > 0 || !self.is_empty()
    }

    /// Returns the sequence number for a call that starts now.
    #[inline]
    pub(crate) fn begin_call(&self) -> SequenceNumber {
        self.0.next_sequence.fetch_add(1, Relaxed)
    }

    /// Stores `value` unless a call after `sequence` has stored or invalidated `key`, and then
    /// evicts entries until the limits are met.
    #[inline]
    pub(crate) fn put(&self, key: K, value: V, sequence: SequenceNumber, now: Timestamp) {
        if self.0.usage.capacity() == 0 {
            if !self.is_empty() {
                self.clear();
            }
            return;
        }
        let (weight, max_weight) = match &self.0.weight_limit {
            Some((max_weight, weigh)) => (weigh(&key, &value), *max_weight),
            None => (0, u64::MAX),
        };
        if weight > max_weight {
            return self.invalidate_at(&key, sequence);
        }
        let (hash, index) = self.locate_key(&key);
        let mut shard = self.0.shards[index].lock();
        let result = shard.put(hash, key, Entry { value, stored_at: now, sequence, weight });
        // Update the counters under the lock, so that a removal is never counted before its
        // insertion.
        match &result {
            PutResult::Inserted => {
                self.0.usage.len.fetch_add(1, Relaxed);
                self.0.usage.weight.fetch_add(weight, Relaxed);
            }
            PutResult::Replaced(old, _) if old.weight != weight => {
                self.0.usage.weight.fetch_add(weight.wrapping_sub(old.weight), Relaxed);
            }
            PutResult::Replaced(..) | PutResult::Rejected(..) => return drop(shard),
        }
        drop(shard);
        self.evict_to_limits(index, sequence, max_weight);
    }

    /// Evicts entries until the capacity and `max_weight` are met. The entry that the call
    /// `protected_sequence` has just stored in the shard at `start_index` is not evicted.
    fn evict_to_limits(
        &self,
        start_index: usize,
        protected_sequence: SequenceNumber,
        max_weight: u64,
    ) {
        while self.len() > self.0.usage.capacity() || self.0.usage.weight.load(Relaxed) > max_weight
        {
            let Some(shard) = self.select_eviction_shard(start_index, protected_sequence) else {
                return;
            };
            let evicted = shard.lock().evict(protected_sequence);
            if let Some((_, entry)) = evicted {
                self.record_removal(&entry);
            }
        }
    }

    /// Returns the shard to evict from, which is usually the shard at `start_index`. A weight limit
    /// can leave so few entries in each shard that a shard's oldest entry is still recent. In that
    /// case the sample extends into the following shards.
    fn select_eviction_shard(
        &self,
        start_index: usize,
        protected_sequence: SequenceNumber,
    ) -> Option<&LockedShard<K, V>> {
        let mut sampled_count = 0;
        let mut oldest = None;
        for mutex in self.0.shards[start_index..].iter().chain(&self.0.shards[..start_index]) {
            let shard = mutex.lock();
            if shard.entries.len() > EVICTION_SAMPLE_SIZE {
                return Some(mutex);
            }
            for entry in shard.entries.values().filter(|entry| entry.sequence != protected_sequence)
            {
                sampled_count += 1;
                if oldest.is_none_or(|(sequence, _)| entry.sequence < sequence) {
                    oldest = Some((entry.sequence, mutex));
                }
            }
            if sampled_count >= EVICTION_SAMPLE_SIZE {
                break;
            }
        }
        oldest.map(|(_, mutex)| mutex)
    }

    /// Invalidates `key` on behalf of the call `sequence`. A value from a later call is retained.
    pub(crate) fn invalidate_at(&self, key: &K, sequence: SequenceNumber) {
        let (hash, index) = self.locate_key(key);
        let removed = self.0.shards[index].lock().invalidate(hash, key, sequence);
        if let Some((_, entry)) = removed {
            self.record_removal(&entry);
        }
    }

    /// Returns the value of `key` and its age, if the age is less than `ttl`.
    pub(crate) fn get(&self, key: &K, ttl: Duration, now: Timestamp) -> Option<(V, Duration)>
    where
        V: Clone,
    {
        let shard = self.0.shards[self.locate_key(key).1].lock();
        let entry = shard.entries.get(key)?;
        let age = now - entry.stored_at;
        (age < ttl && self.0.usage.capacity() > 0).then(|| (entry.value.clone(), age))
    }

    /// Returns the lowest sequence number whose response for `key` has not been invalidated.
    #[cfg(feature = "http")]
    pub(crate) fn get_min_sequence(&self, key: &K) -> SequenceNumber {
        let (hash, index) = self.locate_key(key);
        self.0.shards[index].lock().get_min_sequence(hash)
    }

    /// Returns the hash of `key` and the index of its shard.
    #[inline]
    fn locate_key(&self, key: &K) -> (u64, usize) {
        let hash = self.0.hasher.hash_one(key);
        // Select the shard with the middle bits, because the shard's map uses the lowest and the
        // highest bits.
        (hash, (hash >> 32) as usize & (self.0.shards.len() - 1))
    }

    fn record_removal(&self, entry: &Entry<V>) {
        self.0.usage.len.fetch_sub(1, Relaxed);
        self.0.usage.weight.fetch_sub(entry.weight, Relaxed);
    }
}

impl<K, V> Clone for Limits<K, V> {
    fn clone(&self) -> Self {
        Self { capacity: self.capacity, weight: self.weight.clone() }
    }
}

impl<K, V> Clone for LastGoodStore<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Hash + Eq, V> fmt::Debug for LastGoodStore<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LastGoodStore").field("len", &self.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shard_count_scales_with_capacity_and_keys_use_every_shard() {
        for (capacity, expected_shard_count) in [(100, 1), (1_000, 8), (1 << 20, 64)] {
            let store = LastGoodStore::<u32, ()>::new(capacity);
            let used_shards: std::collections::HashSet<_> =
                (0..10_000).map(|key| store.locate_key(&key).1).collect();
            assert_eq!(used_shards.len(), expected_shard_count);
        }
    }
}
