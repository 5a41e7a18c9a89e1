//! A failure handler's restarts across a restart of its process.

use std::sync::Arc;
use std::time::Duration;

use tower_ballast::PolicyState::{Active, Healthy, Recovered, Stopped};
use tower_ballast::policy::Restart;
use tower_ballast::{EventKind, FailureHandler, FailurePolicy};

use crate::common::secs;
use crate::support::*;

fn create_camera_handler(forgive_after: Duration) -> FailureHandler {
    FailureHandler::new("camera", Restart::new(3, secs(1)).forgive_after(forgive_after)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_uses_up_the_restarts_and_their_holds_grow() {
    let storage = TempStateFile::new();
    for hold in [Some(secs(1)), Some(secs(2)), Some(secs(4)), None] {
        let handler = storage.restore(create_camera_handler(HOUR));
        assert!(handler.should_allow());
        record_failure(&handler).await;
        let after = handler.snapshot();
        assert_eq!((after.retry_after, after.state == Stopped), (hold, hold.is_none()));
    }
    let next = storage.restore(create_camera_handler(HOUR)).snapshot();
    assert_eq!((next.state, next.restart_count), (Recovered, 3));
}

#[tokio::test(start_paused = true)]
async fn the_time_between_processes_counts_towards_forgiveness() {
    let storage = TempStateFile::new();
    record_failure(&storage.restore(create_camera_handler(HOUR))).await;
    for state in [Recovered, Healthy] {
        storage.advance_clock(HOUR_MS * 2 / 3);
        assert_eq!(storage.restore(create_camera_handler(HOUR)).state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_was_set_back_delays_forgiveness_by_one_period_at_most() {
    let storage = TempStateFile::new();
    record_failure(&storage.restore(create_camera_handler(HOUR))).await;
    storage.advance_clock(-YEAR_MS);
    assert_eq!(storage.restore(create_camera_handler(HOUR)).state(), Recovered);
    storage.advance_clock(HOUR_MS);
    assert_eq!(storage.restore(create_camera_handler(HOUR)).state(), Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_count_that_is_never_forgiven_survives_tools_that_read_numbers_as_doubles() {
    let storage = TempStateFile::new();
    record_failure(&storage.restore(create_camera_handler(Duration::MAX))).await;
    let stamp = storage.json()["restarts"]["camera"]["forgiven_at"].as_u64().unwrap();
    assert!(stamp < 1 << 53, "{stamp}");
    storage.advance_clock(50 * YEAR_MS);
    assert_eq!(storage.restore(create_camera_handler(Duration::MAX)).snapshot().restart_count, 1);
}

#[tokio::test(start_paused = true)]
async fn another_policy_takes_no_count_and_its_holds_are_not_kept() {
    let storage = TempStateFile::new();
    let skipping = || FailureHandler::new("camera", FailurePolicy::skip(1, HOUR)).unwrap();
    record_failure(&storage.restore(create_camera_handler(HOUR))).await;
    record_failure(&storage.restore(skipping())).await;
    let next = storage.restore(skipping()).snapshot();
    assert_eq!((next.state, next.restart_count), (Active, 0));
}

#[tokio::test(start_paused = true)]
async fn an_earlier_listener_can_flush_the_restart_that_it_is_notified_of() {
    let (storage, handler) = (Arc::new(TempStateFile::new()), create_camera_handler(HOUR));
    let (file, (seen, counts)) = (Arc::new(storage.open()), std::sync::mpsc::channel());
    let own = (file.clone(), storage.clone());
    handler.subscribe(move |event| {
        if let EventKind::Restarting { .. } = event.kind {
            own.0.flush().unwrap();
            seen.send(own.1.json()["restarts"]["camera"]["count"].as_u64()).unwrap();
        }
    });
    file.keep(&handler).unwrap();
    record_failure(&handler).await;
    assert_eq!(counts.try_recv(), Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_has_not_restarted_saves_nothing() {
    let storage = TempStateFile::new();
    drop(storage.restore(create_camera_handler(HOUR)));
    assert!(!storage.path.exists());
}
