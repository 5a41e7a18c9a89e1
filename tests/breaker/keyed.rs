//! One breaker for each key.

use std::sync::Barrier;
use std::thread;

use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_ballast::CircuitState::{Closed, HalfOpen, Open};
use tower_ballast::breaker::BreakerConfigBuilder;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{
    BreakerConfig, CircuitBreakerLayer, CircuitBreakers, CircuitState, Class, ErrorKind, Window,
};

use crate::common::{EventRecorder, secs, threshold_3_config};

fn create_shard_breakers(config: BreakerConfigBuilder, capacity: usize) -> CircuitBreakers<u32> {
    CircuitBreakers::with_capacity("shards", config.build().unwrap(), capacity).unwrap()
}

/// Records `times` calls of one class, and returns the state after the last.
fn record(shards: &CircuitBreakers<u32>, key: u32, class: Class, times: u32) -> CircuitState {
    for _ in 0..times {
        shards.try_acquire(key).unwrap().record(class);
    }
    shards.state(&key)
}

fn fail(shards: &CircuitBreakers<u32>, key: u32, times: u32) -> CircuitState {
    record(shards, key, Class::Transient, times)
}

fn keys(shards: &CircuitBreakers<u32>) -> Vec<u32> {
    let mut keys: Vec<_> = shards.snapshots().into_iter().map(|(key, _)| key).collect();
    keys.sort_unstable();
    keys
}

#[tokio::test(start_paused = true)]
async fn an_open_key_does_not_affect_other_keys_and_survives_a_flood_of_new_ones() {
    let (shards, script) =
        (create_shard_breakers(threshold_3_config(), 100), Script::new([Step::ok(())]));
    let layer = CircuitBreakerLayer::keyed(shards.clone(), |shard: &u32| *shard);
    let call = |shard| layer.layer(script.clone()).oneshot(shard);
    fail(&shards, 0, 3);
    call(1).await.unwrap();

    // Only a key that fails takes memory.
    script.set([Step::fail()]);
    for shard in 2..10_002 {
        assert_eq!(call(shard).await.unwrap_err().kind(), ErrorKind::Inner);
    }
    assert_eq!(shards.len(), 100);
    assert_eq!(call(0).await.unwrap_err().to_string(), "circuit `shards` for 0 is open");
}

#[test]
fn first_calls_that_race_on_one_key_share_one_breaker() {
    let (shards, start) =
        (create_shard_breakers(threshold_3_config().failure_threshold(20), 100), Barrier::new(20));
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                for key in 0..50 {
                    start.wait();
                    if let Ok(permit) = shards.try_acquire(key) {
                        permit.record(Class::Transient);
                    }
                }
            });
        }
    });
    let counts: Vec<_> =
        shards.snapshots().iter().map(|(_, snapshot)| snapshot.failure_count).collect();
    assert_eq!(counts, [20; 50]);
}

