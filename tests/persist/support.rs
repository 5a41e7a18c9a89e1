//! A state file in a temporary directory, and components to persist in it.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tempfile::TempDir;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::breaker::BreakerConfigBuilder;
use tower_ballast::persist::StateFile;
use tower_ballast::{
    CircuitBreaker, CircuitBreakers, Class, FailureHandler, FailurePolicyLayer, Key, Stateful,
};

use crate::common::{secs, threshold_1_config};

pub const HOUR: Duration = secs(3600);
pub const HOUR_MS: i64 = 3_600_000;
pub const YEAR_MS: i64 = 365 * 24 * HOUR_MS;

/// Opens after one failure, has a cooldown of one hour and closes after one success.
pub fn hour_cooldown_config() -> BreakerConfigBuilder {
    threshold_1_config().cooldown(HOUR)
}

pub fn create_breaker(config: BreakerConfigBuilder) -> CircuitBreaker {
    CircuitBreaker::new("payments", config.build().unwrap())
}

pub fn create_keyed_breakers<K: Key>() -> CircuitBreakers<K> {
    CircuitBreakers::new("hosts", hour_cooldown_config().build().unwrap())
}

pub fn trip_breaker(breaker: &CircuitBreaker) {
    breaker.try_acquire().unwrap().record(Class::Transient);
}

pub fn trip_key<K: Key>(breakers: &CircuitBreakers<K>, key: K) {
    breakers.try_acquire(key).unwrap().record(Class::Transient);
}

/// Waits until any suspension of `handler` ends, and then makes a call that fails.
pub async fn record_failure(handler: &FailureHandler) {
    tokio::time::sleep(handler.snapshot().retry_after.unwrap_or_default()).await;
    let broken = service_fn(|()| async { Err::<(), _>("unplugged") });
    FailurePolicyLayer::new(handler.clone()).layer(broken).oneshot(()).await.unwrap_err();
}

pub struct TempStateFile {
    pub directory: TempDir,
    pub path: PathBuf,
}

impl TempStateFile {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self { path: directory.path().join("saved.json"), directory }
    }

    pub fn with_contents(contents: impl AsRef<[u8]>) -> Self {
        let storage = Self::new();
        fs::write(&storage.path, contents).unwrap();
        storage
    }

    pub fn open(&self) -> StateFile {
        StateFile::open(&self.path).unwrap()
    }

    /// Restores and persists `component`, as a new process would. Dropping the result simulates the
    /// exit of that process.
    #[track_caller]
    pub fn restore<T: Stateful + 'static>(&self, component: T) -> T {
        StateFile::open(&self.path).unwrap().keep(&component).unwrap();
        component
    }

    pub fn sibling_path(&self, extension: &str) -> PathBuf {
        self.path.with_added_extension(extension)
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap()
    }

    /// Returns the file's JSON, or `Null` if the file does not exist.
    pub fn json(&self) -> Value {
        fs::read(&self.path).map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap())
    }

    /// Subtracts `millis` from each stored timestamp, which simulates advancing the system clock.
    pub fn advance_clock(&self, millis: i64) {
        fn shift(value: &mut Value, millis: i64) {
            match value {
                Value::Array(items) => items.iter_mut().for_each(|item| shift(item, millis)),
                Value::Object(fields) => {
                    fields.iter_mut().for_each(|(name, field)| match &**name {
                        "opened_at" | "until" | "forgiven_at" => {
                            *field = (field.as_i64().unwrap() - millis).into();
                        }
                        _ => shift(field, millis),
                    })
                }
                _ => {}
            }
        }
        let mut json = self.json();
        shift(&mut json, millis);
        fs::write(&self.path, json.to_string()).unwrap();
    }

    /// Makes every write fail, even for root, until [`unblock_writes`](Self::unblock_writes) is
    /// called.
    pub fn block_writes(&self) {
        fs::create_dir(self.sibling_path("tmp")).unwrap();
    }

    pub fn unblock_writes(&self) {
        fs::remove_dir(self.sibling_path("tmp")).unwrap();
    }
}

pub fn get_unix_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Returns variants of `text` with the BOM, line endings and trailing whitespace that editors and
/// version control produce.
pub fn create_editor_variants(text: &str) -> [String; 5] {
    let (text, bom) = (text.replace("\r\n", "\n"), '\u{feff}');
    let crlf = text.replace('\n', "\r\n");
    let unended = text.trim_end().to_owned();
    [format!("{bom}{text}"), format!("{bom}{crlf}"), crlf, format!("{text}\n \n"), unended]
}

/// Asserts that `time` is within one minute of `expected`, which tolerates the test's run time.
#[track_caller]
pub fn assert_approx_eq(time: Option<Duration>, expected: Duration) {
    assert!(
        time.is_some_and(|actual| actual.abs_diff(expected) < secs(60)),
        "{time:?}, not {expected:?}"
    );
}
