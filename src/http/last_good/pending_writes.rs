//! The resources that have a write in flight.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// The unit that a write evicts: a host, port, path and query.
pub(super) type Resource = Arc<str>;

/// The number of writes in flight for each resource. Each entry belongs to a call in flight.
#[derive(Default)]
pub(super) struct PendingWrites(Mutex<HashMap<Resource, usize>>);

impl PendingWrites {
    pub(super) fn contains(&self, resource: &Resource) -> bool {
        self.0.lock().contains_key(resource)
    }

    pub(super) fn insert(&self, resource: &Resource) {
        *self.0.lock().entry(resource.clone()).or_default() += 1;
    }

    pub(super) fn remove(&self, resource: &Resource) {
        let mut counts = self.0.lock();
        match counts.get_mut(resource) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(resource)),
        }
    }
}
