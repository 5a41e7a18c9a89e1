//! Delivers the summary of each tick to the scheduler's registries.

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;

use crate::cycle::summary::CycleFaultSummary;
use crate::event::is_alive;
use crate::sync::unwind;

/// The side of a registry that a scheduler calls after each tick.
pub(crate) trait TickSink: Send + Sync {
    fn on_tick(&self, scheduler: &str, summary: &Arc<CycleFaultSummary>);
}

/// Lists sinks without keeping them alive. Sending takes no lock.
#[derive(Debug, Default)]
pub(super) struct TickSinks(ArcSwap<Vec<Weak<dyn TickSink>>>);

impl TickSinks {
    pub(super) fn insert(&self, sink: &Weak<dyn TickSink>) {
        self.0.rcu(|sinks| {
            let live_sinks = sinks.iter().filter(|known| is_alive(known));
            live_sinks.chain([sink]).cloned().collect::<Vec<_>>()
        });
    }

    /// A panic in a sink is caught and discarded, because the panic hook has reported it.
    pub(super) fn send_summary(&self, scheduler: &str, summary: &Arc<CycleFaultSummary>) {
        for sink in self.0.load().iter().filter_map(Weak::upgrade) {
            let _ = unwind::catch(move || sink.on_tick(scheduler, summary));
        }
    }
}
