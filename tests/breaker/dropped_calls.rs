//! Whether a cancelled call counts as a failure.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_ballast::CircuitState::{Closed, Open};
use tower_ballast::testing::Step;
use tower_ballast::{BreakerConfig, CircuitBreakerLayer, CircuitState, RetryBudgetLayer};

use crate::common::{call, ms, secs, three_attempt_budget, threshold_3_config};
use crate::support::Fixture;

async fn cancel_calls(fixture: &Fixture, callers: usize, after: Duration) -> CircuitState {
    fixture.script.set([Step::hang()]);
    for _ in 0..callers {
        timeout(after, call(&fixture.service)).await.unwrap_err();
    }
    fixture.breaker.state()
}

#[tokio::test(start_paused = true)]
async fn cancelled_calls_leave_the_streak_as_it_was() {
    let fixture = Fixture::new(threshold_3_config());
    fixture.run_calls("FF").await;
    assert_eq!(cancel_calls(&fixture, 3, secs(60)).await, Closed);
    assert_eq!(fixture.failure_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn calls_that_hit_the_attempt_timeout_open_it() {
    let Fixture { breaker, script, .. } = Fixture::new(threshold_3_config());
    script.set([Step::hang()]);
    let retry =
        RetryBudgetLayer::new(three_attempt_budget().attempt_timeout(ms(50)).build().unwrap());
    let service = (CircuitBreakerLayer::new(breaker.clone()), retry).layer(script);
    for state in [Closed, Closed, Open] {
        assert!(call(&service).await.unwrap_err().is_timeout());
        assert_eq!(breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn before_any_success_the_network_preset_counts_a_drop_after_four_seconds() {
    let fixture = Fixture::new(BreakerConfig::network().to_builder());
    cancel_calls(&fixture, 20, ms(3999)).await;
    assert_eq!(fixture.failure_count(), 0);
    assert_eq!(cancel_calls(&fixture, 5, secs(4)).await, Closed);
    assert_eq!(cancel_calls(&fixture, 1, secs(4)).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_named_trip_rule_keeps_the_fixed_second_of_the_network_preset() {
    let fixture = Fixture::new(BreakerConfig::network().to_builder().failure_threshold(1));
    assert_eq!(cancel_calls(&fixture, 20, ms(999)).await, Closed);
    assert_eq!(cancel_calls(&fixture, 1, secs(1)).await, Open);
}

#[tokio::test(start_paused = true)]
async fn blame_dropped_after_can_be_disabled() {
    let fixture = Fixture::new(BreakerConfig::network().to_builder().blame_dropped_after(None));
    assert_eq!(cancel_calls(&fixture, 20, secs(60)).await, Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_dropped_after_a_long_wait_reopens_it() {
    let fixture = Fixture::tripped(threshold_3_config().blame_dropped_after(secs(2))).await;
    sleep(secs(10)).await;
    assert_eq!(cancel_calls(&fixture, 1, secs(2)).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_is_dropped_after_a_long_wait_counts_as_a_failure() {
    let fixture = Fixture::new(BreakerConfig::network().to_builder());
    for (held, failures) in [(ms(999), 0), (secs(1), 1)] {
        let permit = fixture.breaker.try_acquire().unwrap();
        sleep(held).await;
        drop(permit);
        assert_eq!(fixture.failure_count(), failures);
    }
}
