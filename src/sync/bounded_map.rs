//! A bounded map for per-key state. A lookup acquires no lock and writes no shared memory.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::fast::RandomState;

use crate::sync::{HashMap, Mutex, OnceLock};

/// The default maximum number of keys.
pub(crate) const DEFAULT_CAPACITY: usize = 10_000;

/// The number of entries examined per eviction, so that the cost is independent of the map's size.
const EVICTION_SAMPLE_SIZE: usize = 32;

/// The trait bounds on the key of a per-key breaker or throttle.
pub trait Key: Hash + Eq + Clone + std::fmt::Debug + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + std::fmt::Debug + Send + Sync + 'static> Key for K {}

pub(crate) struct BoundedMap<K, V> {
    /// Created by the first insert, because even an empty map allocates memory for each CPU.
    map: OnceLock<HashMap<K, Arc<V>, RandomState>>,
    /// The entries of `map`, in a ring for sampling. This lock serializes all changes to `map`.
    ring: Mutex<Ring<K, V>>,
}

struct Ring<K, V> {
    entries: Vec<(K, Arc<V>)>,
    /// The index at which the next eviction sample starts.
    cursor: usize,
}

impl<K: Key, V> BoundedMap<K, V> {
    pub(crate) fn new() -> Self {
        let ring = Mutex::new(Ring { entries: Vec::new(), cursor: 0 });
        Self { map: OnceLock::new(), ring }
    }

    /// Calls `read` with the value of `key`, if there is one.
    #[inline]
    pub(crate) fn read<T>(&self, key: &K, read: impl FnOnce(Option<&Arc<V>>) -> T) -> T {
        let map = self.map.get().map(|map| map.pin());
        read(map.as_ref().and_then(|map| map.get(key)))
    }

    /// Returns the value of `key`, and inserts the result of `create_value` if there is none.
    ///
    /// At `capacity`, the sampled entry with the lowest `eviction_priority` is evicted, provided
    /// that `try_evict` returns true. An entry whose priority is `None` is never evicted. Returns
    /// `None` if no entry could be evicted.
    pub(crate) fn get_or_insert<P: Ord>(
        &self,
        key: &K,
        capacity: usize,
        eviction_priority: impl Fn(&V) -> Option<P>,
        try_evict: impl Fn(&V) -> bool,
        create_value: impl FnOnce() -> V,
    ) -> Option<Arc<V>> {
        let map = self.map.get_or_init(HashMap::default).pin();
        // `K::clone` is user code, so it runs before the lock is acquired.
        let ring_key = key.clone();
        let map_key = key.clone();
        let mut ring = self.ring.lock();
        if let Some(existing) = map.get(key) {
            return Some(existing.clone());
        }
        let select_victim = |ring: &mut Ring<K, V>| {
            let index = ring.find_lowest_priority(&eviction_priority)?;
            try_evict(&ring.entries[index].1).then_some(index)
        };
        // `force_open` and overrides may insert past `capacity`. Evict the excess first, or the map
        // grows permanently.
        while ring.entries.len() > capacity {
            let index = select_victim(&mut ring)?;
            map.remove(&ring.entries.swap_remove(index).0);
        }
        let is_full = ring.entries.len() >= capacity;
        let victim_index = if is_full { Some(select_victim(&mut ring)?) } else { None };
        let value = Arc::new(create_value());
        let entry = (ring_key, value.clone());
        match victim_index {
            Some(index) => {
                map.remove(&std::mem::replace(&mut ring.entries[index], entry).0);
            }
            None => ring.entries.push(entry),
        }
        map.insert(map_key, value.clone());
        Some(value)
    }

    /// Returns a snapshot of all entries.
    pub(crate) fn entries(&self) -> Vec<(K, Arc<V>)> {
        self.ring.lock().entries.clone()
    }

    pub(crate) fn len(&self) -> usize {
        self.ring.lock().entries.len()
    }
}

impl<K, V> Ring<K, V> {
    /// Returns the index of the entry with the lowest priority in the next sample.
    fn find_lowest_priority<P: Ord>(
        &mut self,
        eviction_priority: impl Fn(&V) -> Option<P>,
    ) -> Option<usize> {
        let start = self.cursor;
        let len = self.entries.len();
        self.cursor = (start + EVICTION_SAMPLE_SIZE).checked_rem(len)?;
        (start..start + EVICTION_SAMPLE_SIZE.min(len))
            .map(|index| index % len)
            .filter_map(|index| Some((eviction_priority(&self.entries[index].1)?, index)))
            .min()
            .map(|(_, index)| index)
    }
}
