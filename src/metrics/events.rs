//! Publishes the metrics of events and ticks.

use metrics::counter;

use super::labels::NameLabels;
#[cfg(feature = "cycle")]
use super::labels::OrderLabels;
use crate::event::{Event, EventKind, GiveUpReason};

fn get_reason_label(reason: GiveUpReason) -> &'static str {
    match reason {
        GiveUpReason::Attempts => "attempts",
        GiveUpReason::Deadline => "deadline",
        GiveUpReason::Throttle => "throttle",
        GiveUpReason::Breaker => "breaker",
        GiveUpReason::NotRepeatable => "not_repeatable",
    }
}

pub(super) fn publish_event(names: &NameLabels, event: &Event<'_>) {
    let name = names.get_label(event.name);
    if let EventKind::Restarting { .. } = event.kind {
        counter!("ballast_restarts_total", "name" => name.clone()).increment(1);
    }
    let counter = match event.kind {
        EventKind::Retrying { .. } => {
            counter!("ballast_retries_total", "name" => name, "kind" => "retry")
        }
        EventKind::Hedging { .. } => {
            counter!("ballast_retries_total", "name" => name, "kind" => "hedge")
        }
        EventKind::GaveUp { reason, .. } => {
            counter!("ballast_retries_stopped_total", "name" => name, "reason" => get_reason_label(reason))
        }
        EventKind::Failed => counter!("ballast_failures_total", "name" => name),
        EventKind::ServedStale { .. } => {
            counter!("ballast_stale_answers_total", "name" => name, "source" => "store")
        }
        EventKind::ServedLastResort => {
            counter!("ballast_stale_answers_total", "name" => name, "source" => "last_resort")
        }
        transition => {
            counter!("ballast_transitions_total", "name" => name, "event" => transition.name())
        }
    };
    counter.increment(1);
}

#[cfg(feature = "cycle")]
pub(super) fn publish_tick(
    names: &NameLabels,
    orders: &OrderLabels,
    scheduler: &str,
    summary: &crate::cycle::CycleFaultSummary,
) {
    use metrics::histogram;

    let name = names.get_label(scheduler);
    histogram!("ballast_tick_seconds", "name" => name.clone()).record(summary.wall_ms / 1e3);
    for order_time in &summary.order_times {
        let order = orders.get_label(&order_time.order.to_string());
        histogram!("ballast_order_seconds", "name" => name.clone(), "order" => order)
            .record(order_time.time);
    }
    counter!("ballast_stale_answers_total", "name" => name.clone(), "source" => "blackboard")
        .increment(summary.degraded_keys.len() as u64);
    counter!("ballast_missed_ticks_total", "name" => name).increment(summary.missed_ticks);
}
