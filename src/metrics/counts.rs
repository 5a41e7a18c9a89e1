//! Publishes the counters that no event feeds.

use metrics::counter;

use super::labels::NameLabels;
use crate::component::CounterSeries;
use crate::event::{Count, EventBus};
use crate::sync::unwind;

/// Each count with its metric, and the name and value of its label.
const COUNTS: [(Count, &str, &str, &str); 9] = [
    (Count::Success, "ballast_calls_total", "outcome", "success"),
    (Count::Failure, "ballast_calls_total", "outcome", "failure"),
    (Count::NoVerdict, "ballast_calls_total", "outcome", "no_verdict"),
    (Count::RejectedByBreaker, "ballast_rejections_total", "by", "breaker"),
    (Count::RejectedByPolicy, "ballast_rejections_total", "by", "policy"),
    (Count::RejectedByRate, "ballast_rejections_total", "by", "rate_limit"),
    (Count::RejectedByConcurrency, "ballast_rejections_total", "by", "adaptive_limit"),
    (Count::FirstAttempt, "ballast_attempts_total", "kind", "first"),
    (Count::LaterAttempt, "ballast_attempts_total", "kind", "later"),
];

/// The first call for a bus also enables its counting.
pub(super) fn publish_counts(names: &NameLabels, bus: &EventBus) {
    for (name, counts) in bus.start_counts() {
        for (count, metric, label, value) in COUNTS {
            if let increase @ 1.. = counts.take(count) {
                counter!(metric, "name" => names.get_label(name.name()), label => value)
                    .increment(increase);
            }
        }
        if let increase @ 1.. = counts.take(Count::LastGoodBypass) {
            counter!("ballast_last_good_bypasses_total", "name" => names.get_label(name.name()))
                .increment(increase);
        }
    }
}

pub(super) fn publish_initial_counters(names: &NameLabels, bus: &EventBus) {
    for (name, component) in bus.list_components() {
        for &CounterSeries { metric, label, value } in
            unwind::catch(|| component.list_initial_counters()).unwrap_or_default()
        {
            counter!(metric, "name" => names.get_label(name.name()), label => value).increment(0);
        }
    }
}
