//! A state file that cannot be written.

use std::sync::Arc;

use tower_ballast::CircuitState::Open;
use tower_ballast::Class;
use tower_ballast::persist::PersistErrorKind;

use crate::common::{EventRecorder, assert_contains_all, secs, wait_until_blocking};
use crate::support::*;

#[test]
fn it_is_reported_once_affects_no_call_and_resumes_by_itself() {
    let (storage, recorder) = (TempStateFile::new(), EventRecorder::default());
    let (file, hosts) = (storage.open(), create_keyed_breakers());
    file.keep(&hosts).unwrap().subscribe(recorder.listener());
    hosts.force_open(&0);
    file.flush().unwrap();
    let before = storage.bytes();

    storage.block_writes();
    for key in 1..20 {
        hosts.try_acquire(key).unwrap().record(Class::Success);
        trip_key(&hosts, key);
        assert_eq!(hosts.state(&key), Open);
        let error = file.flush().unwrap_err();
        assert!(matches!(error.kind(), PersistErrorKind::Io(_)));
        assert_contains_all(&error, &["saved.json"]);
    }
    recorder.wait_for_kind_names(&["save_failed"]);
    assert_eq!(storage.bytes(), before);

    storage.unblock_writes();
    recorder.wait_for_kind_names(&["save_failed", "save_resumed"]);
    assert_eq!(storage.json()["breakers"]["hosts"].as_array().unwrap().len(), 20);
}

#[test]
fn the_report_names_the_file_and_its_listener_may_flush() {
    let storage = TempStateFile::new();
    let (file, kept, (told, reports)) = (
        Arc::new(storage.open()),
        create_breaker(hour_cooldown_config()),
        std::sync::mpsc::channel(),
    );
    let own = Arc::downgrade(&file);
    file.keep(&kept).unwrap().subscribe(move |event| {
        let flushed = own.upgrade().map(|file| file.flush().is_ok());
        let _ = told.send((event.error.map(ToString::to_string), flushed));
    });
    storage.block_writes();
    kept.force_open();
    let (error, flushed) = reports.recv_timeout(secs(30)).unwrap();
    assert_eq!((error.unwrap().contains("saved.json"), flushed), (true, Some(false)));
}

#[test]
fn dropping_does_not_wait_for_the_disk_to_recover() {
    let storage = TempStateFile::new();
    storage.block_writes();
    storage.restore(create_breaker(hour_cooldown_config())).force_open();
    assert!(storage.open().flush().is_ok() && !storage.path.exists());
}

#[cfg(unix)]
#[test]
fn a_disk_that_hangs_holds_up_no_call() {
    let storage = TempStateFile::new();
    // Opening a pipe to write waits for a reader.
    let pipe = storage.sibling_path("tmp");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let hosts = storage.restore(create_keyed_breakers());
    (0..500).for_each(|key| trip_key(&hosts, key));
    assert!((0..500).all(|key| hosts.try_acquire(key).is_err()) && !storage.path.exists());

    std::fs::read(&pipe).unwrap();
    wait_until_blocking(|| {
        storage.json()["breakers"]["hosts"].as_array().is_some_and(|entries| entries.len() == 500)
    });
}
