//! Publishes the gauges of all components. A snapshot would cost more, because it sorts every key
//! and looks up its last error.

use std::collections::{HashMap, HashSet};

use metrics::{SharedString, gauge};

use super::labels::NameLabels;
use crate::component::Gauge;
use crate::registry::RegistryInner;
use crate::sync::unwind;

/// A gauge's metric, its `name` label and its `state` label.
type Series = (&'static str, SharedString, Option<&'static str>);

/// The gauges that were published last, with their combined values.
#[derive(Default)]
pub(super) struct PublishedGauges(HashMap<Series, Gauge>);

impl PublishedGauges {
    pub(super) fn publish(&mut self, names: &NameLabels, registry: &RegistryInner) {
        let previous = std::mem::replace(&mut self.0, collect_gauges(names, registry));
        // The facade cannot remove a series. For a minimum such as tokens, zero would raise an alert.
        for (series, gauge) in previous.iter().filter(|(series, _)| !self.0.contains_key(series)) {
            set_gauge(series, if gauge.is_minimum { f64::NAN } else { 0.0 });
        }
        self.0.iter().for_each(|(series, gauge)| set_gauge(series, gauge.value));
    }
}

fn collect_gauges(names: &NameLabels, registry: &RegistryInner) -> HashMap<Series, Gauge> {
    let mut gauges = HashMap::<Series, Gauge>::new();
    let mut seen_addresses = HashSet::new();
    for (label, component) in registry.list_components() {
        // A panic would end the task that publishes the metrics of all components.
        for gauge in unwind::catch(|| component.collect_gauges()).unwrap_or_default() {
            if gauge.shared_address.is_some_and(|address| !seen_addresses.insert(address)) {
                continue;
            }
            let series = (gauge.metric, names.get_label(label.name()), gauge.state);
            let combine = |known: &mut Gauge| {
                known.value = if gauge.is_minimum {
                    known.value.min(gauge.value)
                } else {
                    known.value + gauge.value
                };
            };
            gauges.entry(series).and_modify(combine).or_insert(gauge);
        }
    }
    gauges
}

fn set_gauge((metric, name, state): &Series, value: f64) {
    match *state {
        Some(state) => gauge!(*metric, "name" => name.clone(), "state" => state).set(value),
        None => gauge!(*metric, "name" => name.clone()).set(value),
    }
}
