//! A pool as a registry sees it.

use super::handle::EndpointSnapshot;
use super::health::EndpointState;
use super::state::PoolState;
use crate::component::{Component, CounterSeries, Gauge, Status};
use crate::error::BoxError;

const INITIAL_COUNTERS: [CounterSeries; 1] = [CounterSeries::transitions("endpoint_failing")];

impl<E: Send + Sync + 'static> Component for PoolState<E> {
    fn kind(&self) -> &'static str {
        "pool"
    }

    /// A pool with endpoints has an entry for each of them instead.
    fn snapshot(&self) -> Option<Status> {
        (self.members.load().count_active() == 0).then(|| Status::unhealthy("empty"))
    }

    fn snapshot_keys(&self) -> Vec<(String, Status)> {
        let to_entry = |endpoint: EndpointSnapshot| {
            let status = match endpoint.state {
                EndpointState::Healthy if endpoint.is_backup => Status::healthy("backup"),
                EndpointState::Healthy => Status::healthy(endpoint.state.name()),
                state => Status::unhealthy(state.name()),
            };
            let status = status
                .with_value("in_flight", endpoint.in_flight.into())
                .with_value("slowdown", (endpoint.slowdown * 10.0).round() / 10.0);
            (endpoint.name, status)
        };
        self.list_snapshots().into_iter().map(to_entry).collect()
    }

    fn collect_gauges(&self) -> Vec<Gauge> {
        let endpoints = self.list_snapshots();
        let to_gauge = |state: EndpointState| {
            let count = endpoints.iter().filter(|endpoint| endpoint.state == state).count();
            Gauge::new("ballast_endpoints", count as f64).with_state(state.name())
        };
        [EndpointState::Healthy, EndpointState::Failing, EndpointState::Drained]
            .map(to_gauge)
            .into()
    }

    fn list_initial_counters(&self) -> &'static [CounterSeries] {
        &INITIAL_COUNTERS
    }

    fn list_commands(&self) -> &'static [&'static str] {
        &["drain", "undrain"]
    }

    fn execute(&self, command: &str, key: Option<&str>) -> Result<(), BoxError> {
        let name = key.ok_or("has several endpoints, so give one as the `key`")?;
        match self.set_drained(name, command == "drain") {
            true => Ok(()),
            false => Err(format!("has no endpoint `{name}`").into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EndpointPool;

    #[test]
    fn the_status_shows_backups_and_a_pool_without_active_endpoints() {
        let pool = EndpointPool::new("prices", [("a", ())]).with_backups([("b", ())]);
        let states = pool.0.snapshot_keys().into_iter().map(|(_, status)| status.state);
        assert_eq!(Vec::from_iter(states), ["healthy", "backup"]);
        for (name, expected) in [("a", None), ("b", Some("empty"))] {
            pool.drain(name);
            assert_eq!(pool.0.snapshot().map(|status| status.state), expected);
        }
    }
}
