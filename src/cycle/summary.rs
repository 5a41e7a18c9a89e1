//! What happened in one tick.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use super::single_line::SingleLine;
use crate::tier::Tier;

/// The failures and timings of one tick. Nodes are identified by name.
///
/// It displays as one line: `tick 7: cam failed (no lens); stale: image`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CycleFaultSummary {
    /// The number of the tick, counting from 1.
    pub tick_id: u64,
    /// The nodes whose breakers are open at the end of the tick.
    pub open_circuits: Vec<String>,
    /// The nodes whose breakers are half-open at the end of the tick.
    pub half_open_circuits: Vec<String>,
    /// The retry count of each node that was retried.
    pub retry_counts: BTreeMap<String, u32>,
    /// The keys whose values are not fresh at the end of the tick, sorted.
    pub degraded_keys: Vec<String>,
    /// Whether emergency mode skipped the non-safety nodes.
    pub emergency_mode: bool,
    /// The duration of the tick, in milliseconds.
    pub wall_ms: f64,
    /// The nodes that failed, with their errors.
    pub failed: BTreeMap<String, String>,
    /// The nodes that were due and did not run.
    pub skipped: BTreeMap<String, SkipReason>,
    /// The safety nodes and gates that vetoed, with their reasons.
    pub vetoes: BTreeMap<String, String>,
    /// The nodes that should be in their safe state but have failed to enter it, with their errors.
    pub unsafe_nodes: BTreeMap<String, String>,
    /// The number of dropped commands for each command key. Each reader's copy counts separately.
    pub dropped_commands: BTreeMap<String, usize>,
    /// The number of ticks that [`run`](super::Scheduler::run) skipped before this tick, because
    /// the scheduler was behind schedule.
    pub missed_ticks: u64,
    /// The duration of each order that ran, in execution order.
    pub order_times: Vec<OrderTime>,
    names: Arc<[Arc<str>]>,
    /// By the node's index in `names`.
    times: Vec<(usize, Duration)>,
}

impl CycleFaultSummary {
    /// Returns whether every node that was due ran and succeeded, with no veto, stale value, dropped
    /// command or unsafe node, and with every breaker closed.
    pub fn is_healthy(&self) -> bool {
        let lists = [&self.open_circuits, &self.half_open_circuits, &self.degraded_keys];
        let maps = [&self.failed, &self.vetoes, &self.unsafe_nodes];
        !self.emergency_mode
            && self.skipped.is_empty()
            && self.dropped_commands.is_empty()
            && lists.iter().all(|list| list.is_empty())
            && maps.iter().all(|map| map.is_empty())
    }

    pub(super) fn start(&mut self, tick_id: u64, missed_ticks: u64, names: Arc<[Arc<str>]>) {
        self.tick_id = tick_id;
        self.missed_ticks = missed_ticks;
        self.times.reserve(names.len());
        self.names = names;
    }

    #[inline]
    pub(super) fn add_node_time(&mut self, node_index: usize, time: Duration) {
        self.times.push((node_index, time));
    }

    /// Returns the number of retries of `node`.
    pub fn retries(&self, node: &str) -> u32 {
        self.retry_counts.get(node).copied().unwrap_or(0)
    }

    /// Returns how long each run that ended in this tick took, including its retries.
    pub fn node_times(&self) -> impl Iterator<Item = (&str, Duration)> {
        self.times.iter().map(|&(node, time)| (&*self.names[node], time))
    }
}

impl fmt::Display for CycleFaultSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        parts.extend(self.is_healthy().then(|| "healthy".to_owned()));
        parts.extend(self.emergency_mode.then(|| "EMERGENCY".to_owned()));
        parts.extend(format_list("UNSAFE", self.unsafe_nodes.keys()));
        parts.extend(self.failed.iter().map(|(node, error)| format!("{node} failed ({error})")));
        parts.extend(self.vetoes.iter().map(|(node, reason)| format!("{node} vetoed ({reason})")));
        parts.extend(format_list("retried", self.retry_counts.keys()));
        parts.extend(format_list("open", &self.open_circuits));
        parts.extend(format_list("half open", &self.half_open_circuits));
        let mut skipped = BTreeMap::<_, Vec<_>>::new();
        for (node, reason) in &self.skipped {
            skipped.entry(format!("skipped ({reason})")).or_default().push(node);
        }
        parts.extend(skipped.into_iter().filter_map(|(label, nodes)| format_list(&label, nodes)));
        parts.extend(format_list("commands dropped", self.dropped_commands.keys()));
        parts.extend(format_list("stale", &self.degraded_keys));
        parts.extend(
            (self.missed_ticks > 0).then(|| format!("ticks missed: {}", self.missed_ticks)),
        );
        write!(SingleLine(f), "tick {}: {}", self.tick_id, parts.join("; "))
    }
}

/// Returns the first three names and the number of the rest, or `None` if there are none.
fn format_list<'a>(label: &str, names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let mut names = names.into_iter().map(String::as_str).peekable();
    names.peek()?;
    let shown = names.by_ref().take(3).collect::<Vec<_>>().join(", ");
    Some(match names.count() {
        0 => format!("{label}: {shown}"),
        more => format!("{label}: {shown} and {more} more"),
    })
}

/// How long the nodes of one order took together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OrderTime {
    /// The order number.
    pub order: u32,
    /// The tier of the first node in this order that has a tier.
    pub tier: Option<Tier>,
    /// The elapsed time.
    pub time: Duration,
}

/// Why a node did not run. It displays in snake case, such as `circuit_open`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SkipReason {
    /// The node's breaker is open.
    CircuitOpen,
    /// The node is suspended by its skip policy.
    Suppressed,
    /// The node is suspended by its restart policy, or is being initialized.
    Restarting,
    /// The required input with this name is missing.
    MissingInput(String),
    /// A safety node failed, vetoed or did not run.
    Safety,
    /// The scheduler is in emergency mode.
    Emergency,
    /// An earlier gate failed, vetoed or did not run.
    Gate,
    /// The node's `enter_safe_state` has not returned yet.
    EnteringSafeState,
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CircuitOpen => "circuit_open",
            Self::Suppressed => "suppressed",
            Self::Restarting => "restarting",
            Self::MissingInput(key) => return write!(f, "missing_input `{key}`"),
            Self::Safety => "safety",
            Self::Emergency => "emergency",
            Self::Gate => "gate",
            Self::EnteringSafeState => "entering_safe_state",
        })
    }
}
