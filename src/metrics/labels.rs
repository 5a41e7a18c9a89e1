//! Bounds the number of values of a label.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use metrics::SharedString;
use parking_lot::RwLock;

pub(super) type NameLabels = Labels<1000>;
#[cfg(feature = "cycle")]
pub(super) type OrderLabels = Labels<32>;

/// A [`LabelSet`] with a constant limit.
#[derive(Default)]
pub(super) struct Labels<const LIMIT: usize>(LabelSet);

impl<const LIMIT: usize> Labels<LIMIT> {
    pub(super) fn get_label(&self, value: &str) -> SharedString {
        self.0.get_label(value, LIMIT)
    }
}

/// A [`LabelSet`] for each value of `name`, so that the keys of one layer cannot displace others.
#[derive(Default)]
pub(super) struct KeyLabels {
    /// 0 disables the label.
    max_keys: AtomicUsize,
    sets: RwLock<HashMap<SharedString, LabelSet>>,
}

impl KeyLabels {
    pub(super) fn set_max_keys(&self, max_keys: usize) {
        self.max_keys.store(max_keys, Relaxed);
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.max_keys.load(Relaxed) > 0
    }

    pub(super) fn get_label(&self, name: &SharedString, key: &str) -> SharedString {
        let max_keys = self.max_keys.load(Relaxed);
        let label = self.sets.read().get(name).map(|set| set.get_label(key, max_keys));
        label.unwrap_or_else(|| {
            self.sets.write().entry(name.clone()).or_default().get_label(key, max_keys)
        })
    }
}

/// Keeps the first `limit` distinct values, and replaces all others with `other`.
#[derive(Default)]
struct LabelSet(RwLock<HashSet<Arc<str>>>);

impl LabelSet {
    fn get_label(&self, value: &str, limit: usize) -> SharedString {
        let find_label = |known: &HashSet<Arc<str>>| match known.get(value) {
            Some(label) => Some(label.clone().into()),
            None => (known.len() >= limit).then(|| "other".into()),
        };
        if let Some(label) = find_label(&self.0.read()) {
            return label;
        }
        let mut known = self.0.write();
        find_label(&known).unwrap_or_else(|| {
            let label = Arc::<str>::from(value);
            known.insert(label.clone());
            label.into()
        })
    }
}
