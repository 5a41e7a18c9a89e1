//! What a state file holds, and which files are refused.

use std::time::Duration;

use serde_json::{Value, json};
use tower_ballast::CircuitState::{HalfOpen, Open};
use tower_ballast::persist::PersistErrorKind::{self, Damaged, Newer};
use tower_ballast::persist::StateFile;
use tower_ballast::{Backoff, CircuitBreaker, FailureHandler, FailurePolicy, PolicyState};

use crate::common::assert_contains_all;
use crate::support::*;

const SAMPLE: &str = include_str!("state-v1.json");

#[track_caller]
fn assert_restores_the_sample(text: &str) {
    let storage = TempStateFile::with_contents(text);
    let (file, payments, hosts) =
        (storage.open(), create_breaker(hour_cooldown_config()), create_keyed_breakers::<String>());
    let guard = CircuitBreaker::new("guard", hour_cooldown_config().build().unwrap());
    let camera = FailureHandler::new("camera", FailurePolicy::restart(3, HOUR)).unwrap();
    file.keep(&payments).unwrap().keep(&hosts).unwrap();
    file.keep(&guard).unwrap().keep(&camera).unwrap();

    let all = [payments.snapshot(), guard.snapshot(), hosts.snapshots()[0].1];
    let all = all.map(|snapshot| (snapshot.state, snapshot.retry_after, snapshot.failure_count));
    assert_eq!(all, [(HalfOpen, None, 7), (Open, None, 2), (Open, None, 0)]);
    assert_eq!(hosts.snapshots()[0].0, "https://eu.example.com");
    assert_eq!(camera.snapshot().restart_count, 2);
    #[cfg(feature = "cycle")]
    {
        let robot = tower_ballast::cycle::Scheduler::new();
        file.keep(&robot).unwrap();
        assert!(robot.control().is_emergency());
    }
}

#[test]
fn the_sample_of_version_1_loads_however_it_was_saved() {
    assert_restores_the_sample(SAMPLE);
    create_editor_variants(SAMPLE).iter().for_each(|text| assert_restores_the_sample(text));
}

#[test]
fn the_sample_is_written_back_as_it_was() {
    let storage = TempStateFile::with_contents(SAMPLE);
    let other =
        storage.restore(CircuitBreaker::new("other", hour_cooldown_config().build().unwrap()));
    other.force_open();
    other.reset();
    drop(other);
    assert_ne!(storage.bytes(), SAMPLE.as_bytes());
    assert_eq!(storage.json(), serde_json::from_str::<Value>(SAMPLE).unwrap());
}

#[test]
fn times_are_milliseconds_since_1970() {
    let (storage, before) = (TempStateFile::new(), get_unix_millis());
    trip_breaker(&storage.restore(create_breaker(hour_cooldown_config())));
    let outage = &storage.json()["breakers"]["payments"][0][1];
    let cooldown = &outage["hold"]["cooldown"];
    let times =
        [outage["opened_at"].as_i64(), cooldown["until"].as_i64().map(|until| until - HOUR_MS)];
    assert!(times.iter().all(|time| (before - 2..get_unix_millis() + 2).contains(&time.unwrap())));
    assert_eq!(cooldown["length_ms"], HOUR_MS);
}

#[track_caller]
fn assert_refused(contents: impl AsRef<[u8]>, kind: PersistErrorKind, cause: &str) {
    let storage = TempStateFile::with_contents(&contents);
    // A rejected file is not left locked.
    for _ in 0..2 {
        let error = StateFile::open(&storage.path).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_contains_all(&error, &["saved.json", cause]);
    }
    assert_eq!(storage.bytes(), contents.as_ref());
}

#[test]
fn a_damaged_file_is_refused_and_left_as_it_is() {
    assert_refused("", Damaged, "empty");
    assert_refused("\u{feff} \r\n", Damaged, "empty");
    assert_refused([0; 512], Damaged, "line 1");
    assert_refused([0xff, 0xfe, b'{', 0], Damaged, "line 1");
    assert_refused(r#"{"name": "my-package"}"#, Damaged, "format");
    assert_refused(include_str!("blackbox-v1.jsonl"), Damaged, "tower-ballast-blackbox");
    assert_refused(format!("{SAMPLE}}}"), Damaged, "trailing");
    for (right, wrong, cause) in [
        ("\"version\": 1", "\"version\": 0", "version is 0"),
        ("\"forced\"", "\"froced\"", "froced"),
        ("\"emergencies\"", "\"emergency\"", "emergency"),
        ("\"count\": 2", "\"count\": -2", "line 23"),
    ] {
        assert_refused(SAMPLE.replace(right, wrong), Damaged, cause);
    }
}

#[test]
fn a_file_that_was_truncated_is_refused() {
    for length in (1..SAMPLE.trim_end().len()).step_by(13) {
        assert_refused(&SAMPLE[..length], Damaged, "move it away");
    }
}

#[test]
fn a_newer_file_is_refused_whatever_else_it_holds() {
    assert_refused(SAMPLE.replace("\"version\": 1", "\"version\": 3"), Newer, "version is 3");
    let log = "{\"format\": \"tower-ballast-state\", \"version\": 7}\n[1]\n[2]\n";
    assert_refused(log, Newer, "newer release");
}

#[tokio::test(start_paused = true)]
async fn the_largest_numbers_overflow_nothing() {
    let (time, count) = (u64::MAX, u32::MAX);
    let mut json: Value = serde_json::from_str(SAMPLE).unwrap();
    let hold = json!({ "cooldown": { "until": time, "length_ms": time } });
    json["breakers"]["payments"][0][1] =
        json!({ "opened_at": time, "hold": hold, "cooldowns": count, "failures": count });
    json["restarts"]["camera"] = json!({ "count": count, "forgiven_at": time });
    let storage = TempStateFile::with_contents(json.to_string());

    let growing = Backoff::exponential(Duration::from_millis(1), 2.0, HOUR);
    let payments = storage.restore(create_breaker(hour_cooldown_config().cooldown(growing)));
    tokio::time::advance(HOUR).await;
    trip_breaker(&payments);
    assert_eq!(payments.snapshot().retry_after, Some(HOUR));
    drop(payments);

    let camera =
        storage.restore(FailureHandler::new("camera", FailurePolicy::restart(3, HOUR)).unwrap());
    record_failure(&camera).await;
    assert_eq!(camera.state(), PolicyState::Stopped);
}
