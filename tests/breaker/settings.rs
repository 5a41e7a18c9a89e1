//! Checking and replacing a breaker's settings.

use std::time::Duration;

use tokio::time::sleep;
use tower_ballast::CircuitState::{Closed, Open};
use tower_ballast::testing::Step;
use tower_ballast::{Backoff, BreakerConfig, CircuitBreakers, Window};

use crate::common::{ms, secs, threshold_3_config};
use crate::support::Fixture;

#[test]
fn invalid_settings_are_refused_with_the_field_named() {
    let (config, ten) = (BreakerConfig::builder(), Window::Calls(10));
    for (invalid, field) in [
        (config.failure_rate(0.5, Window::Calls(5), 10), "failure_rate.minimum"),
        (config.failure_rate(0.5, ten, 0), "failure_rate.minimum"),
        (config.failure_rate(50.0, ten, 10), "failure_rate.rate"),
        (config.failure_rate(0.0, ten, 10), "failure_rate.rate"),
        (config.failure_rate(f64::NAN, ten, 10), "failure_rate.rate"),
        (config.failure_rate(0.5, Window::Calls(0), 1), "failure_rate.window"),
        (config.failure_rate(0.5, Window::Calls(u32::MAX), 1), "failure_rate.window"),
        (config.failure_rate(0.5, Window::Time(secs(0)), 1), "failure_rate.window"),
        (config.slow_call_rate(secs(0), 0.5, ten, 10), "slow_call_rate.slow"),
        (config.slow_call_rate(secs(1), 50.0, ten, 10), "slow_call_rate.rate"),
        (config.failure_threshold(0), "failure_threshold"),
        (config.failure_streak(0, secs(1)), "failure_streak"),
        (config.failures_within(0, secs(1)), "failures_within.failures"),
        (config.failures_within(3, secs(0)), "failures_within.period"),
        (config.cooldown(secs(0)), "cooldown"),
        (config.cooldown(Backoff::exponential(secs(1), 0.5, secs(9))), "cooldown.factor"),
        (config.success_threshold(0), "success_threshold"),
        (config.max_probes(0), "max_probes"),
        (config.probe_timeout(secs(0)), "probe_timeout"),
    ] {
        let error = invalid.build().unwrap_err();
        assert_eq!(error.field(), field);
        assert!(error.to_string().contains(field), "{error}");
    }
    let no_room = CircuitBreakers::<u8>::with_capacity("shards", BreakerConfig::default(), 0);
    assert_eq!(no_room.unwrap_err().field(), "capacity");
}

#[test]
fn the_presets_pass_their_own_checks_unchanged() {
    for preset in [BreakerConfig::default(), BreakerConfig::network()] {
        assert_eq!(preset.to_builder().build(), Ok(preset));
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_are_safe() {
    let config = BreakerConfig::builder()
        .failures_within(3, Duration::MAX)
        .failure_rate(1.0, Window::Time(Duration::MAX), 9)
        .cooldown(Duration::MAX);
    assert_eq!(Fixture::tripped(config).await.expect_rejection().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_new_threshold_applies_to_the_streak_so_far() {
    let fixture = Fixture::new(BreakerConfig::builder());
    fixture.run_calls("FF").await;
    fixture.breaker.set_config(threshold_3_config().build().unwrap());
    assert_eq!(fixture.run_calls("F").await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_running_cooldown_is_clamped_to_the_new_cap_and_never_prolonged() {
    for (cooldown, left) in [(2, 2), (60, 10)] {
        let fixture = Fixture::tripped(threshold_3_config()).await;
        fixture.breaker.set_config(threshold_3_config().cooldown(secs(cooldown)).build().unwrap());
        assert_eq!(fixture.expect_rejection().await, Some(secs(left)));
        sleep(secs(left)).await;
        assert_eq!(fixture.run_calls("S").await, Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn new_settings_do_not_end_a_forced_opening() {
    let fixture = Fixture::new(threshold_3_config());
    fixture.breaker.force_open();
    fixture.breaker.set_config(BreakerConfig::network());
    assert_eq!(fixture.expect_rejection().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_window_keeps_its_calls_unless_its_size_changes() {
    let half_rate_config =
        |calls| BreakerConfig::builder().failure_rate(0.5, Window::Calls(calls), 4);
    for (calls, state) in [(4, Open), (8, Closed)] {
        let fixture = Fixture::new(half_rate_config(4));
        fixture.run_calls("FFF").await;
        fixture.breaker.set_config(half_rate_config(calls).build().unwrap());
        assert_eq!(fixture.run_calls("F").await, state);
    }
}

#[tokio::test(start_paused = true)]
async fn observing_can_be_switched_on_and_off_while_it_is_open() {
    let fixture = Fixture::tripped(threshold_3_config()).await;
    fixture.breaker.set_config(threshold_3_config().observe_only(true).build().unwrap());
    assert_eq!(fixture.run_calls("S").await, Open);
    fixture.breaker.set_config(threshold_3_config().build().unwrap());
    assert_eq!(fixture.expect_rejection().await, Some(secs(10)));
}

#[tokio::test(start_paused = true)]
async fn a_window_of_slow_calls_is_kept_unless_its_size_or_the_meaning_of_slow_changes() {
    let half_rate_config = |calls, slow| {
        BreakerConfig::builder().slow_call_rate(secs(slow), 0.5, Window::Calls(calls), 2)
    };
    let slow_call = || Step::ok(()).after(secs(3));
    for (calls, slow, state) in [(2, 1, Open), (4, 1, Closed), (2, 2, Closed)] {
        let fixture = Fixture::new(half_rate_config(2, 1));
        fixture.run_step(slow_call()).await;
        fixture.breaker.set_config(half_rate_config(calls, slow).build().unwrap());
        assert_eq!(fixture.run_step(slow_call()).await, state, "{calls} calls of {slow} s");
    }
}

#[test]
fn the_network_preset_is_as_documented() {
    let documented = BreakerConfig::builder()
        .unusual_streak(6, ms(100))
        .cooldown(Backoff::exponential(ms(30), 1.01, ms(250)))
        .pace_probes(secs(2))
        .forgive_after(secs(1))
        .success_threshold(1)
        .blame_dropped_after(secs(1));
    let with_named_rule = BreakerConfig::network().to_builder().unusual_streak(6, ms(100));
    assert_eq!(documented.build(), with_named_rule.build());
}
