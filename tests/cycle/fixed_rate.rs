//! `run`: ticks at a fixed rate, in a task of its own.

use tokio::time::sleep;
use tower_ballast::FailurePolicy;

use crate::common::{assert_contains_all, ms};
use crate::support::{Fixture, Hook, ScriptedNode, node};

/// Ticks `subject` every 100 ms and stops at `stop_at`. Also returns each tick's missed-tick count.
async fn run_until(subject: ScriptedNode, deadline: u64, stop_at: u64) -> (Fixture, Vec<u64>) {
    let (mut fixture, (sender, missed)) = (Fixture::new(), std::sync::mpsc::channel());
    fixture.add_scripted(subject).deadline(ms(deadline)).done().unwrap();
    fixture.on_tick(move |summary, _| sender.send(summary.missed_ticks).unwrap());
    let control = fixture.control();
    let task = tokio::spawn(async move { fixture.run(ms(100)).await.map(|()| fixture) });
    sleep(ms(stop_at)).await;
    control.stop();
    (task.await.unwrap().unwrap(), missed.try_iter().collect())
}

#[tokio::test(start_paused = true)]
async fn ticks_do_not_drift_even_if_they_fill_the_period() {
    for took in [37, 100] {
        let (fixture, missed) =
            run_until(node("it", "S").with_delay(Hook::Tick, took), 500, 99_950).await;
        assert!(fixture.call_times("it", Hook::Tick).into_iter().eq((0..1_000).map(|n| n * 100)));
        assert_eq!(missed, [0; 1_000]);
    }
}

#[tokio::test(start_paused = true)]
async fn ticks_that_an_overrun_misses_are_left_out_and_reported() {
    let (fixture, missed) = run_until(node("it", "SHS"), 250, 550).await;
    assert_eq!(fixture.call_times("it", Hook::Tick), [0, 100, 400, 500]);
    assert_eq!(missed, [0, 0, 2, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_acts_at_once_between_ticks_and_during_one() {
    for (stop_at, ended) in [(150, 150), (110, 110)] {
        let (fixture, _) =
            run_until(node("it", "S").with_delay(Hook::Tick, 30), 500, stop_at).await;
        assert_eq!(fixture.call_times("it", Hook::Tick), [0, 100]);
        assert_eq!(
            (fixture.call_times("it", Hook::Safe), fixture.call_times("it", Hook::Shutdown)),
            (vec![ended], vec![ended])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_before_the_first_tick_calls_nothing() {
    let mut fixture = Fixture::with_policy(node("it", "S"), FailurePolicy::Ignore);
    fixture.control().stop();
    fixture.run(ms(100)).await.unwrap();
    assert!(
        [Hook::Init, Hook::Tick, Hook::Shutdown]
            .iter()
            .all(|&hook| fixture.callers(hook).is_empty())
    );
}

#[tokio::test(start_paused = true)]
async fn a_period_of_zero_is_refused() {
    assert_contains_all(Fixture::new().run(ms(0)).await.unwrap_err(), &["period"]);
}
