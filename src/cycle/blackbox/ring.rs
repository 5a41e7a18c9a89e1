//! The in-memory ring of records.

use std::collections::LinkedList;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::record::{BlackBoxEvent, Record};

/// How many records, up to the start of the latest emergency, are evicted last.
const PINNED_RECORD_COUNT: usize = 16;
/// An upper bound on what the allocator adds to each allocation, in bytes.
const ALLOCATION_OVERHEAD: usize = 32;

/// A ring buffer of [`Record`]s with a memory limit.
///
/// At the limit, the oldest records are dropped and counted. The 16 records that led to the latest
/// emergency are dropped last. Reading never blocks the scheduler.
///
/// ```
/// use tower_ballast::cycle::{Scheduler, node_fn};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let mut scheduler = Scheduler::new().blackbox(16);
/// scheduler.add(node_fn("camera", |_| Err("no frame".into()))).done()?;
/// scheduler.tick().await?;
///
/// let anomalies = scheduler.get_blackbox().unwrap().anomalies();
/// assert_eq!(anomalies[0].to_string(), "tick 1: camera failed (error): no frame");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct BlackBox {
    ring: Mutex<Ring>,
    /// Entries that arrived while a reader held the lock of `ring`.
    pending: Mutex<Vec<Arc<Entry>>>,
    max_bytes: usize,
}

/// A record whose repeats can be counted without the lock of the ring.
#[derive(Debug)]
pub(super) struct Entry {
    first: Record,
    repeat_count: AtomicU64,
    last_tick_id: AtomicU64,
    is_pinned: AtomicBool,
    is_evicted: AtomicBool,
}

/// Linked lists have no spare capacity, so `bytes` is their real size.
#[derive(Debug, Default)]
struct Ring {
    /// Pinned entries that eviction has skipped. They are older than all of `entries`.
    retained: LinkedList<Arc<Entry>>,
    entries: LinkedList<Arc<Entry>>,
    bytes: usize,
    dropped_count: u64,
}

impl BlackBox {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { ring: Mutex::default(), pending: Mutex::default(), max_bytes }
    }

    /// Returns a copy of all records, oldest first.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = Record> + use<> {
        let ring = self.lock_ring();
        let entries = ring.retained.iter().chain(&ring.entries);
        entries.map(|entry| entry.to_record()).collect::<Vec<_>>().into_iter()
    }

    /// Returns the records for which [`Record::is_anomaly`] is true, oldest first.
    pub fn anomalies(&self) -> Vec<Record> {
        self.records().filter(Record::is_anomaly).collect()
    }

    /// Returns the memory that the records use, in bytes.
    pub fn bytes(&self) -> usize {
        self.lock_ring().bytes
    }

    /// Returns the number of records that were dropped at the memory limit.
    pub fn dropped(&self) -> u64 {
        self.lock_ring().dropped_count
    }

    pub(super) fn push(&self, entry: Arc<Entry>) {
        self.pending.lock().push(entry);
        if let Some(mut ring) = self.ring.try_lock() {
            self.insert_pending(&mut ring);
        }
    }

    fn lock_ring(&self) -> MutexGuard<'_, Ring> {
        let mut ring = self.ring.lock();
        self.insert_pending(&mut ring);
        ring
    }

    fn insert_pending(&self, ring: &mut Ring) {
        let pending = std::mem::take(&mut *self.pending.lock());
        for entry in pending {
            ring.insert(entry);
            ring.evict_to_limit(self.max_bytes);
        }
    }
}

impl Ring {
    fn insert(&mut self, entry: Arc<Entry>) {
        let starts_emergency = matches!(entry.first.event, BlackBoxEvent::EmergencyBegan { .. });
        self.bytes += entry.get_size();
        self.entries.push_back(entry);
        if starts_emergency {
            self.retained.append(&mut self.entries);
            self.entries = std::mem::take(&mut self.retained);
            for (index, entry) in self.entries.iter().rev().enumerate() {
                entry.is_pinned.store(index < PINNED_RECORD_COUNT, Relaxed);
            }
        }
    }

    fn evict_to_limit(&mut self, max_bytes: usize) {
        while self.bytes > max_bytes {
            let evicted = match self.entries.pop_front() {
                Some(entry) if entry.is_pinned.load(Relaxed) => {
                    self.retained.push_back(entry);
                    continue;
                }
                Some(entry) => entry,
                None => self.retained.pop_front().expect("`bytes` counts only stored entries"),
            };
            evicted.is_evicted.store(true, Relaxed);
            self.bytes -= evicted.get_size();
            self.dropped_count += 1;
        }
    }
}

impl Entry {
    pub(super) fn new(first: Record) -> Self {
        Self {
            repeat_count: 0.into(),
            last_tick_id: first.tick_id.into(),
            is_pinned: false.into(),
            is_evicted: false.into(),
            first,
        }
    }

    pub(super) fn add_repeat(&self, tick_id: u64) {
        self.repeat_count.fetch_add(1, Relaxed);
        self.last_tick_id.store(tick_id, Relaxed);
    }

    pub(super) fn last_tick_id(&self) -> u64 {
        self.last_tick_id.load(Relaxed)
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.is_evicted.load(Relaxed)
    }

    pub(super) fn to_record(&self) -> Record {
        let repeat_count = self.repeat_count.load(Relaxed);
        Record { repeat_count, last_tick_id: self.last_tick_id(), ..self.first.clone() }
    }

    fn get_size(&self) -> usize {
        let get_text_size = |text: &String| text.capacity() + ALLOCATION_OVERHEAD;
        let text_size = match &self.first.event {
            BlackBoxEvent::NodeError { name, error: detail, .. }
            | BlackBoxEvent::Veto { name, reason: detail }
            | BlackBoxEvent::Transition { name, change: detail } => {
                get_text_size(name) + get_text_size(detail)
            }
            BlackBoxEvent::EmergencyBegan { open_safety_circuits: names } => {
                let list_size = names.capacity() * size_of::<String>() + ALLOCATION_OVERHEAD;
                list_size + names.iter().map(get_text_size).sum::<usize>()
            }
            BlackBoxEvent::FatalStop { name } => get_text_size(name),
            BlackBoxEvent::EmergencyEnded | BlackBoxEvent::Shutdown => 0,
        };
        // The `Arc` has two counts, and the list node has three pointers.
        size_of::<(Self, [usize; 5])>() + 2 * ALLOCATION_OVERHEAD + text_size
    }
}
