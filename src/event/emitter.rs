//! The handle through which a layer emits events and exposes its state.

use std::fmt;
use std::sync::{Arc, Weak};

use super::bus::EventBus;
use super::cause::Cause;
use super::counts::{Count, Counts};
use super::coverage::Coverage;
use super::kind::{Event, EventKind};
use super::subscription::Subscription;
use crate::component::Component;
use crate::error::Error;
use crate::error::label::Label;

/// Emits the events of one named layer, and lists its components. Clones share their listeners.
#[derive(Clone)]
pub struct Emitter {
    label: Label,
    counts: Arc<Counts>,
    bus: Arc<EventBus>,
    #[cfg(feature = "metrics")]
    pub(super) latency_buckets: std::sync::OnceLock<Arc<super::LatencyBuckets>>,
}

impl Emitter {
    /// Creates an emitter whose events, metrics and components have this `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self::with_bus(Arc::default(), name)
    }

    /// Makes `component` visible to every registry of this emitter, until `component` is dropped.
    pub fn attach<C: Component>(&self, component: Weak<C>) {
        self.bus.attach(&self.label, &(component as Weak<dyn Component>));
    }

    /// Sends an event to the log, the registries and the listeners. The listeners run
    /// synchronously, so do not hold a lock while calling this method.
    pub fn emit(&self, kind: EventKind, error: Option<&Error>) {
        self.emit_for(&self.label, kind, error, None);
    }

    /// Returns an emitter with another name and the same listeners.
    pub(crate) fn renamed(&self, name: impl Into<String>) -> Self {
        Self::with_bus(self.bus.clone(), name)
    }

    fn with_bus(bus: Arc<EventBus>, name: impl Into<String>) -> Self {
        let label = Label::new(name);
        Self {
            counts: bus.create_counts(&label),
            label,
            bus,
            #[cfg(feature = "metrics")]
            latency_buckets: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn label(&self) -> &Label {
        &self.label
    }

    pub(crate) fn bus(&self) -> &Arc<EventBus> {
        &self.bus
    }

    #[inline(always)]
    pub(crate) fn count(&self, count: Count) {
        self.counts.add(count);
    }

    /// Registers `other` wherever this emitter is registered.
    #[cfg(any(feature = "http", feature = "cycle"))]
    pub(crate) fn include(&self, other: &Self) {
        self.bus.include(&other.bus);
    }

    /// Includes `child`, and forwards its events to these listeners. Repeating it has no effect.
    #[cfg(feature = "http")]
    pub(crate) fn add_child(&self, child: &Self) {
        if child.bus.add_parent(&self.bus) {
            self.include(child);
        }
    }

    /// Calls `visitor` with each current and future component, and its name.
    #[cfg(any(feature = "persist", feature = "redis"))]
    pub(crate) fn visit_components(
        &self,
        visitor: impl Fn(&str, &Arc<dyn Component>) -> Result<(), crate::ConfigError>
        + Send
        + Sync
        + 'static,
    ) -> Result<(), crate::ConfigError> {
        self.bus.add_visitor(&(Arc::new(visitor) as _))
    }

    pub(crate) fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.bus.subscribe(Arc::new(listener));
    }

    pub(crate) fn subscribe_scoped(
        &self,
        listener: impl Fn(&Event<'_>) + Send + Sync + 'static,
    ) -> Subscription {
        Subscription::new(&self.bus, Arc::new(listener))
    }

    /// Calls `listener` before the others, so that they can flush the state that it records.
    #[cfg(feature = "persist")]
    pub(crate) fn subscribe_first(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.bus.subscribe_first(Arc::new(listener));
    }

    pub(crate) fn emit_for(
        &self,
        label: &Label,
        kind: EventKind,
        error: Option<&Error>,
        coverage: Option<&Coverage>,
    ) {
        self.emit_with_cause(label, kind, error, None, coverage);
    }

    pub(crate) fn emit_with_cause(
        &self,
        label: &Label,
        kind: EventKind,
        error: Option<&Error>,
        cause: Option<Cause<'_>>,
        coverage: Option<&Coverage>,
    ) {
        let event = Event { name: label.name(), key: label.key(), kind, error, coverage, cause };
        self.bus.dispatch_event(&event);
    }

    /// Passes the event of an [included](Self::include) emitter to these listeners alone.
    #[cfg(feature = "cycle")]
    pub(crate) fn notify_listeners(&self, event: &Event<'_>) {
        self.bus.notify_listeners(event);
    }
}

impl fmt::Debug for Emitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.label)
    }
}
