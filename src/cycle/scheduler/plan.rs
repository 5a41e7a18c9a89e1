//! The order in which a tick runs the nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::cycle::blackboard::Rank;
use crate::cycle::node::NodeEntry;
use crate::tier::Tier;

pub(super) struct Plan {
    /// Sorted by rank.
    stages: Vec<Stage>,
    safety_nodes: Vec<usize>,
    background_nodes: Vec<usize>,
    /// By node index: whether the node keeps running while a safety node or a gate does not pass.
    feeds_safety: Vec<bool>,
    names: Arc<[Arc<str>]>,
    max_tick_duration: Duration,
}

/// The nodes of one order, which run concurrently.
pub(super) struct Stage {
    pub(super) rank: Rank,
    /// The tier of the first node that has one.
    pub(super) tier: Option<Tier>,
    pub(super) nodes: Vec<usize>,
}

impl Plan {
    pub(super) fn new(nodes: &[NodeEntry], find_writer: impl Fn(&str) -> Option<usize>) -> Self {
        let mut stages = BTreeMap::new();
        for (index, node) in nodes.iter().enumerate() {
            let rank = node.rank();
            let stage = stages.entry(rank).or_insert(Stage { rank, tier: None, nodes: Vec::new() });
            stage.tier = stage.tier.or(node.tier());
            stage.nodes.push(index);
        }
        let longest_deadlines = stages.values().filter_map(|stage| {
            let stage_nodes = stage.nodes.iter().map(|&index| &nodes[index]);
            stage_nodes.filter(|node| !node.is_background()).map(NodeEntry::get_deadline).max()
        });
        let select_nodes = |predicate: fn(&NodeEntry) -> bool| -> Vec<usize> {
            (0..nodes.len()).filter(|&index| predicate(&nodes[index])).collect()
        };
        let safety_nodes = select_nodes(NodeEntry::is_safety);
        Self {
            max_tick_duration: longest_deadlines.fold(Duration::ZERO, Duration::saturating_add),
            stages: stages.into_values().collect(),
            background_nodes: select_nodes(NodeEntry::is_background),
            feeds_safety: find_safety_sources(nodes, safety_nodes.clone(), find_writer),
            names: nodes.iter().map(|node| node.name().clone()).collect(),
            safety_nodes,
        }
    }

    pub(super) fn stages(&self) -> &[Stage] {
        &self.stages
    }

    pub(super) fn safety_nodes(&self) -> &[usize] {
        &self.safety_nodes
    }

    pub(super) fn background_nodes(&self) -> &[usize] {
        &self.background_nodes
    }

    pub(super) fn feeds_safety(&self, node_index: usize) -> bool {
        self.feeds_safety[node_index]
    }

    pub(super) fn names(&self) -> &Arc<[Arc<str>]> {
        &self.names
    }

    /// Returns how long a tick takes if every order runs until its longest deadline.
    pub(super) fn max_tick_duration(&self) -> Duration {
        self.max_tick_duration
    }
}

/// Marks the knowledge and perception nodes whose outputs reach one of `readers`, directly or
/// through each other. If a veto stopped them, the safety node could never see the cause end.
fn find_safety_sources(
    nodes: &[NodeEntry],
    mut readers: Vec<usize>,
    find_writer: impl Fn(&str) -> Option<usize>,
) -> Vec<bool> {
    let mut is_source = vec![false; nodes.len()];
    while let Some(reader) = readers.pop() {
        for writer in
            nodes[reader].inputs().iter().filter_map(|input| find_writer(&input.port.name))
        {
            let is_sensing =
                matches!(nodes[writer].tier(), Some(Tier::Knowledge | Tier::Perception));
            if is_sensing && !is_source[writer] {
                is_source[writer] = true;
                readers.push(writer);
            }
        }
    }
    is_source
}
