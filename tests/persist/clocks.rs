//! The time that has passed, and clocks that have jumped.

use std::time::Duration;

use tower_ballast::CircuitState::{HalfOpen, Open};
use tower_ballast::{Backoff, BreakerConfig};

use crate::common::{secs, wait_until_blocking};
use crate::support::*;

fn trip_and_advance_clock(millis: i64) -> TempStateFile {
    let storage = TempStateFile::new();
    trip_breaker(&storage.restore(create_breaker(hour_cooldown_config())));
    storage.advance_clock(millis);
    storage
}

#[test]
fn the_time_between_processes_counts() {
    let next = trip_and_advance_clock(HOUR_MS / 4)
        .restore(create_breaker(hour_cooldown_config()))
        .snapshot();
    assert_eq!(next.state, Open);
    assert_approx_eq(next.retry_after, secs(2700));
    assert_approx_eq(next.downtime, secs(900));
}

#[test]
fn real_time_ends_a_saved_cooldown() {
    let storage = TempStateFile::new();
    trip_breaker(
        &storage
            .restore(create_breaker(hour_cooldown_config().cooldown(Duration::from_millis(50)))),
    );
    wait_until_blocking(|| {
        storage.restore(create_breaker(hour_cooldown_config())).state() == HalfOpen
    });
}

#[test]
fn after_a_jump_forward_one_probe_goes_out_and_not_all_calls() {
    let storage = trip_and_advance_clock(50 * YEAR_MS);
    let next = storage.restore(create_breaker(hour_cooldown_config()));
    assert_eq!([next.try_acquire(), next.try_acquire()].map(|probe| probe.is_ok()), [true, false]);
}

#[test]
fn a_jump_back_holds_for_one_cooldown_at_most_and_only_once() {
    let storage = trip_and_advance_clock(-50 * YEAR_MS);
    let uncapped = hour_cooldown_config().cooldown(Backoff::exponential(HOUR, 2.0, Duration::MAX));
    let next = storage.restore(create_breaker(uncapped)).snapshot();
    assert!(next.retry_after <= Some(HOUR));
    assert_approx_eq(next.retry_after, HOUR);
    assert_approx_eq(next.downtime, Duration::ZERO);

    storage.advance_clock(HOUR_MS);
    assert_eq!(storage.restore(create_breaker(uncapped)).state(), HalfOpen);
}

#[test]
fn no_saved_cooldown_outlasts_the_longest_of_the_present_settings() {
    let network = BreakerConfig::network().to_builder();
    for millis in [0, -YEAR_MS] {
        let storage = trip_and_advance_clock(millis);
        let next = storage.restore(create_breaker(network)).snapshot();
        assert!(next.downtime.is_some() && next.retry_after <= Some(secs(2)), "{next:?}");
    }
}
