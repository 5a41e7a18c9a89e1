//! The position of a node within a tick.

/// Sorts nodes as they run: safety nodes first, then by order, and within an order the gates first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    is_after_safety: bool,
    order: u32,
    is_after_gates: bool,
}

impl Rank {
    pub(crate) fn new(is_safety: bool, order: u32, is_gate: bool) -> Self {
        Self { is_after_safety: !is_safety, order, is_after_gates: !is_safety && !is_gate }
    }

    pub(crate) fn order(self) -> u32 {
        self.order
    }

    pub(crate) fn is_safety(self) -> bool {
        !self.is_after_safety
    }

    pub(crate) fn is_gate(self) -> bool {
        self.is_after_safety && !self.is_after_gates
    }
}
