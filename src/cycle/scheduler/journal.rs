//! Writes what happens in a tick to its summary, the topics, the black box and the log.

use std::collections::HashMap;
use std::sync::Arc;

use super::plan::Plan;
use crate::breaker::CircuitState;
use crate::cycle::blackboard::{Blackboard, DroppedCommands};
use crate::cycle::blackbox::{BlackBoxEvent, Recorder, Severity};
use crate::cycle::node::{NodeEntry, NodeEvent, ReportQueue};
use crate::cycle::summary::CycleFaultSummary;
use crate::cycle::topics::{self, CircuitClosed, CircuitOpened, CircuitProbing, CircuitStatus};
use crate::error::class::Class;
use crate::error::redact::Redacted;
use crate::error::text::truncate_text;
use crate::event::{EventKind, LogPermit, LogRateLimiter};
use crate::time::Timestamp;

/// The number of distinct recent errors and vetoes whose repeats are counted, for each node.
const REPEATABLE_EVENTS_PER_NODE: usize = 4;

pub(super) struct Journal {
    reports: Arc<ReportQueue>,
    board: Blackboard,
    recorder: Recorder,
    /// The summary of the current tick. Between ticks, it collects events for the next one.
    summary: CycleFaultSummary,
    is_tick_open: bool,
    /// Limits the log lines for vetoes and dropped commands, by node name.
    log_limiters: HashMap<Arc<str>, LogRateLimiter>,
}

impl Journal {
    pub(super) fn new(reports: Arc<ReportQueue>) -> Self {
        Self {
            reports,
            board: Blackboard::default(),
            recorder: Recorder::default(),
            summary: CycleFaultSummary::default(),
            is_tick_open: false,
            log_limiters: HashMap::new(),
        }
    }

    pub(super) fn board(&self) -> &Blackboard {
        &self.board
    }

    pub(super) fn board_mut(&mut self) -> &mut Blackboard {
        &mut self.board
    }

    pub(super) fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    pub(super) fn recorder_mut(&mut self) -> &mut Recorder {
        &mut self.recorder
    }

    pub(super) fn summary_mut(&mut self) -> &mut CycleFaultSummary {
        &mut self.summary
    }

    pub(super) fn tick_id(&self) -> u64 {
        self.summary.tick_id
    }

    /// Returns the event of the first node that was stopped by its failure policy.
    pub(super) fn first_stop(&self) -> Option<&NodeEvent> {
        self.reports.first_stop()
    }

    pub(super) fn start_tick(&mut self, plan: &Plan, missed_ticks: u64) {
        let tick_id = self.tick_id() + 1;
        // The previous tick is still open if its future was dropped.
        if std::mem::replace(&mut self.is_tick_open, true) {
            self.summary = CycleFaultSummary::default();
        }
        self.summary.start(tick_id, missed_ticks, plan.names().clone());
    }

    /// Completes the summary, and publishes it on the blackboard.
    pub(super) fn finish_tick(
        &mut self,
        nodes: &[NodeEntry],
        started_at: Timestamp,
    ) -> Arc<CycleFaultSummary> {
        self.process_events(nodes);
        let now = Timestamp::now();
        self.record_dropped_commands(nodes, now);
        self.recorder.prune(self.tick_id(), nodes.len() * REPEATABLE_EVENTS_PER_NODE, now);

        let mut summary = std::mem::take(&mut self.summary);
        self.summary.tick_id = summary.tick_id;
        self.is_tick_open = false;
        for node in nodes {
            match node.breaker().map(|breaker| breaker.state()) {
                Some(CircuitState::Open) => summary.open_circuits.push(node.name().to_string()),
                Some(CircuitState::HalfOpen) => {
                    summary.half_open_circuits.push(node.name().to_string());
                }
                Some(CircuitState::Closed) | None => {}
            }
            if let Some(error) = node.safe_state_error() {
                summary.unsafe_nodes.insert(node.name().to_string(), error.to_owned());
            }
        }
        summary.degraded_keys = self.board.list_stale_keys(now);
        summary.wall_ms = (now - started_at).as_secs_f64() * 1e3;
        let summary = Arc::new(summary);
        self.board.publish(&topics::SUMMARY, summary.clone());
        summary
    }

    pub(super) fn record(&mut self, event: BlackBoxEvent) {
        self.recorder.record(self.tick_id(), event);
    }

