//! A last-good store as a registry sees it.

use std::sync::Arc;
use std::time::Duration;

use super::store_handle::StoreHandle;
use crate::component::{Component, Gauge};

/// The size and settings of a last-good store at one point in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreSnapshot {
    /// The number of stored values, including expired ones.
    pub entries: usize,
    /// The maximum number of values.
    pub capacity: usize,
    /// How long each value is served.
    pub ttl: Duration,
}

impl StoreHandle {
    pub(crate) fn take_snapshot(&self) -> StoreSnapshot {
        let store = &self.stores[0];
        StoreSnapshot { entries: store.len(), capacity: store.capacity(), ttl: self.ttl.get() }
    }

    /// Returns the same address for all services that share one store.
    pub(crate) fn get_store_address(&self) -> usize {
        Arc::as_ptr(&self.stores[0]).addr()
    }
}

impl Component for StoreHandle {
    fn kind(&self) -> &'static str {
        "store"
    }

    fn collect_gauges(&self) -> Vec<Gauge> {
        let gauge = Gauge::new("ballast_store_entries", self.take_snapshot().entries as f64);
        vec![Gauge { shared_address: Some(self.get_store_address()), ..gauge }]
    }
}
