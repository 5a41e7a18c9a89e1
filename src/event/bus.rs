//! Connects one layer or handle to its listeners and its registries.

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::components::{ComponentList, LabeledComponents, is_alive, push_and_prune};
use super::counts::Counts;
use super::kind::Event;
use super::log::Log;
#[cfg(any(feature = "serde", feature = "health"))]
use super::schema::SettingsSchema;
use crate::component::Component;
use crate::error::config::ConfigError;
use crate::error::label::Label;
use crate::sync::unwind;

pub(super) type Listener = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

/// Receives each component with its name, in order to persist or replicate its state.
type ComponentVisitor =
    Arc<dyn Fn(&str, &Arc<dyn Component>) -> Result<(), ConfigError> + Send + Sync>;

/// The side of a registry that an [`EventBus`] calls.
pub(crate) trait RegistrySink: Send + Sync {
    fn on_bus_added(self: Arc<Self>, bus: &Arc<EventBus>);
    fn on_bus_dropped(&self, bus: &EventBus);
    fn on_event(&self, event: &Event<'_>);
    #[cfg(feature = "serde")]
    fn on_component_added(&self, label: &Label, component: &Arc<dyn Component>);
}

/// Dispatching an event reads only the `ArcSwap` fields, so it takes no lock. `parents` and `sinks`
/// are replaced only under the lock of `members`.
#[derive(Default)]
pub(crate) struct EventBus {
    listeners: ArcSwap<Vec<Listener>>,
    /// The buses whose listeners also receive these events.
    parents: ArcSwap<Vec<Weak<EventBus>>>,
    sinks: ArcSwap<Vec<Weak<dyn RegistrySink>>>,
    log: Log,
    #[cfg(feature = "metrics")]
    pub(crate) call_sink: std::sync::OnceLock<Arc<dyn super::CallSink>>,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    components: ComponentList,
    visitors: Vec<ComponentVisitor>,
    /// The buses that are registered and visited together with this one.
    included_buses: Vec<Weak<EventBus>>,
    counts: Vec<(Label, Arc<Counts>)>,
    is_counting: bool,
    /// Whether the metrics take the counts.
    is_publishing: bool,
    /// The schemas of the registered layers, by name.
    #[cfg(any(feature = "serde", feature = "health"))]
    schemas: std::collections::BTreeMap<String, SettingsSchema>,
}

/// A component that is created later has no caller to which a visitor's error could be returned.
fn log_visitor_error(result: Result<(), ConfigError>) {
    if let Err(error) = result {
        tracing::warn!(target: "tower_ballast", %error, "failed to persist or replicate a new component");
    }
}

impl EventBus {
    pub(super) fn subscribe(&self, listener: Listener) {
        self.listeners.rcu(|known| [known.as_slice(), std::slice::from_ref(&listener)].concat());
    }

    #[cfg(feature = "persist")]
    pub(super) fn subscribe_first(&self, listener: Listener) {
        self.listeners.rcu(|known| [std::slice::from_ref(&listener), known.as_slice()].concat());
    }

    pub(super) fn unsubscribe(&self, listener: &Listener) {
        self.listeners.rcu(|known| {
            known.iter().filter(|other| !Arc::ptr_eq(other, listener)).cloned().collect::<Vec<_>>()
        });
    }

    /// Panics in users' code are caught and discarded, because the panic hook has reported them.
    pub(super) fn dispatch_event(&self, event: &Event<'_>) {
        let _ = unwind::catch(|| self.log.write(event));
        self.for_each_sink(|sink| sink.on_event(event));
        self.notify_listeners(event);
        for parent in self.parents.load().iter().filter_map(Weak::upgrade) {
            parent.notify_listeners(event);
        }
    }

    pub(super) fn notify_listeners(&self, event: &Event<'_>) {
        for listener in self.listeners.load().iter() {
            let _ = unwind::catch(|| listener(event));
        }
    }

    /// Forwards events to the listeners of `parent` for as long as it lives. Returns `false` if they
    /// receive them already.
    #[cfg(feature = "http")]
    pub(super) fn add_parent(&self, parent: &Arc<Self>) -> bool {
        let _members = self.members.lock();
        let parents = self.parents.load_full();
        let parent = Arc::downgrade(parent);
        if std::ptr::eq(self, parent.as_ptr()) || parents.iter().any(|known| known.ptr_eq(&parent))
        {
            return false;
        }
        let live_parents = parents.iter().filter(|known| is_alive(known)).cloned();
        self.parents.store(Arc::new(live_parents.chain([parent]).collect()));
        true
    }

    fn for_each_sink(&self, action: impl Fn(Arc<dyn RegistrySink>)) {
        for sink in self.sinks.load().iter().filter_map(Weak::upgrade) {
            let _ = unwind::catch(|| action(sink));
        }
    }

