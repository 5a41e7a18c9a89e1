//! An `Arc` whose reference count is sharded by thread.
//!
//! Servers clone a service for each request, and each future holds a reference to its layer's
//! state. With a single reference count, all cores would contend for one cache line, which costs
//! more than the rest of a call.

use std::cell::Cell;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use crate::sync::{Mutex, OnceLock};

/// The number of shards. If there are more threads, some of them share a shard.
pub(crate) const SHARD_COUNT: usize = 16;

/// An immutable `T` that is cheap to clone on many threads at once.
///
/// Each shard holds its own clone of the value, so mutable state must be behind an `Arc` in `T`.
pub(crate) struct ShardedArc<T>(Arc<CachePadded<Shard<T>>>);

/// One thread's clone of the value. `CachePadded` gives the `Arc`'s reference count its own cache
/// line, and `repr(C)` puts the fields that a call reads at the start of the next line.
#[repr(C)]
struct Shard<T> {
    index: usize,
    value: T,
    /// The shards of this value by index. Allocated when the second shard is created.
    siblings: OnceLock<Arc<Siblings<T>>>,
    /// The shards that were created from this shard. These references keep them alive between
    /// calls. A child is always newer than its parent, so there is no reference cycle.
    children: Mutex<Vec<Arc<CachePadded<Shard<T>>>>>,
    /// `T::clone`, stored so that users of `ShardedArc<T>` do not need a `T: Clone` bound.
    clone_value: fn(&T) -> T,
}

type Siblings<T> = [OnceLock<Weak<CachePadded<Shard<T>>>>; SHARD_COUNT];

impl<T: Clone> ShardedArc<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Shard::new(get_shard_index(), value, T::clone))
    }
}

impl<T> ShardedArc<T> {
    /// Returns a clone for a call's future. If the strong count is 1, there is no contention, so
    /// this method clones the current shard even on another thread.
    #[inline]
    pub(crate) fn clone_for_call(&mut self) -> Self {
        match get_shard_index() {
            index if index != self.0.index && Arc::strong_count(&self.0) > 1 => {
                self.clone_shard(index)
            }
            _ => Self(self.0.clone()),
        }
    }

    /// Returns a reference to the shard at `index`, and creates that shard on first use.
    fn clone_shard(&self, index: usize) -> Self {
        Self(match self.0.siblings.get().and_then(|siblings| siblings[index].get()) {
            // A dropped shard is not recreated. Its thread shares the shard that it clones.
            Some(shard) => shard.upgrade().unwrap_or_else(|| self.0.clone()),
            None => self.create_shard(index),
        })
    }

    #[cold]
    fn create_shard(&self, index: usize) -> Arc<CachePadded<Shard<T>>> {
        let Shard { value, siblings, children, clone_value, .. } = &**self.0;
        let shard = Shard::new(index, clone_value(value), *clone_value);
        let siblings = siblings.get_or_init(Arc::default);
        let _ = shard.siblings.set(siblings.clone());
        // If two threads race to create the same shard, only the first is registered. The other
        // shard is valid, but later clones do not find it.
        for member in [&self.0, &shard] {
            let _ = siblings[member.index].set(Arc::downgrade(member));
        }
        children.lock().push(shard.clone());
        shard
    }
}

impl<T> Shard<T> {
    fn new(index: usize, value: T, clone_value: fn(&T) -> T) -> Arc<CachePadded<Self>> {
        Arc::new(CachePadded::new(Self {
            index,
            value,
            siblings: OnceLock::new(),
            children: Mutex::default(),
            clone_value,
        }))
    }
}

/// Returns the shard index of the current thread. Indexes are assigned round-robin on first use.
#[inline]
pub(crate) fn get_shard_index() -> usize {
    static THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static SHARD_INDEX: Cell<usize> = const { Cell::new(SHARD_COUNT) });
    if SHARD_INDEX.get() == SHARD_COUNT {
        SHARD_INDEX.set(THREAD_COUNT.fetch_add(1, Ordering::Relaxed) % SHARD_COUNT);
    }
    SHARD_INDEX.get()
}

impl<T> Clone for ShardedArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        match get_shard_index() {
            index if index == self.0.index => Self(self.0.clone()),
            index => self.clone_shard(index),
        }
    }
}

impl<T> Deref for ShardedArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: fmt::Debug> fmt::Debug for ShardedArc<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clone_other_shard<T>(shared: &ShardedArc<T>, offset: usize) -> ShardedArc<T> {
        shared.clone_shard((get_shard_index() + offset) % SHARD_COUNT)
    }

    #[test]
    fn value_is_dropped_with_the_last_handle_of_any_shard() {
        for last in 0..3 {
            let value = Arc::new(());
            let first = ShardedArc::new(value.clone());
            let second = clone_other_shard(&first, 1);
            let third = clone_other_shard(&second, 2);
            let mut handles = vec![first, second, third];
            let retained = handles.swap_remove(last);
            drop(handles);
            // The retained shard keeps the newer shards alive, and each has a clone of the value.
            let live_shard_count = 3 - last;
            assert_eq!(Arc::strong_count(&retained.clone()), 1 + live_shard_count);
            drop(retained);
            assert_eq!(Arc::strong_count(&value), 1);
        }
    }

    #[test]
    fn shard_is_reused_and_does_not_increment_the_first_reference_count() {
        let first = ShardedArc::new(7);
        let address = Arc::as_ptr(&clone_other_shard(&first, 1).0);
        let second = clone_other_shard(&first, 1);
        assert_eq!((Arc::as_ptr(&second.0), Arc::strong_count(&first.0)), (address, 1));
    }

    #[test]
    fn first_shard_is_reachable_from_a_later_shard() {
        let first = ShardedArc::new(7);
        assert!(Arc::ptr_eq(&clone_other_shard(&first, 1).clone().0, &first.0));
    }

    #[test]
    fn clone_for_call_reuses_another_threads_shard_only_if_uniquely_owned() {
        let mut foreign =
            ShardedArc(Shard::new((get_shard_index() + 1) % SHARD_COUNT, 7, i32::clone));
        let first = foreign.clone_for_call();
        let second = foreign.clone_for_call();
        assert_eq!((first.0.index, second.0.index), (foreign.0.index, get_shard_index()));
    }

    #[test]
    fn threads_are_distributed_over_shards_and_clone_their_own_shard() {
        let first = ShardedArc::new(7);
        let mut shards = std::collections::HashSet::new();
        for _ in 0..SHARD_COUNT {
            let clone = || (get_shard_index(), first.clone().0.index);
            let (thread_index, shard_index) =
                std::thread::scope(|scope| scope.spawn(clone).join().unwrap());
            assert_eq!(shard_index, thread_index);
            shards.insert(thread_index);
        }
        // Threads of concurrent tests also consume shard indexes, so some indexes may repeat.
        assert!(shards.len() > SHARD_COUNT / 4, "{shards:?}");
    }
}

#[cfg(all(test, ballast_loom))]
mod models {
    use super::*;
    use crate::sync::model::{check, race};

    #[test]
    fn concurrent_shard_creation_keeps_the_shard_alive_and_does_not_leak() {
        check(|| {
            let value = Arc::new(());
            let index = (get_shard_index() + 1) % SHARD_COUNT;
            let shared = Arc::new(ShardedArc::new(value.clone()));
            let clone_index = move |shared: &ShardedArc<Arc<()>>| shared.clone_shard(index).0.index;
            assert_eq!(
                (race(&shared, clone_index, clone_index), clone_index(&shared)),
                ((index, index), index)
            );
            drop(shared);
            assert_eq!(Arc::strong_count(&value), 1);
        });
    }
}
