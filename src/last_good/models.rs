//! `loom` models of the store's call ordering, and of the counters that it updates alongside its
//! locks.

use std::sync::Arc;
use std::time::Duration;

use super::store::LastGoodStore;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::model::{check, race};
use crate::time::Timestamp;

/// A store in which the weight of each entry equals its value.
type Store = LastGoodStore<u8, u64>;

fn create_store(capacity: usize, max_weight: u64) -> Arc<Store> {
    Arc::new(Store::weighted(capacity, max_weight, |_, value| *value))
}

fn put_value(store: &Store, key: u8, value: u64) -> u64 {
    let sequence = store.begin_call();
    store.put(key, value, sequence, Timestamp::now());
    sequence
}

/// Returns the stored values, and asserts that the length and weight counters match them.
fn check_and_get_values(store: &Store) -> Vec<u64> {
    let get = |key| Some(store.get(&key, Duration::MAX, Timestamp::now())?.0);
    let stored: Vec<_> = (0..3).filter_map(get).collect();
    let counters = (store.len(), store.usage().weight.load(Relaxed));
    assert_eq!(counters, (stored.len(), stored.iter().sum()));
    stored
}

#[test]
fn value_of_the_latest_call_is_retained() {
    check(|| {
        let store = create_store(2, 100);
        let (first, second) =
            race(&store, |store| put_value(store, 0, 1), |store| put_value(store, 0, 2));
        assert_ne!(first, second);
        assert_eq!(check_and_get_values(&store), [if first > second { 1 } else { 2 }]);
    });
}

#[test]
fn in_flight_call_does_not_reinsert_an_invalidated_key() {
    for forget in [|store: &Store| store.forget(&0), Store::clear] {
        check(move || {
            let store = create_store(2, 100);
            let sequence = store.begin_call();
            race(&store, forget, move |store| store.put(0, 1, sequence, Timestamp::now()));
            assert!(check_and_get_values(&store).is_empty());
        });
    }
}

#[test]
fn removal_is_never_counted_before_its_insertion() {
    check(|| {
        let store = create_store(2, 100);
        race(
            &store,
            |store| put_value(store, 0, 1),
            |store| (store.forget(&0), assert!(store.len() <= 1)),
        );
        check_and_get_values(&store);
    });
}

#[test]
fn limits_are_met_after_concurrent_insertions() {
    for (capacity, max_weight) in [(1, 100), (100, 5)] {
        check(move || {
            let store = create_store(capacity, max_weight);
            race(&store, |store| put_value(store, 0, 3), |store| put_value(store, 1, 4));
            assert!(check_and_get_values(&store).len() <= 1);
        });
    }
}

#[test]
fn concurrent_insertion_and_removal_are_both_counted() {
    check(|| {
        let store = create_store(2, 100);
        put_value(&store, 1, 5);
        race(&store, |store| put_value(store, 0, 1), |store| store.forget(&1));
        assert_eq!(check_and_get_values(&store), [1]);
    });
}