    /// Connects `sink` to this bus and to all included ones. Repeating it has no effect.
    pub(crate) fn connect(self: &Arc<Self>, sink: &Arc<dyn RegistrySink>) {
        let members = self.members.lock();
        let new_sink = Arc::downgrade(sink);
        let sinks = self.sinks.load_full();
        if sinks.iter().any(|known| known.ptr_eq(&new_sink)) {
            return;
        }
        let live_sinks = sinks.iter().filter(|known| is_alive(known)).cloned();
        self.sinks.store(Arc::new(live_sinks.chain([new_sink]).collect()));
        let included: Vec<_> = members.included_buses.iter().filter_map(Weak::upgrade).collect();
        drop(members);
        sink.clone().on_bus_added(self);
        included.iter().for_each(|bus| bus.connect(sink));
    }

    #[cfg(any(feature = "http", feature = "cycle"))]
    pub(super) fn include(&self, other: &Arc<Self>) {
        let mut members = self.members.lock();
        push_and_prune(&mut members.included_buses, Arc::downgrade(other), is_alive);
        let visitors = members.visitors.clone();
        drop(members);
        self.for_each_sink(|sink| other.connect(&sink));
        visitors.iter().for_each(|visitor| log_visitor_error(other.add_visitor(visitor)));
    }

    pub(super) fn attach(&self, label: &Label, component: &Weak<dyn Component>) {
        let mut members = self.members.lock();
        members.components.insert(label.clone(), component.clone());
        let visitors = members.visitors.clone();
        drop(members);
        let Some(component) = component.upgrade() else { return };
        // Settings are applied first, because they limit the state that a visitor restores.
        #[cfg(feature = "serde")]
        self.for_each_sink(|sink| sink.on_component_added(label, &component));
        visitors.iter().for_each(|visitor| log_visitor_error(visitor(label.name(), &component)));
    }

    /// Removes every entry that [`attach`](Self::attach) made for `component`.
    #[cfg(feature = "http")]
    pub(crate) fn detach(&self, component: &dyn Component) {
        self.members.lock().components.remove(component);
    }

    /// Calls `visitor` for each current and future component of this bus and of all included ones.
    #[cfg(any(feature = "http", feature = "cycle", feature = "persist", feature = "redis"))]
    pub(super) fn add_visitor(&self, visitor: &ComponentVisitor) -> Result<(), ConfigError> {
        let mut members = self.members.lock();
        members.visitors.push(visitor.clone());
        let components = members.components.upgrade_all();
        let included_buses = members.included_buses.clone();
        drop(members);
        let own_results =
            components.iter().map(|(label, component)| visitor(label.name(), component));
        let included_results =
            included_buses.iter().filter_map(Weak::upgrade).map(|bus| bus.add_visitor(visitor));
        // `reduce` does not stop at an error, so one name conflict does not skip other components.
        own_results.chain(included_results).reduce(Result::and).unwrap_or(Ok(()))
    }

    /// Returns the live components.
    pub(crate) fn list_components(&self) -> LabeledComponents {
        self.members.lock().components.upgrade_all()
    }

    #[cfg(any(feature = "serde", feature = "health"))]
    pub(crate) fn set_schema(&self, name: &str, schema: SettingsSchema) {
        self.members.lock().schemas.insert(name.to_owned(), schema);
    }

    #[cfg(any(feature = "serde", feature = "health"))]
    pub(crate) fn list_schemas(&self) -> Vec<(String, SettingsSchema)> {
        self.members.lock().schemas.clone().into_iter().collect()
    }

    pub(super) fn create_counts(&self, label: &Label) -> Arc<Counts> {
        let mut members = self.members.lock();
        let counts = Arc::<Counts>::default();
        if members.is_counting {
            counts.start();
        }
        // The counts of a dropped emitter stay until they have been published.
        let is_publishing = members.is_publishing;
        let is_needed = |(_, counts): &(_, Arc<Counts>)| {
            Arc::strong_count(counts) > 1 || (is_publishing && !counts.is_empty())
        };
        push_and_prune(&mut members.counts, (label.clone(), counts.clone()), is_needed);
        counts
    }

    /// Like [`enable_counts`](Self::enable_counts), but also keeps the counts of a dropped emitter
    /// until they are taken.
    #[cfg(feature = "metrics")]
    pub(crate) fn start_counts(&self) -> Vec<(Label, Arc<Counts>)> {
        self.members.lock().is_publishing = true;
        self.enable_counts()
    }

    /// Enables counting for the current and future emitters, and returns their counts.
    #[cfg(any(feature = "metrics", feature = "health"))]
    pub(crate) fn enable_counts(&self) -> Vec<(Label, Arc<Counts>)> {
        let mut members = self.members.lock();
        members.is_counting = true;
        members.counts.iter().for_each(|(_, counts)| counts.start());
        members.counts.clone()
    }
}

impl Drop for EventBus {
    fn drop(&mut self) {
        self.for_each_sink(|sink| sink.on_bus_dropped(self));
    }
}
