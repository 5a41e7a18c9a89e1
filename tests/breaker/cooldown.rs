//! How long an open breaker holds.

use futures_util::FutureExt;
use tokio::time::sleep;
use tower_ballast::CircuitState::{Closed, HalfOpen, Open};
use tower_ballast::testing::Step;
use tower_ballast::{Backoff, BreakerConfig, Class, ErrorKind, Tier};

use crate::common::{call, ms, secs, threshold_3_config};
use crate::support::Fixture;

fn doubling_backoff() -> Backoff {
    Backoff::exponential(secs(10), 2.0, secs(40))
}

#[tokio::test(start_paused = true)]
async fn the_defaults_and_each_tier_open_hold_and_close_on_their_own_figures() {
    for (config, failures, cooldown, successes) in [
        (BreakerConfig::default(), 5, 30, 2),
        (Tier::Safety.breaker_config(), 2, 60, 3),
        (Tier::Knowledge.breaker_config(), 5, 30, 2),
        (Tier::Perception.breaker_config(), 7, 20, 2),
        (Tier::Planning.breaker_config(), 10, 15, 1),
        (Tier::Execution.breaker_config(), 10, 10, 1),
    ] {
        let fixture = Fixture::new(config.to_builder());
        assert_eq!(fixture.run_calls(&"F".repeat(failures - 1)).await, Closed);
        assert_eq!(fixture.run_calls("F").await, Open);
        sleep(secs(cooldown) - ms(1)).await;
        assert_eq!(fixture.expect_rejection().await, Some(ms(1)));
        sleep(ms(1)).await;
        assert_eq!(fixture.run_calls(&"S".repeat(successes - 1)).await, HalfOpen);
        assert_eq!(fixture.run_calls("S").await, Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_rejects_at_once_and_reports_only_the_trip() {
    let fixture = Fixture::tripped(threshold_3_config()).await;
    for _ in 0..100 {
        let error = call(&fixture.service).now_or_never().expect("it waited").unwrap_err();
        assert_eq!((error.kind(), error.class()), (ErrorKind::CircuitOpen, Class::Ignored));
        assert_eq!((error.attempts(), error.retry_after()), (0, Some(secs(10))));
        assert_eq!(error.to_string(), "circuit `prices` is open");
    }
    assert_eq!((fixture.script.calls(), fixture.events.kinds().len()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn calls_begun_before_the_trip_neither_close_it_nor_prolong_the_cooldown() {
    let fixture = Fixture::new(threshold_3_config());
    let success = fixture.spawn_call(Step::ok(()).after(secs(1))).await;
    let failure = fixture.spawn_call(Step::fail().after(secs(9))).await;
    fixture.run_calls("FFF").await;
    success.await.unwrap().unwrap();
    assert_eq!(fixture.expect_rejection().await, Some(secs(9)));
    failure.await.unwrap().unwrap_err();
    assert_eq!(fixture.expect_rejection().await, Some(secs(1)));
    sleep(secs(1)).await;
    assert_eq!(fixture.run_calls("S").await, Closed);
}

#[tokio::test(start_paused = true)]
async fn calls_begun_before_the_trip_count_neither_as_probes_nor_after_the_recovery() {
    let fixture = Fixture::new(threshold_3_config());
    let success = fixture.spawn_call(Step::ok(()).after(secs(11))).await;
    let failure = fixture.spawn_call(Step::fail().after(secs(12))).await;
    fixture.run_calls("FFF").await;
    success.await.unwrap().unwrap();
    assert_eq!(fixture.breaker.state(), HalfOpen);
    assert_eq!(fixture.run_calls("S").await, Closed);
    failure.await.unwrap().unwrap_err();
    assert_eq!(fixture.failure_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_cooldown_grows_to_its_cap_and_starts_over_after_long_health() {
    let fixture = Fixture::tripped(threshold_3_config().cooldown(doubling_backoff())).await;
    for (cooldown, probe) in [(10, "F"), (20, "F"), (40, "F"), (40, "S")] {
        assert_eq!(fixture.expect_rejection().await, Some(secs(cooldown)));
        sleep(secs(cooldown)).await;
        fixture.run_calls(probe).await;
    }
    sleep(secs(3600)).await;
    fixture.run_calls("FFF").await;
    assert_eq!(fixture.expect_rejection().await, Some(secs(10)));
}

#[tokio::test(start_paused = true)]
async fn a_trip_before_the_stable_period_is_over_holds_longer() {
    for (healthy, cooldown) in [(ms(4999), 20), (secs(5), 10)] {
        let fixture = Fixture::tripped(
            threshold_3_config().cooldown(doubling_backoff()).forgive_after(secs(5)),
        )
        .await;
        sleep(secs(10)).await;
        fixture.run_calls("S").await;
        sleep(healthy).await;
        fixture.run_calls("FFF").await;
        assert_eq!(fixture.expect_rejection().await, Some(secs(cooldown)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_clears_a_grown_cooldown() {
    let fixture = Fixture::tripped(threshold_3_config().cooldown(doubling_backoff())).await;
    fixture.breaker.reset();
    fixture.run_calls("FFF").await;
    assert_eq!(fixture.expect_rejection().await, Some(secs(10)));
}
