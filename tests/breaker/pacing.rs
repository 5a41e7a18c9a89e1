//! Probes that are paced by the traffic, and overlap.

use std::time::Duration;

use tokio::time::{Instant, advance};
use tower_ballast::CircuitState::{Closed, HalfOpen, Open};
use tower_ballast::breaker::{BreakerConfigBuilder, Permit};
use tower_ballast::{Backoff, CircuitBreaker, Class, Window};

use crate::common::{ms, secs, threshold_3_config};

/// Holds 100 ms, stretched to 2 s at most.
fn paced_config() -> BreakerConfigBuilder {
    threshold_3_config().cooldown(ms(100)).pace_probes(secs(2))
}

/// Just opened by three failures that were `spacing` apart.
async fn tripped(config: BreakerConfigBuilder, spacing: Duration) -> CircuitBreaker {
    let breaker = CircuitBreaker::new("prices", config.build().unwrap());
    trip(&breaker, spacing).await;
    breaker
}

async fn trip(breaker: &CircuitBreaker, spacing: Duration) {
    for _ in 0..3 {
        advance(spacing).await;
        breaker.try_acquire().unwrap().record(Class::Transient);
    }
    assert_eq!(breaker.state(), Open);
}

async fn probe_after(breaker: &CircuitBreaker, wait: Duration) -> Permit {
    advance(wait).await;
    let permit = breaker.try_acquire().unwrap();
    assert!(permit.is_probe());
    permit
}

/// Returns a half-open breaker with two probes in flight.
async fn overlapping(config: BreakerConfigBuilder) -> (CircuitBreaker, [Permit; 2]) {
    let breaker = tripped(config, ms(0)).await;
    let probes = [probe_after(&breaker, ms(100)).await, probe_after(&breaker, ms(100)).await];
    (breaker, probes)
}

fn hold(breaker: &CircuitBreaker) -> Option<Duration> {
    breaker.try_acquire().unwrap_err().retry_after()
}

/// Makes a call after each gap, and returns the milliseconds at which one was admitted. Probes end
/// at once with `outcome`, or hang if there is none.
async fn probe_millis(
    breaker: &CircuitBreaker,
    gaps: impl IntoIterator<Item = Duration>,
    outcome: Option<Class>,
) -> Vec<u128> {
    let (start_time, mut admitted, mut hanging) = (Instant::now(), vec![], vec![]);
    for gap in gaps {
        advance(gap).await;
        let Ok(probe) = breaker.try_acquire() else { continue };
        admitted.push(start_time.elapsed().as_millis());
        match outcome {
            Some(class) => probe.record(class),
            None => hanging.push(probe),
        }
    }
    admitted
}

