//! A scheduler as a registry sees it.

use std::sync::Arc;

use super::control::SchedulerState;
use crate::component::{Component, CounterSeries, Gauge};
use crate::cycle::summary::CycleFaultSummary;
use crate::error::BoxError;

const INITIAL_COUNTERS: [CounterSeries; 1] = [CounterSeries::transitions("emergency_began")];

/// The state of a scheduler at one point in time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SchedulerSnapshot {
    /// Whether the scheduler is in emergency mode.
    pub emergency: bool,
    /// Whether the scheduler has stopped, on request or after a fatal failure.
    pub stopped: bool,
    /// Whether a tick is overdue by more than the `stuck_timeout`.
    pub stuck: bool,
    /// The summary of the last tick.
    pub summary: Option<Arc<CycleFaultSummary>>,
}

impl SchedulerState {
    pub(crate) fn take_snapshot(&self) -> SchedulerSnapshot {
        SchedulerSnapshot {
            emergency: self.is_emergency(),
            stopped: self.is_stopped(),
            stuck: self.is_stuck(),
            summary: self.summary(),
        }
    }
}

impl Component for SchedulerState {
    fn kind(&self) -> &'static str {
        "scheduler"
    }

    fn collect_gauges(&self) -> Vec<Gauge> {
        vec![Gauge::new("ballast_emergency", self.is_emergency().into())]
    }

    fn list_initial_counters(&self) -> &'static [CounterSeries] {
        &INITIAL_COUNTERS
    }

    fn list_commands(&self) -> &'static [&'static str] {
        &["emergency-stop", "reset-emergency"]
    }

    fn execute(&self, command: &str, key: Option<&str>) -> Result<(), BoxError> {
        match command {
            _ if key.is_some() => return Err("is a scheduler, which has no keys".into()),
            "emergency-stop" => self.emergency_stop(),
            _ => self.reset_emergency(),
        }
        Ok(())
    }
}
