//! Forcing, resetting and observing.

use tokio::time::sleep;
use tower_ballast::CircuitState::{Closed, HalfOpen, Open};
use tower_ballast::EventKind;
use tower_ballast::testing::Step;

use crate::common::{secs, threshold_3_config};
use crate::support::Fixture;

#[tokio::test(start_paused = true)]
async fn a_forced_breaker_stays_open_until_one_reset() {
    let fixture = Fixture::new(threshold_3_config());
    fixture.run_calls("FF").await;
    fixture.breaker.force_open();
    fixture.breaker.force_open();
    assert_eq!(fixture.events.kinds(), [EventKind::Opened { failures: 2, cooldown: None }]);
    sleep(secs(3600)).await;
    assert_eq!(fixture.expect_rejection().await, None);
    fixture.breaker.reset();
    assert_eq!((fixture.run_calls("F").await, fixture.failure_count()), (Closed, 1));
}

#[tokio::test(start_paused = true)]
async fn an_in_flight_probe_cannot_undo_a_forced_opening() {
    let fixture = Fixture::tripped(threshold_3_config()).await;
    sleep(secs(10)).await;
    let probe = fixture.spawn_call(Step::ok(()).after(secs(1))).await;
    fixture.breaker.force_open();
    probe.await.unwrap().unwrap();
    assert_eq!(fixture.expect_rejection().await, None);
}

#[tokio::test(start_paused = true)]
async fn resetting_a_closed_breaker_clears_its_count_and_reports_nothing() {
    let fixture = Fixture::new(threshold_3_config());
    fixture.run_calls("FF").await;
    fixture.breaker.reset();
    assert_eq!(fixture.run_calls("FF").await, Closed);
    assert_eq!(fixture.events.kinds(), []);
}

#[tokio::test(start_paused = true)]
async fn with_manual_reset_a_trip_holds_until_the_reset() {
    let fixture = Fixture::tripped(threshold_3_config().manual_reset(true)).await;
    sleep(secs(86_400)).await;
    assert_eq!((fixture.breaker.state(), fixture.expect_rejection().await), (Open, None));
    fixture.breaker.reset();
    assert_eq!(fixture.run_calls("S").await, Closed);
}

#[tokio::test(start_paused = true)]
async fn an_observing_breaker_changes_state_as_usual_and_rejects_nothing() {
    let (observing, enforcing) =
        (Fixture::new(threshold_3_config().observe_only(true)), Fixture::new(threshold_3_config()));
    enforcing.run_calls("FFF").await;
    assert_eq!(observing.run_calls("FFFSSFS").await, Open);
    sleep(secs(10)).await;
    enforcing.run_calls("S").await;
    assert_eq!(observing.run_calls("S").await, Closed);
    assert_eq!(observing.events.kinds(), enforcing.events.kinds());
}

#[tokio::test(start_paused = true)]
async fn an_observing_breaker_rejects_when_it_is_forced_open() {
    let fixture = Fixture::new(threshold_3_config().observe_only(true));
    fixture.breaker.force_open();
    assert_eq!(fixture.expect_rejection().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_shows_the_outage_and_changes_nothing() {
    let fixture = Fixture::tripped(threshold_3_config()).await;
    let figures = || {
        let snapshot = fixture.breaker.snapshot();
        (snapshot.state, snapshot.failure_count, snapshot.downtime, snapshot.retry_after)
    };
    sleep(secs(4)).await;
    assert_eq!(figures(), (Open, 3, Some(secs(4)), Some(secs(6))));
    sleep(secs(7)).await;
    assert_eq!(figures(), (HalfOpen, 3, Some(secs(11)), None));
    assert_eq!(fixture.events.kinds().len(), 1);
    fixture.run_calls("S").await;
    assert_eq!(figures(), (Closed, 0, None, None));
}
