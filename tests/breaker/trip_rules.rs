//! What opens a closed breaker.

use std::time::Duration;

use tokio::time::sleep;
use tower::Layer;
use tower_ballast::CircuitState::{Closed, Open};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{BreakerConfig, CircuitBreakerLayer, Class, ErrorKind, Window};

use crate::common::{call, ms, secs, threshold_3_config};
use crate::support::Fixture;

fn create_half_rate_fixture(window: Window, minimum: u32) -> Fixture {
    Fixture::new(BreakerConfig::builder().failure_rate(0.5, window, minimum))
}

#[tokio::test(start_paused = true)]
async fn the_defaults_open_on_five_failures_in_a_row() {
    let fixture = Fixture::new(BreakerConfig::builder());
    assert_eq!(fixture.run_calls("FFFFSFFFF").await, Closed);
    assert_eq!(fixture.run_calls("F").await, Open);
}

#[tokio::test(start_paused = true)]
async fn each_class_extends_ends_or_leaves_the_streak() {
    for (class, streak) in [
        (Class::Transient, 2),
        (Class::Permanent, 2),
        (Class::Declined, 0),
        (Class::Throttled, 1),
        (Class::Ignored, 1),
    ] {
        let fixture = Fixture::new(threshold_3_config());
        fixture.run_calls("F").await;
        fixture.run_step(Step::fail_as(class)).await;
        assert_eq!(fixture.failure_count(), streak, "{class:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn responses_that_show_no_progress_open_it_and_still_reach_their_callers() {
    let breaker = Fixture::new(threshold_3_config()).breaker;
    let service = CircuitBreakerLayer::new(breaker.clone())
        .classify_response(|moved: &u32| if *moved > 0 { Class::Success } else { Class::Transient })
        .layer(Script::new([Step::ok(0)]));
    for _ in 0..3 {
        assert_eq!(call(&service).await.unwrap(), 0);
    }
    assert_eq!(breaker.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_is_reapplied_for_each_call_keeps_counting() {
    let Fixture { breaker, script, .. } = Fixture::new(threshold_3_config());
    let layer = CircuitBreakerLayer::new(breaker);
    for kind in [ErrorKind::Inner, ErrorKind::Inner, ErrorKind::Inner, ErrorKind::CircuitOpen] {
        assert_eq!(call(&layer.layer(script.clone())).await.unwrap_err().kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn the_network_preset_needs_a_streak_that_is_both_long_and_lasting() {
    let blip = Fixture::new(BreakerConfig::network().to_builder());
    assert_eq!(blip.run_calls(&"F".repeat(100)).await, Closed);
    sleep(ms(99)).await;
    assert_eq!(blip.run_calls("F").await, Closed);
    sleep(ms(1)).await;
    assert_eq!(blip.run_calls("F").await, Open);

    let quiet = Fixture::new(BreakerConfig::network().to_builder());
    for _ in 0..5 {
        assert_eq!(quiet.run_step(Step::fail().after(secs(1))).await, Closed);
    }
    assert_eq!(quiet.run_calls("F").await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_success_restarts_the_clock_of_a_lasting_streak() {
    let fixture = Fixture::new(BreakerConfig::builder().failure_streak(2, secs(1)));
    fixture.run_calls("FF").await;
    sleep(secs(5)).await;
    assert_eq!(fixture.run_calls("SFFF").await, Closed);
}

#[tokio::test(start_paused = true)]
async fn a_rate_opens_it_once_the_minimum_is_reached() {
    let fixture = create_half_rate_fixture(Window::Calls(10), 10);
    assert_eq!(fixture.run_calls("SFSFSFSFS").await, Closed);
    assert_eq!(fixture.run_calls("F").await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_success_that_completes_the_sample_can_open_it() {
    let fixture = create_half_rate_fixture(Window::Calls(4), 4);
    assert_eq!(fixture.run_calls("FFF").await, Closed);
    assert_eq!(fixture.run_calls("S").await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_million_successes_do_not_dilute_the_window() {
    let fixture = create_half_rate_fixture(Window::Calls(100), 100);
    for _ in 0..1_000_000 {
        fixture.breaker.try_acquire().unwrap().record(Class::Success);
    }
    assert_eq!(fixture.run_calls(&"F".repeat(49)).await, Closed);
    assert_eq!(fixture.run_calls("F").await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_window_of_calls_slides_one_call_at_a_time() {
    let fixture = create_half_rate_fixture(Window::Calls(4), 4);
    assert_eq!(fixture.run_calls("FSSSFSSSFSS").await, Closed);
    assert_eq!(fixture.run_calls("F").await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_window_of_time_forgets_failures_only_as_they_age() {
    for (pause, state) in [(ms(9_800), Open), (secs(10), Closed), (secs(86_400), Closed)] {
        let fixture = create_half_rate_fixture(Window::Time(secs(10)), 4);
        fixture.run_calls("FFF").await;
        sleep(pause).await;
        assert_eq!(fixture.run_calls("F").await, state, "after {pause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_window_of_time_forgets_successes_too() {
    let fixture = create_half_rate_fixture(Window::Time(secs(10)), 4);
    fixture.run_calls(&"S".repeat(100)).await;
    sleep(secs(6)).await;
    assert_eq!(fixture.run_calls("FFFF").await, Closed);
    sleep(secs(6)).await;
    assert_eq!(fixture.run_calls("S").await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_window_of_time_counts_the_successes_of_every_thread() {
    for window in [secs(10), Duration::MAX] {
        let fixture = create_half_rate_fixture(Window::Time(window), 4);
        let runtime = tokio::runtime::Handle::current();
        let succeed = || {
            let _paused_clock = runtime.enter();
            (0..5).for_each(|_| fixture.breaker.try_acquire().unwrap().record(Class::Success));
        };
        std::thread::scope(|scope| (0..20).for_each(|_| drop(scope.spawn(succeed))));
        assert_eq!(fixture.run_calls(&"F".repeat(99)).await, Closed);
        assert_eq!(fixture.run_calls("F").await, Open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_window_counts_each_of_a_long_run_of_successes() {
    for window in [Window::Calls(10_000), Window::Time(secs(10))] {
        let fixture = create_half_rate_fixture(window, 4);
        assert_eq!(fixture.run_calls(&("S".repeat(1000) + &"F".repeat(999))).await, Closed);
        assert_eq!(fixture.run_calls("F").await, Open);
    }
}

#[tokio::test(start_paused = true)]
async fn new_settings_keep_the_successes_of_a_window_that_stays_and_of_no_other() {
    for (window, failures) in [(secs(10), 10), (secs(20), 4)] {
        let fixture = create_half_rate_fixture(Window::Time(secs(10)), 2);
        fixture.run_calls(&"S".repeat(10)).await;
        let config = BreakerConfig::builder().failure_rate(0.5, Window::Time(window), 4);
        fixture.breaker.set_config(config.build().unwrap());
        assert_eq!(fixture.run_calls(&"F".repeat(failures - 1)).await, Closed);
        assert_eq!(fixture.run_calls("F").await, Open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_limit_for_slow_calls_applies_at_once() {
    let slow_from = |slow| BreakerConfig::builder().slow_call_rate(slow, 0.5, Window::Calls(2), 2);
    let fixture = Fixture::new(slow_from(secs(10)));
    fixture.run_calls("SSS").await;
    fixture.breaker.set_config(slow_from(secs(1)).build().unwrap());
    assert_eq!(fixture.run_calls("SSS").await, Closed);
    assert_eq!(fixture.run_step(Step::ok(()).after(secs(2))).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_count_within_a_time_slides_and_ignores_successes() {
    let fixture = Fixture::new(BreakerConfig::builder().failures_within(3, secs(10)));
    for (pause, state) in [(0, Closed), (6, Closed), (6, Closed), (1, Open)] {
        sleep(secs(pause)).await;
        assert_eq!(fixture.run_calls("SF").await, state);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_it_whether_they_succeed_or_fail() {
    for final_step in [Step::ok(()), Step::fail()] {
        let fixture =
            Fixture::new(threshold_3_config().slow_call_rate(secs(1), 0.5, Window::Calls(4), 4));
        for _ in 0..8 {
            assert_eq!(fixture.run_step(Step::ok(()).after(secs(1))).await, Closed);
        }
        assert_eq!(fixture.run_step(final_step.clone().after(ms(1001))).await, Closed);
        assert_eq!(fixture.run_step(final_step.after(ms(1001))).await, Open);
    }
}

#[tokio::test(start_paused = true)]
async fn naming_a_rule_replaces_the_default_one() {
    let fixture =
        Fixture::new(BreakerConfig::builder().slow_call_rate(secs(1), 0.5, Window::Calls(4), 4));
    assert_eq!(fixture.run_calls(&"F".repeat(20)).await, Closed);
}

#[tokio::test(start_paused = true)]
async fn any_one_of_several_rules_opens_it() {
    for outcomes in ["FFF", "FSFSFSF"] {
        let fixture = Fixture::new(threshold_3_config().failures_within(4, secs(10)));
        assert_eq!(fixture.run_calls(outcomes).await, Open);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_empties_the_window() {
    let fixture =
        Fixture::tripped(threshold_3_config().failure_rate(0.5, Window::Calls(4), 4)).await;
    sleep(secs(10)).await;
    assert_eq!(fixture.run_calls("SFSSS").await, Closed);
}

#[tokio::test(start_paused = true)]
async fn failures_slide_out_of_a_long_window_one_by_one() {
    let fixture = create_half_rate_fixture(Window::Calls(200), 200);
    let almost_half = "F".repeat(99);
    assert_eq!(
        fixture.run_calls(&format!("{almost_half}{}{almost_half}", "S".repeat(101))).await,
        Closed
    );
    assert_eq!(fixture.run_calls("F").await, Open);
}
