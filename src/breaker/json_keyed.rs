//! A type-erased view of a breaker group, in which every key is JSON text.

use std::any::Any;
use std::sync::Arc;

use serde::Serialize;
use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Error, Value};

use super::erased::cast;
use super::group::Group;
use super::machine::replication::{ReplicationCommand, ReplicationStatus};
use crate::sync::bounded_map::Key;
use crate::sync::unwind;

/// The maximum length of a key's JSON text. Keys may come from a request, so they need a limit.
const MAX_KEY_BYTES: usize = 4096;
/// The maximum nesting depth of a key. A key beyond the parser's recursion limit would make the
/// whole state file unreadable, including all its other keys.
const MAX_KEY_DEPTH: usize = 32;

type ChangeListener = Box<dyn Fn(&dyn JsonKeyedBreakers, String) + Send + Sync>;

/// A breaker group whose keys are passed as JSON text, independent of the key type.
///
/// The key of a single breaker, and of a whole gRPC channel, is `null`.
pub(crate) trait JsonKeyedBreakers: Send + Sync {
    /// Calls `listener` with each key whose [`ReplicationStatus`] may have changed.
    fn subscribe_to_changes(self: Arc<Self>, listener: ChangeListener);

    /// Returns the keys of the breakers that are open or half-open.
    fn list_open_keys(&self) -> Vec<String>;

    /// Returns the canonical text of `key`, which is the text that listeners receive. Returns
    /// `None` if `key` is not a valid key of this group.
    #[cfg(feature = "persist")]
    fn normalize_key(&self, key: &str) -> Option<String>;

    /// Returns `None` while the breaker for `key` is closed.
    fn get_status(&self, key: &str) -> Option<ReplicationStatus>;

    /// Returns whether the breaker for `key` was last closed by successful probes, not by a reset.
    #[cfg(feature = "redis")]
    fn was_closed_by_probes(&self, key: &str) -> bool;

    /// Returns whether the breaker for `key` is closed and its recent calls have succeeded.
    #[cfg(feature = "redis")]
    fn is_succeeding(&self, key: &str) -> bool;

    /// Returns the cause of the trip or of the last failed probe of the breaker for `key`.
    fn get_cause(&self, key: &str) -> Option<String>;

    /// Applies `command` to the breaker for `key`, and returns whether it is open afterwards.
    /// `cause` is the failure that tripped the breaker in the process that the command comes from.
    fn apply_command(&self, key: &str, command: ReplicationCommand, cause: Option<&str>) -> bool;
}

impl<K: Key + Serialize + DeserializeOwned> JsonKeyedBreakers for Group<K> {
    fn subscribe_to_changes(self: Arc<Self>, listener: ChangeListener) {
        let weak_group = Arc::downgrade(&self);
        self.watch(Arc::new(move |key| {
            if let Some(group) = weak_group.upgrade()
                && let Some(key) = group.encode_key(key)
            {
                listener(&*group, key);
            }
        }));
    }

    fn list_open_keys(&self) -> Vec<String> {
        self.snapshots()
            .into_iter()
            .filter(|(_, snapshot)| snapshot.downtime.is_some())
            .filter_map(|(key, _)| self.encode_key(&key))
            .collect()
    }

    #[cfg(feature = "persist")]
    fn normalize_key(&self, key: &str) -> Option<String> {
        self.encode_key(&self.decode_key(key)?)
    }

    fn get_status(&self, key: &str) -> Option<ReplicationStatus> {
        Group::get_replication_status(self, &self.decode_key(key)?)
    }

    #[cfg(feature = "redis")]
    fn was_closed_by_probes(&self, key: &str) -> bool {
        self.decode_key(key).is_some_and(|key| Group::has_recovered(self, &key))
    }

    #[cfg(feature = "redis")]
    fn is_succeeding(&self, key: &str) -> bool {
        self.decode_key(key).is_some_and(|key| Group::is_succeeding(self, &key))
    }

    fn get_cause(&self, key: &str) -> Option<String> {
        Group::get_cause(self, &self.decode_key(key)?).map(|cause| cause.to_string())
    }

    fn apply_command(&self, key: &str, command: ReplicationCommand, cause: Option<&str>) -> bool {
        self.decode_key(key).is_some_and(|key| Group::apply_command(self, &key, command, cause))
    }
}

impl<K: Key + Serialize + DeserializeOwned> Group<K> {
    fn encode_key(&self, key: &K) -> Option<String> {
        if (key as &dyn Any).downcast_ref().is_some_and(String::is_empty) {
            return Some("null".to_owned());
        }
        self.convert_or_warn(|| {
            // Serialize through a `Value`, so that the text equals that of the same key after it
            // has been read from a file or from Redis.
            let value = serde_json::to_value(key)?;
            let text = value.to_string();
            if text.len() > MAX_KEY_BYTES || !is_within_depth(&value, MAX_KEY_DEPTH) {
                return Err(Error::custom(format_args!(
                    "the key exceeds {MAX_KEY_BYTES} bytes or {MAX_KEY_DEPTH} levels of JSON"
                )));
            }
            if serde_json::from_str::<K>(&text)? != *key {
                return Err(Error::custom("the key does not round-trip through JSON"));
            }
            Ok(text)
        })
    }

    fn decode_key(&self, text: &str) -> Option<K> {
        let channel_key = (text == "null").then(|| cast(String::new())).flatten();
        channel_key.or_else(|| self.convert_or_warn(|| serde_json::from_str(text)))
    }

    /// Runs `convert`, which calls the user's serde code. Returns `None` if it panics or fails, and
    /// logs the group's first error.
    fn convert_or_warn<T>(&self, convert: impl FnOnce() -> serde_json::Result<T>) -> Option<T> {
        let result = unwind::catch(convert).ok()?;
        result.inspect_err(|error| self.log_key_error(error)).ok()
    }
}

fn is_within_depth(value: &Value, max_depth: usize) -> bool {
    let is_valid_child = |child| max_depth > 0 && is_within_depth(child, max_depth - 1);
    match value {
        Value::Array(items) => items.iter().all(is_valid_child),
        Value::Object(fields) => fields.values().all(is_valid_child),
        _ => true,
    }
}
