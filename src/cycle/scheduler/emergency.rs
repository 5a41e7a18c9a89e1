//! Enters and leaves emergency mode.

use std::time::Duration;

use super::control::Control;
use super::journal::Journal;
use super::plan::Plan;
use crate::cycle::blackboard::DropReason;
use crate::cycle::blackbox::BlackBoxEvent;
use crate::cycle::node::{NodeEntry, SafeStateScope};
use crate::cycle::topics::{EMERGENCY, EMERGENCY_STOP, Emergency, EmergencyStop};

/// Borrows what is needed to follow the safety breakers and an operator's commands.
pub(super) struct EmergencyMonitor<'a> {
    control: &'a Control,
    plan: &'a Plan,
    is_manual_reset: bool,
    stop_timeout: Duration,
}

impl<'a> EmergencyMonitor<'a> {
    pub(super) fn new(
        control: &'a Control,
        plan: &'a Plan,
        is_manual_reset: bool,
        stop_timeout: Duration,
    ) -> Self {
        Self { control, plan, is_manual_reset, stop_timeout }
    }

    /// Carries out a pending [`Control::reset_emergency`].
    pub(super) fn apply_reset(&self, nodes: &mut [NodeEntry], journal: &mut Journal) {
        if self.control.take_reset_request() {
            // The emergency may have started after the last tick.
            if journal.board().get(&EMERGENCY).is_none() {
                journal.record(BlackBoxEvent::EmergencyBegan { open_safety_circuits: Vec::new() });
                self.halt_normal_nodes(nodes, journal);
            }
            let breakers =
                self.plan.safety_nodes().iter().filter_map(|&index| nodes[index].breaker());
            breakers.for_each(|breaker| breaker.reset());
            self.try_end(journal);
        }
    }

    /// Starts or ends an emergency according to the safety breakers, and returns whether one is
    /// active.
    pub(super) fn update(&self, nodes: &[NodeEntry], journal: &mut Journal) -> bool {
        journal.process_events(nodes);
        let safety_nodes = self.plan.safety_nodes().iter().map(|&index| &nodes[index]);
        let open_safety_circuits: Vec<_> = safety_nodes
            .filter(|node| node.breaker().is_some_and(|breaker| breaker.rejects()))
            .map(|node| node.name().to_string())
            .collect();
        if !open_safety_circuits.is_empty() {
            self.control.begin_emergency();
        } else if !self.control.is_emergency() || (!self.is_manual_reset && self.try_end(journal)) {
            return false;
        }

        let published = journal.board().get(&EMERGENCY);
        let is_changed = published.map(|topic| topic.open_safety_circuits != open_safety_circuits);
        if is_changed.is_none() {
            let open_safety_circuits = open_safety_circuits.clone();
            journal.record(BlackBoxEvent::EmergencyBegan { open_safety_circuits });
            self.publish_stop(journal);
        }
        if is_changed != Some(false) {
            let tick_id = journal.tick_id();
            journal.board_mut().publish(&EMERGENCY, Emergency { open_safety_circuits, tick_id });
        }
        true
    }

    /// Makes all nodes but the safety nodes safe, and drops the commands that wait for them.
    pub(super) fn halt_normal_nodes(&self, nodes: &mut [NodeEntry], journal: &mut Journal) {
        let board = journal.board_mut();
        for node in nodes.iter_mut().filter(|node| !node.is_safety()) {
            node.enter_safe_state(SafeStateScope::Initialized, self.stop_timeout, board);
        }
        board.commands().discard(DropReason::Emergency, |rank| !rank.is_safety());
    }

    pub(super) fn publish_stop(&self, journal: &mut Journal) {
        let is_requested = self.control.is_emergency_latched();
        let reason = if is_requested { "requested" } else { "safety_circuit_open" };
        let stop = EmergencyStop { reason, tick_id: journal.tick_id() };
        journal.board_mut().publish(&EMERGENCY_STOP, stop);
    }

    fn try_end(&self, journal: &mut Journal) -> bool {
        let has_ended = self.control.try_end_emergency();
        if has_ended {
            journal.board_mut().withdraw(&EMERGENCY);
            journal.board_mut().withdraw(&EMERGENCY_STOP);
            journal.record(BlackBoxEvent::EmergencyEnded);
        }
        has_ended
    }
}
