//! Replaces a failed service, in all of its clones, with a new one from a factory.

use std::sync::Arc;

use crate::service::dispatch::opaque_debug;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering};

/// A type parameter of the policy layer: each restart builds a new `S`.
pub struct Rebuild<S>(pub(super) Arc<ServiceSlot<S>>);

/// The service that the latest restart built. `generation` counts the replacements.
pub(super) struct ServiceSlot<S> {
    generation: AtomicU64,
    service: Mutex<Option<S>>,
}

impl<S> ServiceSlot<S> {
    pub(super) fn new() -> Self {
        Self { generation: AtomicU64::new(0), service: Mutex::new(None) }
    }

    pub(super) fn replace(&self, service: S) {
        let previous = self.service.lock().replace(service);
        self.generation.fetch_add(1, Ordering::Release);
        // The destructor is user code, so it runs outside the lock.
        drop(previous);
    }
}

/// Tracks which generation of a [`ServiceSlot`] one service clone has received.
pub(super) struct ServiceReceiver<S> {
    slot: Arc<ServiceSlot<S>>,
    generation: u64,
}

impl<S: Clone> ServiceReceiver<S> {
    /// Returns a clone of the latest service if this receiver has not received it yet.
    #[inline]
    pub(super) fn take_update(&mut self) -> Option<S> {
        let generation = self.slot.generation.load(Ordering::Acquire);
        let is_outdated = std::mem::replace(&mut self.generation, generation) != generation;
        is_outdated.then(|| self.slot.service.lock().clone())?
    }
}

impl<S> Rebuild<S> {
    pub(super) fn subscribe(&self) -> ServiceReceiver<S> {
        ServiceReceiver { slot: self.0.clone(), generation: 0 }
    }
}

impl<S> Clone for ServiceReceiver<S> {
    fn clone(&self) -> Self {
        Self { slot: self.slot.clone(), generation: self.generation }
    }
}

impl<S> Clone for Rebuild<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

opaque_debug!(Rebuild<S>);
