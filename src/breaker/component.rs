//! Breakers as a registry sees them.

use super::CircuitState;
use super::dyn_group::DynBreakerGroup;
use super::group::Group;
use crate::component::{Component, CounterSeries, Gauge};
use crate::error::BoxError;
use crate::sync::bounded_map::Key;

const INITIAL_COUNTERS: [CounterSeries; 2] =
    [CounterSeries::transitions("opened"), CounterSeries::rejections("breaker")];

impl<K: Key> Component for Group<K> {
    fn kind(&self) -> &'static str {
        "breaker"
    }

    fn collect_gauges(&self) -> Vec<Gauge> {
        let snapshots = self.list_snapshots();
        let to_gauge = |state: CircuitState| {
            let count = snapshots.iter().filter(|(_, snapshot)| snapshot.state == state).count();
            Gauge::new("ballast_breakers", count as f64).with_state(state.name())
        };
        [CircuitState::Closed, CircuitState::Open, CircuitState::HalfOpen].map(to_gauge).into()
    }

    fn list_initial_counters(&self) -> &'static [CounterSeries] {
        &INITIAL_COUNTERS
    }

    fn list_commands(&self) -> &'static [&'static str] {
        &["open", "reset"]
    }

    fn execute(&self, command: &str, key: Option<&str>) -> Result<(), BoxError> {
        let key = self.resolve_key(key).ok_or_else(|| match key {
            Some(key) => format!("has no key `{key}`"),
            None => "has a breaker for each key, so give a `key`".to_owned(),
        })?;
        match command {
            "open" => self.force_open(&key),
            _ => self.reset(&key),
        }
        Ok(())
    }
}
