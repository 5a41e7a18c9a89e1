//! Runs `loom` models, and wraps the third-party types that `loom` does not instrument.

use std::cell::Cell;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use loom::sync::atomic::{AtomicUsize, Ordering};

/// The maximum number of preemptions per execution, unless `LOOM_MAX_PREEMPTIONS` is set. Without a
/// bound, two new keys could evict each other from a `BoundedMap` indefinitely.
const MAX_PREEMPTIONS: usize = 4;

thread_local!(static IS_ORDER_SWAPPED: Cell<bool> = const { Cell::new(false) });

/// Runs `model` under each interleaving of its threads, and with each value that a load may
/// observe.
pub(crate) fn check(model: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(MAX_PREEMPTIONS);
    // The interleavings that `loom` explores depend on which thread starts: it misses a race with a
    // store if the storing thread has just loaded the same atomic. Run both orders.
    for is_swapped in [false, true] {
        IS_ORDER_SWAPPED.set(is_swapped);
        builder.check(move || spawn(model).join().unwrap());
    }
}

/// Runs `first` and `second` concurrently on `shared`, and returns their results.
pub(crate) fn race<T: Send + Sync + 'static, A: Send + 'static, B: Send + 'static>(
    shared: &Arc<T>,
    first: impl FnOnce(&T) -> A + Send + 'static,
    second: impl FnOnce(&T) -> B + Send + 'static,
) -> (A, B) {
    let shared_clone = shared.clone();
    if IS_ORDER_SWAPPED.get() {
        let thread = spawn(move || second(&shared_clone));
        (first(shared), thread.join().unwrap())
    } else {
        let thread = spawn(move || first(&shared_clone));
        let second_result = second(shared);
        (thread.join().unwrap(), second_result)
    }
}

/// Spawns a `loom` thread with a larger stack, because the default is too small for a debug build.
fn spawn<T: Send + 'static>(
    run: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 15).spawn(run).unwrap()
}

/// A `loom` mutex with the API of `parking_lot::Mutex`.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

/// Makes each operation on a third-party type a point at which `loom` may switch threads. A read
/// synchronizes with the latest write, and so observes everything that happened before that write.
#[derive(Debug, Default)]
struct SyncPoint(AtomicUsize);

impl SyncPoint {
    fn read(&self) {
        self.0.fetch_add(0, Ordering::Acquire);
    }

    fn write(&self) {
        self.0.fetch_add(1, Ordering::AcqRel);
    }
}

#[derive(Debug)]
pub(crate) struct OnceLock<T>(std::sync::OnceLock<T>, SyncPoint);

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self(std::sync::OnceLock::new(), SyncPoint::default())
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.1.read();
        self.0.get()
    }

    pub(crate) fn set(&self, value: T) -> Result<(), T> {
        self.1.write();
        self.0.set(value)
    }

    pub(crate) fn get_or_init(&self, create_value: impl FnOnce() -> T) -> &T {
        if self.get().is_none() {
            let _ = self.set(create_value());
        }
        self.0.get().unwrap()
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

pub(crate) struct HashMap<K, V, S>(papaya::HashMap<K, V, S>, SyncPoint);

pub(crate) struct PinnedMap<'a, K, V, S>(
    papaya::HashMapRef<'a, K, V, S, papaya::LocalGuard<'a>>,
    &'a SyncPoint,
);

impl<K, V, S: Default> Default for HashMap<K, V, S> {
    fn default() -> Self {
        Self(papaya::HashMap::default(), SyncPoint::default())
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> HashMap<K, V, S> {
    pub(crate) fn pin(&self) -> PinnedMap<'_, K, V, S> {
        PinnedMap(self.0.pin(), &self.1)
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> PinnedMap<'_, K, V, S> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.1.read();
        self.0.get(key)
    }

    pub(crate) fn insert(&self, key: K, value: V) {
        self.1.write();
        self.0.insert(key, value);
    }

    pub(crate) fn remove(&self, key: &K) {
        self.1.write();
        self.0.remove(key);
    }
}