    pub(super) fn record_veto(&mut self, node: &NodeEntry, reason: &str) {
        let name = node.name().to_string();
        self.summary.vetoes.insert(name.clone(), reason.to_owned());
        let reason = truncate_text(&Redacted(reason).to_string());
        let previous_summary = self.board.get(&topics::SUMMARY);
        let is_new = previous_summary.is_none_or(|summary| !summary.vetoes.contains_key(&name));
        if is_new && let Some(LogPermit { omitted }) = self.acquire_log_permit(node) {
            tracing::warn!(target: "tower_ballast", name, reason, omitted, "node vetoed");
        }
        self.record(BlackBoxEvent::Veto { name, reason });
    }

    pub(super) fn record_dropped_commands(&mut self, nodes: &[NodeEntry], now: Timestamp) {
        for DroppedCommands { node_index, key, count, reason } in
            self.board.commands().take_dropped(now)
        {
            *self.summary.dropped_commands.entry(key.to_string()).or_default() += count;
            let name = nodes[node_index].name().to_string();
            let error = format!("dropped {count} of the commands `{}`: {reason}", &*key);
            if let Some(LogPermit { omitted }) = self.acquire_log_permit(&nodes[node_index]) {
                tracing::warn!(target: "tower_ballast", name, error, omitted, "commands dropped");
            }
            self.record(BlackBoxEvent::NodeError { name, error, severity: Severity::Warning });
        }
    }

    fn acquire_log_permit(&mut self, node: &NodeEntry) -> Option<LogPermit> {
        let limiter = self.log_limiters.entry(node.name().clone()).or_default();
        limiter.try_acquire(Timestamp::now())
    }

    /// Processes the events that the nodes' layers have reported since the last call.
    pub(super) fn process_events(&mut self, nodes: &[NodeEntry]) {
        for NodeEvent { node_index, kind, class, error } in self.reports.take_events() {
            let node = &nodes[node_index];
            match kind {
                EventKind::Failed => self.record_failure(node, class, error.unwrap_or_default()),
                EventKind::Retrying { .. } | EventKind::Hedging { .. } => {
                    *self.summary.retry_counts.entry(node.name().to_string()).or_default() += 1;
                }
                kind => self.record_transition(node, kind, error),
            }
        }
    }

    fn record_failure(&mut self, node: &NodeEntry, class: Option<Class>, error: String) {
        let is_critical = node.is_safety()
            || node.handler().has_stopped()
            || node.safe_state_error() == Some(&error);
        let severity = match class {
            _ if is_critical => Severity::Critical,
            Some(Class::Permanent) => Severity::Error,
            _ => Severity::Warning,
        };
        let name = node.name().to_string();
        self.summary.failed.entry(name.clone()).or_insert_with(|| error.clone());
        self.record(BlackBoxEvent::NodeError { name, error, severity });
    }

    fn record_transition(&mut self, node: &NodeEntry, kind: EventKind, last_error: Option<String>) {
        let (name, tick_id) = (&**node.name(), self.tick_id());
        let module = name.to_owned();
        match kind {
            EventKind::Opened { .. } | EventKind::Reopened { .. } => {
                let opened = CircuitOpened { module, last_error, tier: node.tier(), tick_id };
                self.board.publish(&topics::opened(name), opened);
            }
            EventKind::Probing { downtime, attempt } => {
                let probing =
                    CircuitProbing { module, downtime_s: downtime.as_secs_f64(), attempt };
                self.board.publish(&topics::probing(name), probing);
            }
            EventKind::Closed { downtime, probe_successes } => {
                let closed =
                    CircuitClosed { module, downtime_s: downtime.as_secs_f64(), probe_successes };
                self.board.publish(&topics::closed(name), closed);
            }
            _ => {}
        }
        if let Some(snapshot) = node.breaker().map(|breaker| breaker.snapshot()) {
            let now = Timestamp::now().to_instant();
            let status = CircuitStatus {
                state: snapshot.state,
                failure_count: snapshot.failure_count,
                opened_at: snapshot.downtime.and_then(|downtime| now.checked_sub(downtime)),
            };
            self.board.publish(&topics::state(name), status);
        }
        let change = kind.name().to_owned();
        self.record(BlackBoxEvent::Transition { name: name.to_owned(), change });
    }
}
