//! The state that the clones of a registry share. It receives the events of every registered bus.

use std::cell::LazyCell;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::history::History;
#[cfg(feature = "serde")]
use super::sections::Sections;
#[cfg(feature = "health")]
use super::traffic::Traffic;
use super::updates::{Channel, Notice, Update};
#[cfg(feature = "serde")]
use crate::component::Component;
#[cfg(feature = "cycle")]
use crate::cycle::{CycleFaultSummary, SchedulerState, TickSink};
#[cfg(feature = "serde")]
use crate::error::label::Label;
use crate::event::{Event, EventBus, LabeledComponents, RegistrySink, is_alive, push_and_prune};

/// Is called synchronously for everything that happens in a registry. The metrics implement it.
pub(crate) trait Observer: Send + Sync {
    fn on_bus_added(&self, bus: &EventBus);
    fn on_bus_dropped(&self, bus: &EventBus);
    fn on_event(&self, event: &Event<'_>);
    #[cfg(feature = "cycle")]
    fn on_tick(&self, scheduler: &str, summary: &CycleFaultSummary);
    #[cfg(feature = "metrics")]
    fn flush(&self, registry: &RegistryInner);
    #[cfg(feature = "metrics")]
    fn set_max_keys(&self, max_keys: usize);
}

/// The current settings, which also apply to what is registered or created later.
#[cfg(feature = "serde")]
pub(crate) trait ActiveSettings: Send {
    fn get_sections(&self) -> &Sections;
    fn apply_to_bus(&self, bus: &EventBus);
    fn apply_to_component(&self, label: &Label, component: &Arc<dyn Component>);
}

#[derive(Default)]
pub(crate) struct RegistryInner {
    /// Weak, because a bus owns the user's listeners and everything that they have captured.
    buses: Mutex<Vec<Weak<EventBus>>>,
    pub(super) history: Mutex<History>,
    pub(super) events: Channel,
    pub(super) changes: Channel,
    #[cfg(feature = "health")]
    pub(crate) traffic: Traffic,
    pub(crate) observer: OnceLock<Box<dyn Observer>>,
    #[cfg(feature = "serde")]
    pub(crate) settings: Mutex<Option<Box<dyn ActiveSettings>>>,
}

impl RegistryInner {
    pub(crate) fn list_buses(&self) -> Vec<Arc<EventBus>> {
        self.buses.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Returns the live components of all buses.
    pub(crate) fn list_components(&self) -> LabeledComponents {
        self.list_buses().iter().flat_map(|bus| bus.list_components()).collect()
    }
}

impl RegistrySink for RegistryInner {
    fn on_bus_added(self: Arc<Self>, bus: &Arc<EventBus>) {
        push_and_prune(&mut self.buses.lock(), Arc::downgrade(bus), is_alive);
        #[cfg(feature = "health")]
        self.traffic.on_bus_added(bus);
        #[cfg(feature = "cycle")]
        for (_, scheduler) in crate::event::filter_by_type::<SchedulerState>(&bus.list_components())
        {
            scheduler.add_tick_sink(Arc::downgrade(&self) as _);
        }
        if let Some(observer) = self.observer.get() {
            observer.on_bus_added(bus);
        }
        #[cfg(feature = "serde")]
        if let Some(settings) = &*self.settings.lock() {
            settings.apply_to_bus(bus);
        }
    }

    #[cfg(feature = "serde")]
    fn on_component_added(&self, label: &Label, component: &Arc<dyn Component>) {
        if let Some(settings) = &*self.settings.lock() {
            settings.apply_to_component(label, component);
        }
    }

    fn on_bus_dropped(&self, bus: &EventBus) {
        if let Some(observer) = self.observer.get() {
            observer.on_bus_dropped(bus);
        }
    }

    fn on_event(&self, event: &Event<'_>) {
        let notice = LazyCell::new(|| Arc::new(Notice::from_event(event)));
        if History::accepts(event.kind) {
            // Creating the notice formats the user's error, which must not happen under the lock.
            let notice = &*notice;
            self.history.lock().add(notice);
        }
        #[cfg(feature = "health")]
        self.traffic.on_event(event);
        self.events.send(|| Update::Event(notice.clone()));
        if event.kind.is_transition() {
            self.changes.send(|| Update::Event(notice.clone()));
        }
        if let Some(observer) = self.observer.get() {
            observer.on_event(event);
        }
    }
}

#[cfg(feature = "cycle")]
impl TickSink for RegistryInner {
    fn on_tick(&self, scheduler: &str, summary: &Arc<CycleFaultSummary>) {
        for channel in [&self.events, &self.changes] {
            channel.send(|| Update::Tick {
                scheduler: scheduler.to_owned(),
                summary: summary.clone(),
            });
        }
        if let Some(observer) = self.observer.get() {
            observer.on_tick(scheduler, summary);
        }
    }
}
