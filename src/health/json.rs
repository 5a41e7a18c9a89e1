//! Encodes a snapshot and its updates as JSON.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use super::selection::Selection;
use crate::breaker::CircuitState;
use crate::event::{Coverage, EventKind};
use crate::policy::PolicyState;
use crate::registry::traffic::{Rates, Series};
use crate::registry::{Entry, Notice, Snapshot};

fn to_millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}

/// Adds the field `routes` if a breaker covers only some routes.
fn add_routes(mut fields: Value, coverage: Option<Coverage>) -> Value {
    if let Some(routes) = coverage.as_ref().and_then(Coverage::routes) {
        fields["routes"] = json!(routes);
    }
    fields
}

fn is_degraded(series: &Series) -> bool {
    series.get_current_rate(|rates| rates.failures + rates.rejections + rates.stale_responses) > 0.0
}

/// A rate that no layer of the name counts is `null`.
fn encode_series(series: &Series) -> Value {
    let round = |rate: f32| (f64::from(rate) * 100.0).round() / 100.0;
    let mut fields = json!({ "per_second": {}, "history": {} });
    let mut add_rate = |name: &str, is_counted: bool, select_rate: fn(&Rates) -> f32| {
        let history = series.samples.iter().map(select_rate).map(round);
        fields["history"][name] = json!(is_counted.then(|| history.collect::<Vec<_>>()));
        fields["per_second"][name] =
            json!(is_counted.then(|| round(series.get_current_rate(select_rate))));
    };
    add_rate("calls", series.has_calls, |rates| rates.calls);
    add_rate("failures", series.has_failures, |rates| rates.failures);
    add_rate("rejections", true, |rates| rates.rejections);
    add_rate("retries", true, |rates| rates.retries);
    add_rate("stale_responses", true, |rates| rates.stale_responses);
    fields
}

pub(super) fn encode_status(
    snapshot: &Snapshot,
    traffic: &[Entry<Series>],
    unready_reasons: &[String],
    selection: &Selection,
) -> Value {
    let breakers = selection.encode_list(
        &snapshot.breakers,
        |breaker| breaker.state != CircuitState::Closed,
        |breaker| {
            let fields = json!({
                "state": breaker.state.name(),
                "failure_count": breaker.failure_count,
                "downtime_ms": breaker.downtime.map(to_millis),
                "retry_after_ms": breaker.retry_after.map(to_millis),
            });
            add_routes(fields, breaker.coverage)
        },
    );
    let rejecting_states = [PolicyState::Suppressed, PolicyState::Backoff, PolicyState::Stopped];
    let policies = selection.encode_list(
        &snapshot.policies,
        |policy| rejecting_states.contains(&policy.state),
        |policy| {
            json!({
                "state": policy.state.name(),
                "failure_count": policy.failure_count,
                "total_failures": policy.total_failures,
                "restart_count": policy.restart_count,
                "retry_after_ms": policy.retry_after.map(to_millis),
            })
        },
    );
    let throttles = selection.encode_list(
        &snapshot.throttles,
        |throttle| throttle.tokens < 1.0,
        |throttle| json!({ "tokens": throttle.tokens, "capacity": throttle.capacity }),
    );
    let stores = selection.encode_list(
        &snapshot.stores,
        |_| false,
        |store| json!({ "entries": store.entries, "capacity": store.capacity, "ttl_ms": to_millis(store.ttl) }),
    );
    let components = selection.encode_list(
        &snapshot.components,
        |component| !component.is_healthy,
        |component| {
            json!({
                "kind": component.kind,
                "state": component.state,
                "healthy": component.is_healthy,
                "values": component.values,
            })
        },
    );
    #[cfg(feature = "cycle")]
    let schedulers = snapshot.schedulers.iter().map(|scheduler| {
        json!({
            "name": scheduler.name,
            "emergency": scheduler.status.emergency,
            "stopped": scheduler.status.stopped,
            "stuck": scheduler.status.stuck,
            "last_tick": scheduler.status.summary.as_deref().map(|summary| encode_tick(&scheduler.name, summary)),
        })
    });
    #[cfg(not(feature = "cycle"))]
    let schedulers = std::iter::empty::<Value>();
    let (recent, matching_event_count) = selection.select_events(&snapshot.recent);
    json!({
        "ready": unready_reasons.is_empty(),
        "reasons": unready_reasons,
        "traffic": selection.encode_list(traffic, is_degraded, encode_series),
        "breakers": breakers,
        "policies": policies,
        "throttles": throttles,
        "stores": stores,
        "components": components,
        "schedulers": schedulers.collect::<Vec<_>>(),
        "recent": recent.into_iter().map(encode_notice).collect::<Vec<_>>(),
        "recent_matching": matching_event_count,
        "recent_dropped": snapshot.dropped_event_count,
    })
}

pub(super) fn encode_notice(notice: &Notice) -> Value {
    let Notice { time, name, key, kind, error, .. } = notice;
    let time_ms = time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64);
    let mut fields = match *kind {
        EventKind::Opened { failures, cooldown } => {
            let fields = json!({ "failures": failures, "cooldown_ms": cooldown.map(to_millis) });
            add_routes(fields, notice.coverage)
        }
        EventKind::Probing { downtime, attempt } => {
            json!({ "downtime_ms": to_millis(downtime), "attempt": attempt })
        }
        EventKind::Reopened { cooldown } => json!({ "cooldown_ms": cooldown.map(to_millis) }),
        EventKind::Closed { downtime, probe_successes } => {
            json!({ "downtime_ms": to_millis(downtime), "probe_successes": probe_successes })
        }
        EventKind::Suppressed { hold } => json!({ "hold_ms": to_millis(hold) }),
        EventKind::Restarting { restart, hold } => {
            json!({ "restart": restart, "hold_ms": to_millis(hold) })
        }
        _ => json!({}),
    };
    fields["time_ms"] = json!(time_ms);
    fields["event"] = json!(kind.name());
    fields["name"] = json!(name);
    fields["key"] = json!(key);
    fields["error"] = json!(error);
    fields
}

#[cfg(feature = "cycle")]
pub(super) fn encode_tick(scheduler: &str, summary: &crate::cycle::CycleFaultSummary) -> Value {
    let encode_order = |order_time: &crate::cycle::OrderTime| {
        let tier = order_time.tier.map(|tier| format!("{tier:?}").to_lowercase());
        json!({ "order": order_time.order, "tier": tier, "ms": to_millis(order_time.time) })
    };
    let skipped = summary.skipped.iter().map(|(node, reason)| (node.clone(), reason.to_string()));
    json!({
        "scheduler": scheduler,
        "tick_id": summary.tick_id,
        "wall_ms": summary.wall_ms,
        "emergency_mode": summary.emergency_mode,
        "open_circuits": summary.open_circuits,
        "half_open_circuits": summary.half_open_circuits,
        "retry_counts": summary.retry_counts,
        "degraded_keys": summary.degraded_keys,
        "failed": summary.failed,
        "skipped": skipped.collect::<Value>(),
        "vetoes": summary.vetoes,
        "unsafe_nodes": summary.unsafe_nodes,
        "dropped_commands": summary.dropped_commands,
        "missed_ticks": summary.missed_ticks,
        "orders": summary.order_times.iter().map(encode_order).collect::<Vec<_>>(),
    })
}
