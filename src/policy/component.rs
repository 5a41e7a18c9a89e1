//! The failure policy as a registry sees it.

use super::handler::PolicyCore;
use super::machine::PolicyState;
use crate::component::{Component, CounterSeries, Gauge};

const INITIAL_COUNTERS: [CounterSeries; 4] = [
    CounterSeries::transitions("suppressed"),
    CounterSeries::transitions("restarting"),
    CounterSeries::transitions("stopped"),
    CounterSeries::rejections("policy"),
];

impl Component for PolicyCore {
    fn kind(&self) -> &'static str {
        "policy"
    }

    fn collect_gauges(&self) -> Vec<Gauge> {
        let current = match self.take_snapshot().state {
            PolicyState::Stopped => "stopped",
            PolicyState::Suppressed | PolicyState::Backoff => "holding",
            _ => "running",
        };
        let to_gauge =
            |state| Gauge::new("ballast_policies", f64::from(state == current)).with_state(state);
        ["running", "holding", "stopped"].map(to_gauge).into()
    }

    fn list_initial_counters(&self) -> &'static [CounterSeries] {
        &INITIAL_COUNTERS
    }
}