#[tokio::test(start_paused = true)]
async fn during_a_hang_a_probe_releases_its_slot_after_one_cooldown() {
    let growing = Backoff::exponential(ms(100), 2.0, ms(300));
    for (config, probes) in [
        (paced_config().pace_probes(None), &[100][..]),
        (paced_config(), &[100, 200, 300, 400, 500, 600, 700]),
        (paced_config().cooldown(growing), &[100, 200, 400, 700]),
        (paced_config().cooldown(ms(300)).max_probes(2), &[300, 301, 600, 601]),
        (paced_config().cooldown(ms(400)).probe_timeout(ms(150)), &[400, 550, 700]),
    ] {
        let breaker = tripped(config, ms(0)).await;
        assert_eq!(probe_millis(&breaker, [ms(1); 700], None).await, probes);
        assert_eq!(breaker.state(), HalfOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn one_success_closes_it_while_an_earlier_probe_hangs() {
    let (breaker, [hanging, second]) = overlapping(paced_config()).await;
    second.record(Class::Success);
    assert_eq!(breaker.state(), Closed);
    hanging.record(Class::Transient);
    assert_eq!((breaker.state(), breaker.snapshot().failure_count), (Closed, 0));
}

#[tokio::test(start_paused = true)]
async fn after_another_probe_has_failed_only_a_paced_and_healthy_one_counts() {
    let strict = paced_config().slow_call_rate(ms(99), 1.0, Window::Calls(9), 9);
    for (config, late, state) in [
        (paced_config(), Class::Success, Closed),
        (paced_config(), Class::Declined, Closed),
        (paced_config(), Class::Transient, Open),
        (paced_config(), Class::Throttled, Open),
        (paced_config(), Class::Ignored, Open),
        (paced_config().success_threshold(2), Class::Success, Open),
        (strict, Class::Success, Open),
        (paced_config().pace_probes(None).max_probes(2), Class::Success, Open),
    ] {
        let (breaker, [first, second]) = overlapping(config).await;
        second.record(Class::Transient);
        advance(ms(40)).await;
        first.record(late);
        let left = (state == Open).then_some(ms(60));
        assert_eq!((breaker.state(), breaker.snapshot().retry_after), (state, left), "{late:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_success_counts_in_a_later_round_of_its_outage() {
    let (breaker, [first, second]) = overlapping(paced_config().success_threshold(2)).await;
    second.record(Class::Transient);
    probe_after(&breaker, ms(100)).await.record(Class::Success);
    assert_eq!(breaker.state(), HalfOpen);
    first.record(Class::Success);
    assert_eq!(breaker.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_late_success_does_not_count_in_a_later_outage() {
    let (breaker, [first, second]) = overlapping(paced_config()).await;
    first.record(Class::Success);
    advance(ms(150)).await;
    trip(&breaker, ms(0)).await;
    second.record(Class::Success);
    assert_eq!(hold(&breaker), Some(ms(100)));
}

#[tokio::test(start_paused = true)]
async fn a_late_success_does_not_end_a_forced_opening() {
    let (breaker, [first, _second]) = overlapping(paced_config()).await;
    breaker.force_open();
    first.record(Class::Success);
    assert_eq!(hold(&breaker), None);
}

#[tokio::test(start_paused = true)]
async fn a_late_success_does_not_replace_a_manual_reset() {
    let (breaker, [first, second]) = overlapping(paced_config()).await;
    breaker.set_config(paced_config().manual_reset(true).build().unwrap());
    second.record(Class::Transient);
    first.record(Class::Success);
    assert_eq!(hold(&breaker), None);
}

#[tokio::test(start_paused = true)]
async fn the_first_cooldown_follows_the_spacing_of_the_failures_up_to_the_cap() {
    for (config, spacing, cooldown) in [
        (paced_config(), 40, 100),
        (paced_config(), 400, 500),
        (paced_config(), 1600, 2000),
        (paced_config(), 60_000, 2000),
        (paced_config().pace_probes(Duration::MAX), 60_000, 75_000),
        (paced_config().pace_probes(ms(10)), 400, 100),
        (paced_config().pace_probes(None), 400, 100),
    ] {
        assert_eq!(hold(&tripped(config, ms(spacing)).await), Some(ms(cooldown)), "{spacing}");
    }
}

#[tokio::test(start_paused = true)]
async fn of_sparse_random_calls_four_in_nine_are_probes_or_one_in_four_while_they_hang() {
    for (outcome, share) in [(Some(Class::Transient), 4.0 / 9.0), (None, 0.25)] {
        for spacing in [ms(500), secs(10)] {
            let breaker = tripped(paced_config().pace_probes(secs(3600)), spacing).await;
            let mut random = fastrand::Rng::with_seed(1);
            let gaps = (0..9000).map(|_| spacing.mul_f64(-(1.0 - random.f64()).ln()));
            let probes = probe_millis(&breaker, gaps, outcome).await.len();
            assert!((probes as f64 / 9000.0 - share).abs() < 0.02, "{outcome:?}: {probes}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn of_sparse_regular_calls_every_other_is_a_probe() {
    let breaker = tripped(paced_config(), secs(1)).await;
    let probes = probe_millis(&breaker, [secs(1); 200], Some(Class::Transient)).await;
    assert_eq!(probes, Vec::from_iter((2000..=200_000).step_by(2000)));
}

#[tokio::test(start_paused = true)]
async fn probes_are_never_further_apart_than_the_cap() {
    for outcome in [Some(Class::Transient), None] {
        let breaker = tripped(paced_config(), secs(60)).await;
        assert_eq!(probe_millis(&breaker, [secs(1); 8], outcome).await, [2000, 4000, 6000, 8000]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_cooldown_shrinks_by_an_eighth_a_probe_when_traffic_increases() {
    let breaker = tripped(paced_config(), ms(1024)).await;
    let probes = probe_millis(&breaker, [ms(10); 338], Some(Class::Transient)).await;
    assert_eq!(probes, [1280, 1280 + 1120, 1280 + 1120 + 980]);
}

#[tokio::test(start_paused = true)]
async fn new_settings_clamp_an_extended_cooldown_to_their_cap_and_never_prolong_it() {
    for (longest, left, next) in
        [(Some(secs(5)), 2000, 2100), (Some(ms(500)), 500, 500), (None, 100, 100)]
    {
        let breaker = tripped(paced_config(), ms(1920)).await;
        breaker.set_config(paced_config().pace_probes(longest).build().unwrap());
        assert_eq!(hold(&breaker), Some(ms(left)));
        probe_after(&breaker, ms(left)).await.record(Class::Transient);
        assert_eq!(hold(&breaker), Some(ms(next)));
    }
}

#[tokio::test(start_paused = true)]
async fn pacing_can_be_switched_on_during_an_outage() {
    let breaker = tripped(paced_config().pace_probes(None), ms(0)).await;
    breaker.set_config(paced_config().build().unwrap());
    assert_eq!(probe_millis(&breaker, [ms(1); 300], None).await, [100, 200, 300]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_in_the_traffic_counts_as_the_cap_at_most() {
    let breaker = tripped(paced_config(), ms(0)).await;
    probe_after(&breaker, secs(3600)).await.record(Class::Transient);
    assert_eq!(hold(&breaker), Some(secs(2) / 8 * 5 / 4));
}

#[tokio::test(start_paused = true)]
async fn after_closing_it_does_not_trip_for_one_and_a_half_times_the_probes_duration() {
    for blame in [Some(secs(9)), None] {
        let breaker = tripped(paced_config().blame_dropped_after(blame), ms(0)).await;
        let probe = probe_after(&breaker, ms(100)).await;
        advance(secs(2)).await;
        probe.record(Class::Success);
        for (pause, state) in [(0, Closed), (0, Closed), (0, Closed), (2999, Closed), (1, Open)] {
            advance(ms(pause)).await;
            breaker.try_acquire().unwrap().record(Class::Transient);
            assert_eq!(breaker.state(), state, "{blame:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_probe_that_fails_or_is_slow_ends_the_run_of_successes() {
    let config = paced_config().success_threshold(2);
    let strict = config.slow_call_rate(ms(99), 1.0, Window::Calls(9), 9);
    for (config, late, state) in [
        (config, Class::Ignored, Closed),
        (config, Class::Transient, HalfOpen),
        (strict, Class::Success, HalfOpen),
    ] {
        let (breaker, [first, second]) = overlapping(config).await;
        second.record(Class::Transient);
        probe_after(&breaker, ms(100)).await.record(Class::Success);
        first.record(late);
        probe_after(&breaker, ms(0)).await.record(Class::Success);
        assert_eq!(breaker.state(), state, "{late:?}");
    }
}
