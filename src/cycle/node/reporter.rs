//! Carries the events of a node's layers to the scheduler, from any task or thread.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::breaker::CircuitBreaker;
use crate::cycle::interrupt::Interrupt;
use crate::error::Error;
use crate::error::class::Class;
use crate::error::text::truncate_text;
use crate::event::{Emitter, Event, EventKind};
use crate::sync::unwind;

/// A shared breaker can emit events while the scheduler is not ticking. Any beyond this are lost.
const QUEUE_CAPACITY: usize = 100_000;

#[derive(Clone)]
pub(crate) struct NodeEvent {
    pub(crate) node_index: usize,
    pub(crate) kind: EventKind,
    pub(crate) class: Option<Class>,
    /// The error and its sources.
    pub(crate) error: Option<String>,
}

/// The events that the scheduler has not processed yet.
pub(crate) struct ReportQueue {
    queue: Mutex<Vec<NodeEvent>>,
    /// The first `Stopped` event. It is not queued, so that a full queue cannot lose it.
    first_stop: OnceLock<NodeEvent>,
    /// The addresses of the breakers whose events go to the scheduler's subscribers already.
    forwarded_breakers: Mutex<HashSet<usize>>,
    events: Arc<Emitter>,
    interrupt: Arc<Interrupt>,
}

impl ReportQueue {
    pub(in crate::cycle) fn new(events: Arc<Emitter>, interrupt: Arc<Interrupt>) -> Arc<Self> {
        Arc::new(Self {
            queue: Mutex::default(),
            first_stop: OnceLock::new(),
            forwarded_breakers: Mutex::default(),
            events,
            interrupt,
        })
    }

    pub(crate) fn take_events(&self) -> Vec<NodeEvent> {
        std::mem::take(&mut *self.queue.lock())
    }

    /// Returns the event of the first node that was stopped by its failure policy.
    pub(crate) fn first_stop(&self) -> Option<&NodeEvent> {
        self.first_stop.get()
    }
}

/// One node's handle to the [`ReportQueue`]. It is weak, because a shared breaker keeps its
/// listeners after the scheduler has been dropped.
#[derive(Clone)]
pub(super) struct Reporter {
    node_index: usize,
    queue: Weak<ReportQueue>,
}

impl Reporter {
    pub(super) fn new(node_index: usize, queue: &Arc<ReportQueue>) -> Self {
        Self { node_index, queue: Arc::downgrade(queue) }
    }

    pub(super) fn report(&self, kind: EventKind, error: Option<&Error>) {
        let Some(queue) = self.queue.upgrade() else { return };
        // Formatting an error runs the user's code.
        let text = error.map(|error| unwind::catch(|| error.format_chain()).unwrap_or_default());
        let event = NodeEvent {
            node_index: self.node_index,
            kind,
            class: error.map(Error::class),
            error: text.as_deref().map(truncate_text),
        };
        if kind == EventKind::Stopped {
            queue.first_stop.get_or_init(|| event);
        } else {
            let mut events = queue.queue.lock();
            if events.len() < QUEUE_CAPACITY {
                events.push(event);
            }
        }
        if matches!(kind, EventKind::Stopped | EventKind::Opened { .. }) {
            queue.interrupt.raise();
        }
    }

    /// Passes `event` to the scheduler's subscribers.
    fn forward(&self, event: &Event<'_>) {
        if let Some(queue) = self.queue.upgrade() {
            queue.events.notify_listeners(event);
        }
    }

    /// Registers a layer of the node wherever the scheduler is registered.
    pub(super) fn register_layer(&self, layer: &Emitter) {
        if let Some(queue) = self.queue.upgrade() {
            queue.events.include(layer);
        }
    }

    /// Every node that shares `breaker` reports its transitions, but subscribers get them once.
    pub(super) fn subscribe_to_breaker(&self, breaker: &CircuitBreaker) {
        let Some(queue) = self.queue.upgrade() else { return };
        let is_new = queue.forwarded_breakers.lock().insert(breaker.get_address());
        if is_new {
            // Subscribe first: registering may restore a saved outage, which emits an event.
            breaker.subscribe(self.to_listener());
            self.register_layer(&breaker.0.events);
        } else {
            let reporter = self.clone();
            breaker.subscribe(move |event| reporter.report(event.kind, event.error));
        }
    }

    /// Returns a listener that reports a policy's `Failed` events. They carry the node's own error,
    /// whereas the policy may return a `Stopped` error instead.
    pub(super) fn to_failure_listener(&self) -> impl Fn(&Event<'_>) + Send + Sync + use<> {
        let reporter = self.clone();
        move |event| {
            if event.kind == EventKind::Failed {
                reporter.report(event.kind, event.error);
            }
        }
    }

    /// Returns a listener that forwards every event, and reports all but failures.
    pub(super) fn to_listener(&self) -> impl Fn(&Event<'_>) + Send + Sync + use<> {
        let reporter = self.clone();
        move |event| {
            if !matches!(event.kind, EventKind::Failed | EventKind::GaveUp { .. }) {
                reporter.report(event.kind, event.error);
            }
            reporter.forward(event);
        }
    }
}
