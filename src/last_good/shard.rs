//! One shard of a store: its entries, and the tombstones of its invalidated keys.

use std::collections::HashMap;
use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::raw_entry_v1::{RawEntryApiV1, RawEntryMut};

use crate::time::Timestamp;

/// The number of entries examined per eviction, so that the cost is independent of the store's
/// size.
pub(super) const EVICTION_SAMPLE_SIZE: usize = 16;
/// The capacity of each of the two tombstone generations. A shard retains at least this many of its
/// most recent tombstones.
const TOMBSTONES_PER_GENERATION: usize = 1024;

/// A sequence number that orders the calls of a store by their start.
pub(crate) type SequenceNumber = u64;

pub(super) struct Entry<V> {
    pub(super) value: V,
    pub(super) stored_at: Timestamp,
    /// The sequence number of the call that returned `value`.
    pub(super) sequence: SequenceNumber,
    pub(super) weight: u64,
}

pub(super) struct Shard<K, V> {
    pub(super) entries: IndexMap<K, Entry<V>, RandomState>,
    /// The index at which the next eviction sample starts.
    cursor: usize,
    /// Maps the hash of each invalidated key to the sequence number of the invalidation. The
    /// current generation comes first, then the previous generation.
    tombstones: [HashMap<u64, SequenceNumber, RandomState>; 2],
    /// Calls with a lower sequence number cannot insert a new key, because the tombstone of that
    /// key may have been discarded.
    pub(super) min_sequence: SequenceNumber,
    /// The highest sequence number of any tombstone. Later calls skip the tombstone lookup.
    max_tombstone_sequence: SequenceNumber,
}

/// The result of [`Shard::put`]. It holds the unused entry and key, so that their destructors run
/// after the lock is released.
pub(super) enum PutResult<K, V> {
    Inserted,
    Replaced(Entry<V>, K),
    Rejected(Entry<V>, K),
}

impl<K: Hash + Eq, V> Shard<K, V> {
    pub(super) fn new(hasher: RandomState) -> Self {
        let entries = IndexMap::with_hasher(hasher);
        Self {
            entries,
            cursor: 0,
            tombstones: Default::default(),
            min_sequence: 0,
            max_tombstone_sequence: 0,
        }
    }

    /// Stores `entry`, unless a later call has stored or invalidated `key`.
    #[inline]
    pub(super) fn put(&mut self, hash: u64, key: K, entry: Entry<V>) -> PutResult<K, V> {
        match self.entries.raw_entry_mut_v1().from_key_hashed_nocheck(hash, &key) {
            RawEntryMut::Occupied(newer) if newer.get().sequence > entry.sequence => {
                PutResult::Rejected(entry, key)
            }
            RawEntryMut::Occupied(mut older) => PutResult::Replaced(older.insert(entry), key),
            RawEntryMut::Vacant(vacant) => {
                let has_later_tombstone =
                    |generation: &HashMap<_, _, _>| generation.get(&hash) > Some(&entry.sequence);
                let is_invalidated = entry.sequence < self.max_tombstone_sequence
                    && self.tombstones.iter().any(has_later_tombstone);
                if is_invalidated || entry.sequence < self.min_sequence {
                    return PutResult::Rejected(entry, key);
                }
                vacant.insert_hashed_nocheck(hash, key, entry);
                PutResult::Inserted
            }
        }
    }

    /// Removes `key` unless a call after `sequence` stored it, and prevents earlier calls from
    /// reinserting it.
    pub(super) fn invalidate(
        &mut self,
        hash: u64,
        key: &K,
        sequence: SequenceNumber,
    ) -> Option<(K, Entry<V>)> {
        self.insert_tombstone(hash, sequence);
        match self.entries.raw_entry_mut_v1().from_key_hashed_nocheck(hash, key) {
            RawEntryMut::Occupied(older) if older.get().sequence <= sequence => {
                Some(older.swap_remove_entry())
            }
            _ => None,
        }
    }

    /// Returns the lowest sequence number that may insert the key with this `hash`.
    #[cfg(feature = "http")]
    pub(super) fn get_min_sequence(&self, hash: u64) -> SequenceNumber {
        self.tombstones
            .iter()
            .filter_map(|generation| generation.get(&hash).copied())
            .fold(self.min_sequence, u64::max)
    }

    /// Records an invalidation. If the current generation is full, first discards the previous
    /// generation and raises `min_sequence` to cover its tombstones.
    fn insert_tombstone(&mut self, hash: u64, sequence: SequenceNumber) {
        self.max_tombstone_sequence = self.max_tombstone_sequence.max(sequence);
        let [current, previous] = &mut self.tombstones;
        if current.len() == TOMBSTONES_PER_GENERATION {
            self.min_sequence =
                previous.drain().map(|(_, sequence)| sequence).fold(self.min_sequence, u64::max);
            std::mem::swap(current, previous);
        }
        let tombstone = current.entry(hash).or_default();
        *tombstone = sequence.max(*tombstone);
    }

    /// Removes the oldest entry of the next sample, excluding the entry of the call
    /// `protected_sequence`.
    pub(super) fn evict(&mut self, protected_sequence: SequenceNumber) -> Option<(K, Entry<V>)> {
        let start = self.cursor;
        let len = self.entries.len();
        self.cursor = (start + EVICTION_SAMPLE_SIZE).checked_rem(len)?;
        let (_, oldest_index) = (start..start + EVICTION_SAMPLE_SIZE.min(len))
            .map(|index| (self.entries[index % len].sequence, index % len))
            .filter(|&(sequence, _)| sequence != protected_sequence)
            .min()?;
        self.entries.swap_remove_index(oldest_index)
    }
}
