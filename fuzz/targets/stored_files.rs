//! Checks that a rejected file is not modified, and that an accepted file can be used, written and
//! read again.
//!
//! The first byte selects the file type: `s` is a state file, `o` is the older half of a black box,
//! and any other byte is its newer half.
#![no_main]

use std::fs;
use std::path::Path;

use tower::{BoxError, Layer, ServiceExt};
use tower_ballast::cycle::{BlackBoxEvent, Scheduler};
use tower_ballast::persist::{BlackBoxFile, PersistError, PersistErrorKind, StateFile};
use tower_ballast::{
    BreakerConfig, CircuitBreaker, CircuitBreakers, CircuitState, Class, FailureHandler,
    FailurePolicy, FailurePolicyLayer,
};
use tower_ballast_fuzz::*;

fn assert_untouched(error: &PersistError, path: &Path, contents: &[u8]) {
    assert!(matches!(error.kind(), PersistErrorKind::Damaged | PersistErrorKind::Newer), "{error}");
    assert!(error.to_string().contains(path.file_name().unwrap().to_str().unwrap()));
    assert_eq!(fs::read(path).unwrap(), contents);
    let all = fs::read_dir(path.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    assert!(all.filter(|file| file.extension() != Some("lock".as_ref())).eq([path]));
}

/// Restores and uses one component of each type. Returns the keys of the breakers that require a
/// reset to close.
async fn restore_and_use(file: StateFile, was_forced: bool) -> Vec<String> {
    let config = BreakerConfig::network();
    let (single, forced) = (CircuitBreaker::new("a", config), CircuitBreaker::new("!", config));
    let keyed = CircuitBreakers::<String>::new("k", config);
    let handler = FailureHandler::new("h", FailurePolicy::restart(3, TIMER_RESOLUTION)).unwrap();
    let mut scheduler = Scheduler::named("s");
    file.keep(&single).unwrap().keep(&forced).unwrap().keep(&keyed).unwrap();
    file.keep(&handler).unwrap().keep(&scheduler).unwrap();

    assert!(!was_forced || forced.state() == CircuitState::Open);
    forced.force_open();
    let mut all = keyed.snapshots();
    all.push(("the single one".into(), single.snapshot()));
    all.retain(|(_, snapshot)| {
        snapshot.state == CircuitState::Open && snapshot.retry_after.is_none()
    });

    single.try_acquire().into_iter().for_each(|permit| permit.record(Class::Transient));
    for (key, _) in keyed.snapshots() {
        keyed.try_acquire(key).into_iter().for_each(|permit| permit.record(Class::Success));
    }
    let failing = tower::service_fn(async |()| Err::<(), BoxError>("down".into()));
    FailurePolicyLayer::new(handler).layer(failing).oneshot(()).await.unwrap_err();
    let _ = scheduler.tick().await;
    file.flush().unwrap();
    let mut held: Vec<_> = all.into_iter().map(|(key, _)| key).collect();
    held.sort();
    held
}

async fn check_state_file(path: &Path, contents: &[u8]) {
    fs::write(path, contents).unwrap();
    match StateFile::open(path) {
        Err(error) => assert_untouched(&error, path, contents),
        Ok(file) => {
            let held = restore_and_use(file, false).await;
            assert_eq!(restore_and_use(StateFile::open(path).unwrap(), true).await, held);
        }
    }
}

async fn check_black_box(path: &Path, half: &Path, contents: &[u8]) {
    fs::write(half, contents).unwrap();
    match (BlackBoxFile::read(path), BlackBoxFile::open(path, 1)) {
        (Err(unread), Err(unopened)) => {
            assert_eq!(unread, unopened);
            assert_untouched(&unopened, half, contents);
        }
        (Ok(before), Ok(file)) => {
            assert!(before.iter().all(|record| !record.to_string().contains('\n')));
            Scheduler::new().blackbox_file(file.clone()).shutdown().await;
            file.flush().unwrap();
            let mut after = BlackBoxFile::read(path).unwrap();
            assert_eq!(after.pop().map(|record| record.event), Some(BlackBoxEvent::Shutdown));
            assert_eq!(after, before);
        }
        differing => panic!("{differing:?}"),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("stored");
    run_with_paused_time(async {
        match input {
            [b's', contents @ ..] => check_state_file(&path, contents).await,
            [b'o', contents @ ..] => {
                check_black_box(&path, &path.with_extension("1"), contents).await
            }
            [_, contents @ ..] => check_black_box(&path, &path, contents).await,
            [] => {}
        }
    });
});