#[tokio::test(start_paused = true)]
async fn keys_count_probe_and_close_apart() {
    let shards = create_shard_breakers(threshold_3_config(), 100);
    let under_way = shards.try_acquire(3).unwrap();
    assert_eq!([fail(&shards, 1, 3), fail(&shards, 2, 3)], [Open, Open]);
    under_way.record(Class::Transient);
    assert_eq!(shards.snapshot(&3).failure_count, 1);
    sleep(secs(10)).await;
    assert_eq!(record(&shards, 1, Class::Success, 1), Closed);
    assert_eq!(shards.state(&2), HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn a_call_begun_before_its_key_had_a_breaker_is_late_after_the_recovery() {
    let shards = create_shard_breakers(threshold_3_config(), 100);
    let late = shards.try_acquire(1).unwrap();
    fail(&shards, 1, 3);
    shards.reset(&1);
    late.record(Class::Transient);
    assert_eq!(shards.snapshot(&1).failure_count, 0);
}

#[tokio::test(start_paused = true)]
async fn healthy_keys_and_reads_take_no_memory() {
    let shards = create_shard_breakers(threshold_3_config(), 100);
    assert_eq!(record(&shards, 1, Class::Success, 5), Closed);
    shards.reset(&2);
    assert!(shards.is_empty());
    fail(&shards, 1, 1);
    assert!(!shards.is_empty());
}

#[tokio::test(start_paused = true)]
async fn under_a_rate_rule_the_successes_of_a_key_count_from_its_first_call() {
    let shards =
        create_shard_breakers(BreakerConfig::builder().failure_rate(0.5, Window::Calls(4), 4), 100);
    record(&shards, 1, Class::Success, 3);
    assert_eq!(fail(&shards, 1, 1), Closed);
    assert_eq!(fail(&shards, 1, 1), Open);
}

#[tokio::test(start_paused = true)]
async fn healthy_keys_are_forgotten_first_and_then_the_idlest() {
    let shards = create_shard_breakers(threshold_3_config(), 3);
    for key in [2, 1, 3] {
        fail(&shards, key, 1);
        sleep(secs(1)).await;
    }
    record(&shards, 3, Class::Success, 1);
    fail(&shards, 4, 1);
    assert_eq!(keys(&shards), [1, 2, 4]);
    fail(&shards, 5, 1);
    assert_eq!(keys(&shards), [1, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn while_every_key_is_open_new_ones_pass_untracked() {
    let shards = create_shard_breakers(threshold_3_config(), 2);
    assert_eq!([1, 2, 3].map(|key| fail(&shards, key, 3)), [Open, Open, Closed]);
    assert_eq!(keys(&shards), [1, 2]);
    shards.reset(&1);
    assert_eq!(fail(&shards, 3, 3), Open);
}

#[tokio::test(start_paused = true)]
async fn an_open_key_that_is_not_probed_for_a_minute_is_evictable() {
    let shards = create_shard_breakers(threshold_3_config(), 1);
    fail(&shards, 1, 3);
    sleep(secs(10 + 59)).await;
    assert_eq!(fail(&shards, 2, 3), Closed);
    sleep(secs(1)).await;
    assert_eq!(fail(&shards, 2, 3), Open);
}

#[tokio::test(start_paused = true)]
async fn a_key_can_be_forced_open_in_a_full_table_and_is_never_forgotten() {
    let shards = create_shard_breakers(threshold_3_config(), 1);
    fail(&shards, 1, 3);
    shards.force_open(&2);
    sleep(secs(86_400)).await;
    (3..100).for_each(|key| assert_eq!(fail(&shards, key, 1), Closed));
    assert_eq!(shards.try_acquire(2).unwrap_err().kind(), ErrorKind::CircuitOpen);
}

#[tokio::test(start_paused = true)]
async fn commands_in_a_full_table_do_not_grow_it_permanently() {
    let shards = create_shard_breakers(threshold_3_config(), 2);
    assert_eq!([1, 2].map(|key| fail(&shards, key, 3)), [Open, Open]);
    for key in 10..20 {
        shards.force_open(&0);
        shards.override_config(&3, BreakerConfig::default());
        assert_eq!(keys(&shards), [0, 1, 2, 3]);
        shards.reset(&0);
        shards.override_config(&3, None);
        assert_eq!(fail(&shards, key, 3), Closed);
        assert_eq!(keys(&shards), [1, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_its_own_settings_through_a_flood_and_new_common_ones() {
    let shards = create_shard_breakers(threshold_3_config(), 2);
    shards.override_config(&0, threshold_3_config().failure_threshold(1).build().unwrap());
    shards.set_config(BreakerConfig::default());
    (1..100).for_each(|key| assert_eq!(fail(&shards, key, 4), Closed));
    assert_eq!(fail(&shards, 0, 1), Open);
}

#[tokio::test(start_paused = true)]
async fn an_override_can_be_taken_away() {
    let shards = create_shard_breakers(threshold_3_config(), 100);
    shards.override_config(&1, threshold_3_config().failure_threshold(9).build().unwrap());
    assert_eq!(fail(&shards, 1, 4), Closed);
    shards.override_config(&1, None);
    assert_eq!(fail(&shards, 1, 1), Open);
}

#[tokio::test(start_paused = true)]
async fn taking_away_an_override_that_was_never_given_displaces_no_key() {
    let shards = create_shard_breakers(threshold_3_config(), 1);
    for failures in [2, 1] {
        fail(&shards, 1, failures);
        shards.override_config(&2, None);
        assert_eq!(keys(&shards), [1]);
    }
}

#[tokio::test(start_paused = true)]
async fn new_common_settings_reach_known_and_unknown_keys() {
    let shards = create_shard_breakers(BreakerConfig::builder(), 100);
    fail(&shards, 1, 2);
    shards.set_config(threshold_3_config().build().unwrap());
    assert_eq!([fail(&shards, 1, 1), fail(&shards, 2, 3)], [Open, Open]);
}

#[tokio::test(start_paused = true)]
async fn an_event_names_the_key() {
    let (shards, events) =
        (create_shard_breakers(threshold_3_config(), 100), EventRecorder::default());
    shards.subscribe(events.listener());
    fail(&shards, 7, 3);
    let [trip] = &events.recorded()[..] else { panic!("{:?}", events.recorded()) };
    assert_eq!((&*trip.name, trip.key.as_deref()), (shards.name(), Some("7")));
}

#[tokio::test(start_paused = true)]
async fn a_key_is_idle_since_its_last_failure_or_slow_call() {
    let config = threshold_3_config().slow_call_rate(secs(1), 1.0, Window::Calls(9), 9);
    for (class, took) in [(Class::Transient, 1), (Class::Success, 2)] {
        let shards = create_shard_breakers(config, 2);
        for key in [1, 2, 1, 3] {
            let permit = shards.try_acquire(key).unwrap();
            sleep(secs(took)).await;
            permit.record(class);
        }
        assert_eq!(keys(&shards), [1, 3], "{class:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_with_a_failure_in_its_window_outlasts_a_clean_one() {
    let config = BreakerConfig::builder();
    for config in
        [config.failure_rate(0.5, Window::Calls(9), 9), config.failures_within(9, secs(60))]
    {
        let shards = create_shard_breakers(config, 2);
        for key in [1, 2] {
            fail(&shards, key, 1);
            record(&shards, key, Class::Success, 1);
            sleep(secs(1)).await;
        }
        shards.reset(&2);
        fail(&shards, 3, 1);
        assert_eq!(keys(&shards), [1, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_eviction_scan_skips_a_run_of_open_keys() {
    let shards = create_shard_breakers(threshold_3_config(), 100);
    (0..99).for_each(|key| assert_eq!(fail(&shards, key, 3), Open));
    fail(&shards, 99, 1);
    assert!((0..10).any(|_| fail(&shards, 100, 1) == Open));
    assert!(!keys(&shards).contains(&99));
}
