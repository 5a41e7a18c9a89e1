//! The results of the safety nodes and gates in one tick, and the nodes that they hold back.

use crate::cycle::blackboard::Rank;
use crate::cycle::node::NodeEntry;
use crate::cycle::summary::SkipReason;

/// The checks that have not passed in the current tick.
#[derive(Default)]
pub(super) struct CheckState {
    has_safety_failed: bool,
    /// The rank of the first gate that did not pass.
    closed_gate: Option<Rank>,
    /// False while every closed gate has refused a command. A background run that executes another,
    /// approved command then continues.
    holds_command_runs: bool,
}

impl CheckState {
    pub(super) fn has_safety_failed(&self) -> bool {
        self.has_safety_failed
    }

    /// Records that a safety node did not pass. Returns `true` for the first one of the tick.
    pub(super) fn record_safety_failure(&mut self) -> bool {
        !std::mem::replace(&mut self.has_safety_failed, true)
    }

    /// Records that `gate` did not pass.
    pub(super) fn close_gate(&mut self, gate: &NodeEntry) {
        self.closed_gate.get_or_insert(gate.rank());
        self.holds_command_runs |= !gate.has_command();
    }

    /// Returns why `node` must not run, if a check holds it back. `node` must neither be a safety
    /// node nor provide an input of one.
    #[inline]
    pub(super) fn get_hold_reason(&self, node: &NodeEntry) -> Option<SkipReason> {
        if self.has_safety_failed {
            return Some(SkipReason::Safety);
        }
        self.closed_gate.filter(|&gate| gate < node.rank())?;
        let is_exempt =
            !self.holds_command_runs && node.is_in_background_run() && node.has_command();
        (!is_exempt).then_some(SkipReason::Gate)
    }
}
