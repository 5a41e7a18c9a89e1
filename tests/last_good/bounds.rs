//! The limits on entries and on weight.

use futures_util::FutureExt;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::testing::{Fault, Step};
use tower_ballast::{Class, LastGoodLayer, LastGoodStore};

use crate::support::CallSummary::LastResort;
use crate::support::{Fixture, create_layer, declined};

/// Each value weighs its own amount, and 100 fit.
fn weighted() -> Fixture {
    Fixture::new(&create_layer().max_weight(100, |_, &value| value))
}

#[tokio::test(start_paused = true)]
async fn at_capacity_the_value_that_was_renewed_longest_ago_is_evicted() {
    let fixture = Fixture::new(&create_layer().capacity(3));
    for key in [0, 1, 2, 0, 3] {
        fixture.succeed(key, 10).await;
    }
    assert_eq!(fixture.stored_keys(4).await, [0, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_fills_the_store_exactly_and_the_newest_is_always_kept() {
    for (layer, capacity) in [
        (create_layer().capacity(1), 1),
        (create_layer().capacity(300), 300),
        (create_layer(), 10_000),
    ] {
        let (fixture, keys) = (Fixture::new(&layer), capacity + 2_000);
        for key in 0..keys {
            fixture.succeed(key, key.into()).await;
            assert_eq!(fixture.get_stale_value(key).await, Some(key.into()));
        }
        assert_eq!(fixture.stored_keys(keys).await.len(), capacity as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_capacity_only_the_last_resort_serves() {
    let fixture = Fixture::new(&create_layer().capacity(0).or_value(7));
    fixture.succeed(1, 10).await;
    assert_eq!(fixture.fail(1).await, LastResort(7));
}

#[tokio::test(start_paused = true)]
async fn a_heavy_value_pushes_out_as_many_old_ones_as_it_must() {
    let fixture = weighted();
    for key in 0..4 {
        fixture.succeed(key, 25).await;
    }
    assert_eq!(fixture.stored_keys(5).await, [0, 1, 2, 3]);
    fixture.succeed(4, 50).await;
    assert_eq!(fixture.stored_keys(5).await, [2, 3, 4]);
    fixture.succeed(2, 100).await;
    assert_eq!(fixture.stored_keys(5).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn shrunken_and_forgotten_values_give_their_weight_back() {
    let fixture = weighted();
    for (key, value) in [(0, 90), (0, 10), (1, 90)] {
        fixture.succeed(key, value).await;
    }
    fixture.call(1, declined()).await;
    fixture.succeed(2, 90).await;
    assert_eq!(fixture.stored_keys(3).await, [0, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_too_heavy_is_delivered_and_ends_only_its_own_key() {
    let fixture = weighted();
    let older = fixture.start_call(1, Step::ok(5));
    for (key, value) in [(0, 10), (1, 10), (1, 101)] {
        fixture.succeed(key, value).await;
    }
    older.await.unwrap();
    assert_eq!(fixture.stored_keys(2).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_given_store_keeps_its_own_limits_also_after_it_is_cleared() {
    let store = LastGoodStore::weighted(3, 100, |_, &value| value);
    let fixture = Fixture::new(&create_layer().capacity(1).store(store.clone()));
    for (value, fit) in [(50, 2), (30, 3), (0, 3)] {
        for key in 0..5 {
            fixture.succeed(key, value).await;
        }
        assert_eq!(store.len(), fit);
        store.clear();
        assert!(store.is_empty());
    }
}

#[test]
fn the_count_stays_true_when_threads_store_and_forget_at_once() {
    let store = LastGoodStore::weighted(512, 2_000, |_, &value| value);
    let layer = create_layer()
        .store(store.clone())
        .ttl(std::time::Duration::MAX)
        .classify_response(|&value| if value == 0 { Class::Declined } else { Class::Success });
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut service = layer.layer(service_fn(move |key: u32| async move {
                Ok::<_, Fault>((u64::from(key) + seed) % 10)
            }));
            scope.spawn(move || {
                for _ in 0..5_000 {
                    (&mut service).oneshot(rng.u32(..1_000)).now_or_never().unwrap().unwrap();
                }
            });
        }
    });
    let fixture = Fixture::new(&layer);
    let values: Vec<_> =
        (0..1_000).filter_map(|key| fixture.get_stale_value(key).now_or_never().unwrap()).collect();
    assert_eq!(store.len(), values.len());
    assert!((1_000..=2_000).contains(&values.iter().sum::<u64>()), "{values:?}");
}

#[tokio::test(start_paused = true)]
async fn no_old_value_outlasts_a_flood_in_a_store_that_is_larger_than_a_sample() {
    let fixture = Fixture::new(&create_layer().capacity(100));
    for key in 0..1_000 {
        fixture.succeed(key, 10).await;
    }
    assert_eq!(fixture.stored_keys(700).await, [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn with_no_capacity_no_response_is_cloned() {
    struct CloneProbe(u32);
    impl Clone for CloneProbe {
        fn clone(&self) -> Self {
            panic!("cloned for nothing")
        }
    }
    let service = LastGoodLayer::keyed(|key: &u32| *key)
        .capacity(0)
        .layer(service_fn(async |key: u32| Ok::<_, Fault>(CloneProbe(key))));
    assert_eq!(service.oneshot(7).await.unwrap().get().0, 7);
}
