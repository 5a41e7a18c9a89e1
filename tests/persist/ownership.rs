//! Where a file is, who holds it, and for how long.

use std::fs;
use std::io::ErrorKind;

use tower_ballast::CircuitState::{Closed, Open};
use tower_ballast::persist::{PersistErrorKind, StateFile};
use tower_ballast::registry::Registry;
use tower_ballast::{FailureHandler, FailurePolicy};

use crate::common::assert_contains_all;
use crate::support::*;

#[test]
fn a_file_is_in_use_until_its_handle_and_all_that_it_keeps_are_dropped() {
    let (storage, registry) = (TempStateFile::new(), Registry::new());
    let (file, kept) = (storage.open(), create_breaker(hour_cooldown_config()));
    let handler = FailureHandler::new("payments", FailurePolicy::Ignore).unwrap();
    file.keep(&kept).unwrap().keep(&handler).unwrap();
    registry.register(&file).register(&kept).register(&handler);

    let holders: [Box<dyn Send>; 3] = [Box::new(file), Box::new(kept), Box::new(handler)];
    for holder in holders {
        let error = StateFile::open(&storage.path).unwrap_err();
        assert_eq!(error.kind(), PersistErrorKind::InUse);
        assert_contains_all(&error, &["saved.json", "in use"]);
        drop(holder);
    }
    assert!(StateFile::open(&storage.path).is_ok());
}

#[cfg(feature = "cycle")]
#[tokio::test(start_paused = true)]
async fn a_scheduler_takes_its_lock_with_it_whatever_else_lives_on() {
    use tower_ballast::cycle::{Scheduler, node_fn};
    use tower_ballast::persist::BlackBoxFile;

    let (storage, registry) = (TempStateFile::new(), Registry::new());
    let blackbox = BlackBoxFile::open(storage.sibling_path("log"), 1).unwrap();
    let mut robot = storage.restore(Scheduler::new().blackbox_file(blackbox.clone()));
    registry.register(&robot);
    robot.add(node_fn("idle", |_| Ok(()))).tier(tower_ballast::Tier::Safety).done().unwrap();
    robot.tick().await.unwrap();
    let _control = robot.control();
    drop(robot);
    StateFile::open(&storage.path).unwrap();
}

#[test]
fn dropping_the_handle_writes_what_is_unwritten() {
    let storage = TempStateFile::new();
    let (file, kept) = (storage.open(), create_breaker(hour_cooldown_config()));
    file.keep(&kept).unwrap();
    kept.force_open();
    drop(file);
    assert_eq!(storage.json()["breakers"]["payments"][0][1]["hold"], "forced");
}

#[test]
fn a_name_has_one_holder_at_a_time() {
    let storage = TempStateFile::new();
    let (file, first, second) = (
        storage.open(),
        create_breaker(hour_cooldown_config()),
        create_breaker(hour_cooldown_config()),
    );
    file.keep(&first).unwrap().keep(&first.clone()).unwrap();
    first.force_open();
    assert!(file.keep(&second).unwrap_err().to_string().contains("\"payments\" is taken"));
    assert_eq!(second.state(), Closed);
    drop(first);
    file.keep(&second).unwrap();
    assert_eq!(second.state(), Open);
}

#[test]
fn missing_directories_are_made_and_only_the_lock_stays_beside_the_file() {
    let mut storage = TempStateFile::new();
    let nested = storage.directory.path().join("var lib/état");
    storage.path = nested.join("state");
    storage.restore(create_breaker(hour_cooldown_config())).force_open();
    let mut names: Vec<_> =
        nested.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["state", "state.lock"]);
}

#[test]
fn a_path_that_cannot_be_a_file_is_refused_at_once() {
    let storage = TempStateFile::with_contents("");
    let directory = storage.directory.path();
    for (path, cause) in [
        (directory.to_owned(), ErrorKind::IsADirectory),
        (directory.join("new/"), ErrorKind::IsADirectory),
        ("".into(), ErrorKind::InvalidInput),
    ] {
        assert_eq!(StateFile::open(path).unwrap_err().kind(), PersistErrorKind::Io(cause));
    }
    let error = StateFile::open(storage.path.join("below a file")).unwrap_err();
    assert_contains_all(&error, &["cannot use", "below a file"]);
}

#[cfg(unix)]
#[test]
fn open_verifies_replacement_and_preserves_the_contents() {
    use std::os::unix::fs::MetadataExt;

    let storage = TempStateFile::new();
    storage.restore(create_breaker(hour_cooldown_config())).force_open();
    let (contents, inode) = (storage.bytes(), storage.path.metadata().unwrap().ino());
    drop(storage.open());
    assert_ne!(storage.path.metadata().unwrap().ino(), inode);
    assert_eq!(storage.bytes(), contents);

    // A write error that may be transient does not prevent restoring.
    storage.block_writes();
    assert_eq!(storage.restore(create_breaker(hour_cooldown_config())).state(), Open);
}

#[test]
fn a_partial_write_from_a_crash_is_ignored() {
    let storage = TempStateFile::new();
    fs::write(storage.sibling_path("tmp"), "[".repeat(10_000)).unwrap();
    storage.restore(create_breaker(hour_cooldown_config())).force_open();
    assert_eq!(storage.restore(create_breaker(hour_cooldown_config())).state(), Open);
}

#[cfg(unix)]
#[test]
fn a_link_is_followed_even_before_its_file_exists() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let storage = TempStateFile::new();
    let target = storage.directory.path().join("volume/state.json");
    symlink("volume/state.json", &storage.path).unwrap();
    let kept = storage.restore(create_breaker(hour_cooldown_config()));
    assert_eq!(StateFile::open(&target).unwrap_err().kind(), PersistErrorKind::InUse);
    kept.force_open();
    drop(kept);
    assert!(storage.path.is_symlink());
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[cfg(unix)]
#[test]
fn a_link_to_itself_is_refused() {
    let storage = TempStateFile::new();
    std::os::unix::fs::symlink(&storage.path, &storage.path).unwrap();
    assert!(matches!(StateFile::open(&storage.path).unwrap_err().kind(), PersistErrorKind::Io(_)));
}
