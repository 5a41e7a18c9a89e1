//! The `unusual_streak` rule, which trips on a failure streak far longer than the baseline.

use tokio::time::sleep;
use tower_ballast::BreakerConfig;
use tower_ballast::CircuitState::{Closed, Open};
use tower_ballast::breaker::BreakerConfigBuilder;

use crate::common::{ms, secs, threshold_3_config};
use crate::support::Fixture;

/// Four, so that after one ended streak, which weighs a quarter, it takes as many again.
fn four_times_baseline_config() -> BreakerConfigBuilder {
    threshold_3_config().unusual_streak(4, secs(1))
}

/// It has seen these streaks, each too brief to open it, and each ended by a success.
async fn create_after_streaks(lengths: &[usize]) -> Fixture {
    let fixture = Fixture::new(four_times_baseline_config());
    for &length in lengths {
        assert_eq!(fixture.run_calls(&format!("{}S", "F".repeat(length))).await, Closed);
    }
    fixture
}

/// The length of a lasting streak that opens it.
async fn count_failures_to_open(fixture: &Fixture) -> u32 {
    fixture.run_calls("F").await;
    sleep(secs(1)).await;
    while fixture.run_calls("F").await == Closed {
        assert!(fixture.failure_count() < 1000, "it never opens");
    }
    fixture.failure_count()
}

#[tokio::test(start_paused = true)]
async fn the_streak_that_opens_it_grows_with_the_moving_mean_of_ended_streaks() {
    for (streaks, needed) in [
        (&[][..], 4),
        (&[1; 50], 4),
        (&[12], 12),
        (&[12, 12], 21),
        (&[12, 1], 10),
        (&[1, 12], 13),
        (&[5; 20], 20),
    ] {
        assert_eq!(
            count_failures_to_open(&create_after_streaks(streaks).await).await,
            needed,
            "{streaks:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_short_outage_counts_as_thirty_failures_at_most() {
    for (blip, needed) in [(29, 29), (30, 30), (500, 30)] {
        assert_eq!(count_failures_to_open(&create_after_streaks(&[blip]).await).await, needed);
    }
}

#[tokio::test(start_paused = true)]
async fn the_usual_streak_is_forgotten_after_a_minute_without_one() {
    for (calm, needed) in [(ms(59_999), 12), (secs(60), 4)] {
        let fixture = create_after_streaks(&[12]).await;
        fixture.run_calls(&"S".repeat(100)).await;
        sleep(calm).await;
        assert_eq!(count_failures_to_open(&fixture).await, needed);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_neither_adds_to_the_usual_streak_nor_clears_it() {
    let fixture = create_after_streaks(&[12]).await;
    for _ in 0..2 {
        assert_eq!(count_failures_to_open(&fixture).await, 12);
        sleep(secs(10)).await;
        assert_eq!(fixture.run_calls("S").await, Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_forgets_the_usual_streak() {
    let fixture = create_after_streaks(&[12]).await;
    fixture.breaker.reset();
    assert_eq!(count_failures_to_open(&fixture).await, 4);
}

#[tokio::test(start_paused = true)]
async fn an_unusual_streak_must_also_last() {
    let fixture = Fixture::new(four_times_baseline_config());
    fixture.run_calls(&"F".repeat(100)).await;
    for (pause, state) in [(999, Closed), (1, Open)] {
        sleep(ms(pause)).await;
        assert_eq!(fixture.run_calls("F").await, state);
    }
}

#[tokio::test(start_paused = true)]
async fn new_settings_keep_the_usual_streak_and_the_streak_rule_named_last_applies() {
    let plain = BreakerConfig::builder().failure_streak(4, secs(1));
    for (config, needed) in [
        (plain.unusual_streak(8, secs(1)), 24),
        (four_times_baseline_config().failure_streak(4, secs(1)), 4),
    ] {
        let fixture = create_after_streaks(&[12]).await;
        fixture.breaker.set_config(config.build().unwrap());
        assert_eq!(count_failures_to_open(&fixture).await, needed);
    }
}

#[tokio::test(start_paused = true)]
async fn it_must_make_up_half_of_the_calls_that_began_during_it() {
    let fixture = Fixture::new(four_times_baseline_config());
    fixture.run_calls("F").await;
    let _under_way = [(); 20].map(|()| fixture.breaker.try_acquire().unwrap());
    // Of 20 + 17 calls since the first failure, half is 18, rounded down.
    assert_eq!(count_failures_to_open(&fixture).await, 18);
}
