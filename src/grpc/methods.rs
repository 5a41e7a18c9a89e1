//! A map of settings that apply to one method, one service or all methods.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;

/// Keys are `/package.Service/Method`, `/package.Service/`, or empty for all methods. Each
/// channel and thread has a clone, so clones share the table.
#[derive(Clone, Debug)]
pub(super) struct ByMethod<T>(Arc<HashMap<String, T, RandomState>>);

impl<T> ByMethod<T> {
    /// Inserts `value`, and returns whether `key` was absent.
    pub(super) fn insert(&mut self, key: String, value: T) -> bool
    where
        T: Clone,
    {
        Arc::make_mut(&mut self.0).insert(key, value).is_none()
    }

    /// Returns the most specific entry for the request path `path`.
    pub(super) fn get(&self, path: &str) -> Option<&T> {
        if self.0.is_empty() {
            return None;
        }
        let method = get_method_path(path);
        [method, get_service_path(method), ""].into_iter().find_map(|key| self.0.get(key))
    }

    pub(super) fn map<U>(&self, change: impl Fn(&T) -> U) -> ByMethod<U> {
        let changed = self.0.iter().map(|(key, value)| (key.clone(), change(value)));
        ByMethod(Arc::new(changed.collect()))
    }
}

impl<T> Default for ByMethod<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

/// Returns the last two segments of `path`, because a client's origin may add a prefix.
pub(super) fn get_method_path(path: &str) -> &str {
    &path[path.rmatch_indices('/').nth(1).map_or(0, |(start, _)| start)..]
}

pub(super) fn get_service_path(method: &str) -> &str {
    method.trim_end_matches(|character| character != '/')
}

/// Converts a method or service `name`, with or without outer slashes, to a map key.
pub(super) fn normalize_method_key(name: &str) -> String {
    let name = name.trim_matches('/');
    format!("/{name}{}", if name.contains('/') { "" } else { "/" })
}
