//! A single breaker across a restart.

use serde_json::json;
use tower_ballast::CircuitState::{Closed, HalfOpen, Open};
use tower_ballast::{Backoff, CircuitBreaker, Class, ErrorKind};

use crate::common::{EventRecorder, secs, wait_until_blocking};
use crate::support::*;

#[test]
fn an_open_breaker_rejects_the_first_call_of_the_next_process() {
    let storage = TempStateFile::new();
    trip_breaker(&storage.restore(create_breaker(hour_cooldown_config())));

    let (next, recorder) = (create_breaker(hour_cooldown_config()), EventRecorder::default());
    next.subscribe(recorder.listener());
    let next = storage.restore(next);
    let rejection = next.try_acquire().unwrap_err();
    assert_eq!((rejection.kind(), next.snapshot().failure_count), (ErrorKind::CircuitOpen, 1));
    assert_approx_eq(rejection.retry_after(), HOUR);
    assert_eq!(recorder.kind_names(), ["opened"]);
}

#[test]
fn a_change_reaches_the_disk_with_no_flush() {
    let storage = TempStateFile::new();
    let kept = storage.restore(create_breaker(hour_cooldown_config()));
    trip_breaker(&kept);
    wait_until_blocking(|| storage.json()["breakers"]["payments"].is_array());
    kept.reset();
    wait_until_blocking(|| storage.json()["breakers"] == json!({}));
}

#[test]
fn healthy_calls_and_failures_short_of_a_trip_write_nothing() {
    let storage = TempStateFile::new();
    let kept = storage.restore(create_breaker(hour_cooldown_config().failure_threshold(2)));
    for class in [Class::Success, Class::Transient].repeat(50) {
        kept.try_acquire().unwrap().record(class);
    }
    drop(kept);
    assert!(!storage.path.exists());
}

#[test]
fn a_recovery_is_saved() {
    let storage = TempStateFile::new();
    trip_breaker(&storage.restore(create_breaker(hour_cooldown_config())));
    storage.advance_clock(HOUR_MS);
    storage
        .restore(create_breaker(hour_cooldown_config()))
        .try_acquire()
        .unwrap()
        .record(Class::Success);
    assert_eq!(storage.restore(create_breaker(hour_cooldown_config())).state(), Closed);
}

#[test]
fn a_probe_that_ended_with_its_process_holds_no_slot() {
    let storage = TempStateFile::new();
    trip_breaker(&storage.restore(create_breaker(hour_cooldown_config())));
    storage.advance_clock(HOUR_MS);
    let (file, kept) = (storage.open(), create_breaker(hour_cooldown_config()));
    file.keep(&kept).unwrap();
    let _probe = kept.try_acquire().unwrap();
    file.flush().unwrap();

    let next = TempStateFile::with_contents(storage.bytes());
    let next = next.restore(create_breaker(hour_cooldown_config()));
    let probes = [next.try_acquire(), next.try_acquire()];
    assert_eq!((next.state(), probes.map(|probe| probe.is_ok())), (HalfOpen, [true, false]));
}

#[test]
fn a_cooldown_keeps_growing() {
    let (storage, growing) = (TempStateFile::new(), Backoff::exponential(HOUR, 2.0, HOUR * 100));
    for hours in [1, 2, 4] {
        let kept = storage.restore(create_breaker(hour_cooldown_config().cooldown(growing)));
        trip_breaker(&kept);
        assert_approx_eq(kept.snapshot().retry_after, HOUR * hours);
        drop(kept);
        storage.advance_clock(HOUR_MS * i64::from(hours));
    }
}

#[test]
fn a_manual_hold_outlasts_any_time_and_any_settings_until_its_reset() {
    let holds: [fn(&CircuitBreaker); 2] = [trip_breaker, CircuitBreaker::force_open];
    for hold in holds {
        let storage = TempStateFile::new();
        hold(&storage.restore(create_breaker(hour_cooldown_config().manual_reset(true))));
        for manual_reset in [true, false] {
            storage.advance_clock(YEAR_MS);
            let held = storage
                .restore(create_breaker(hour_cooldown_config().manual_reset(manual_reset)))
                .snapshot();
            assert_eq!((held.state, held.retry_after), (Open, None));
        }
        storage.restore(create_breaker(hour_cooldown_config())).reset();
        assert_eq!(storage.restore(create_breaker(hour_cooldown_config())).state(), Closed);
    }
}

#[test]
fn a_breaker_that_only_observes_applies_a_saved_force_but_no_saved_trip() {
    let (storage, observer) =
        (TempStateFile::new(), || create_breaker(hour_cooldown_config().observe_only(true)));
    trip_breaker(&storage.restore(observer()));
    let next = storage.restore(observer());
    assert_eq!((next.state(), next.try_acquire().is_ok()), (Open, true));
    next.force_open();
    drop(next);
    assert!(storage.restore(observer()).try_acquire().is_err());
}

#[test]
fn the_stronger_of_a_saved_hold_and_one_from_before_keep_wins() {
    let storage = TempStateFile::new();
    trip_breaker(&storage.restore(create_breaker(hour_cooldown_config())));
    let forced = create_breaker(hour_cooldown_config());
    forced.force_open();
    assert_eq!(storage.restore(forced).snapshot().retry_after, None);

    let tripped = create_breaker(hour_cooldown_config());
    trip_breaker(&tripped);
    assert_eq!(storage.restore(tripped).snapshot().retry_after, None);
}

#[test]
fn new_settings_that_shorten_a_cooldown_are_saved() {
    let storage = TempStateFile::new();
    let kept = storage.restore(create_breaker(hour_cooldown_config()));
    trip_breaker(&kept);
    kept.set_config(hour_cooldown_config().cooldown(secs(600)).build().unwrap());
    drop(kept);
    assert_approx_eq(
        storage.restore(create_breaker(hour_cooldown_config())).snapshot().retry_after,
        secs(600),
    );
}

#[test]
fn what_a_process_does_not_keep_stays_in_the_file() {
    let storage = TempStateFile::new();
    storage.restore(create_breaker(hour_cooldown_config())).force_open();
    storage.restore(create_keyed_breakers()).force_open(&1);
    assert_eq!(storage.restore(create_breaker(hour_cooldown_config())).state(), Open);
}

#[test]
fn the_last_of_racing_changes_is_saved() {
    let storage = TempStateFile::new();
    for _ in 0..20 {
        let kept = storage.restore(create_breaker(hour_cooldown_config()));
        std::thread::scope(|threads| {
            threads.spawn(|| (0..200).for_each(|_| kept.force_open()));
            threads.spawn(|| (0..200).for_each(|_| kept.reset()));
        });
        let last = kept.state();
        drop(kept);
        assert_eq!(storage.restore(create_breaker(hour_cooldown_config())).state(), last);
    }
}

#[cfg(feature = "serde")]
#[test]
fn settings_that_are_applied_before_keep_limit_what_is_restored() {
    use tower_ballast::{registry::Registry, settings::Settings};

    let storage = TempStateFile::new();
    trip_breaker(&storage.restore(create_breaker(hour_cooldown_config())));
    let (registry, next) =
        (Registry::new(), create_breaker(hour_cooldown_config().cooldown(secs(1))));
    let settings = Settings::from_toml("breaker.payments.cooldown = '20 min'").unwrap();
    settings.apply(registry.register(&next)).unwrap();
    assert_approx_eq(storage.restore(next).snapshot().retry_after, secs(1200));
}
