//! A listener that can be removed.

use std::fmt;
use std::sync::{Arc, Weak};

use super::bus::{EventBus, Listener};

/// Keeps a listener subscribed until it is dropped. An event that is being dispatched at that moment
/// may still reach the listener.
#[must_use = "dropping it unsubscribes the listener"]
pub struct Subscription {
    bus: Weak<EventBus>,
    listener: Listener,
}

impl Subscription {
    pub(super) fn new(bus: &Arc<EventBus>, listener: Listener) -> Self {
        bus.subscribe(listener.clone());
        Self { bus: Arc::downgrade(bus), listener }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(bus) = self.bus.upgrade() {
            bus.unsubscribe(&self.listener);
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
