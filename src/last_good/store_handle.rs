//! The limits and the usage of a store, without the types of its keys and values.

use std::sync::Arc;
use std::time::Duration;

use crate::event::Emitter;
use crate::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use crate::sync::reloadable::Reloadable;

pub(crate) struct Usage {
    pub(super) len: AtomicU64,
    pub(super) weight: AtomicU64,
    pub(super) capacity: AtomicUsize,
    #[cfg(feature = "serde")]
    original_capacity: usize,
}

impl Usage {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            len: 0.into(),
            weight: 0.into(),
            capacity: capacity.into(),
            #[cfg(feature = "serde")]
            original_capacity: capacity,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed) as usize
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity.load(Relaxed)
    }
}

/// One wrapped service's store, as a registry sees it.
pub(crate) struct StoreHandle {
    pub(crate) ttl: Reloadable<Duration>,
    /// The store of the responses, followed by any indexes over it.
    pub(crate) stores: Vec<Arc<Usage>>,
}

impl StoreHandle {
    pub(crate) fn attached(ttl: Duration, stores: Vec<Arc<Usage>>, events: &Emitter) -> Arc<Self> {
        let store_handle = Arc::new(Self { ttl: Reloadable::new(ttl), stores });
        events.attach(Arc::downgrade(&store_handle));
        store_handle
    }

    /// `None` restores the value that was set in code. The next insertion evicts any excess values.
    #[cfg(feature = "serde")]
    pub(crate) fn set_limits(&self, ttl: Option<Duration>, capacity: Option<usize>) {
        self.ttl.set(ttl.unwrap_or(self.ttl.first));
        for store in &self.stores {
            store.capacity.store(capacity.unwrap_or(store.original_capacity), Relaxed);
        }
    }
}
