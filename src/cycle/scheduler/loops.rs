//! Finds the feedback loops among the nodes.

use std::collections::{HashMap, HashSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::cycle::blackboard::Feedback;
use crate::cycle::node::NodeEntry;

struct Edge {
    writer: usize,
    reader: usize,
    input_index: usize,
    is_from_previous_tick: bool,
}

/// Sets the [`Feedback`] of each input that is part of a loop.
pub(super) fn mark_feedback(nodes: &mut [NodeEntry], find_writer: impl Fn(&str) -> Option<usize>) {
    let mut edges = Vec::new();
    for (reader, node) in nodes.iter().enumerate() {
        edges.extend(node.inputs().iter().enumerate().filter_map(|(input_index, input)| {
            let writer = find_writer(&input.port.name)?;
            let is_from_previous_tick = nodes[writer].rank() >= node.rank();
            Some(Edge { writer, reader, input_index, is_from_previous_tick })
        }));
    }
    let component_ids = find_components(nodes.len(), &edges);
    edges.retain(|edge| component_ids[edge.writer] == component_ids[edge.reader]);

    let mut delayed_keys = HashMap::<_, HashSet<_>>::new();
    for edge in edges.iter().filter(|edge| edge.is_from_previous_tick) {
        let key = nodes[edge.reader].inputs()[edge.input_index].port.name.to_string();
        delayed_keys.entry(component_ids[edge.reader]).or_default().insert(key);
    }
    for Edge { writer, reader, input_index, is_from_previous_tick } in edges {
        // No loop can close within one tick, so each has a delayed key.
        let max_hop_count = delayed_keys[&component_ids[reader]].len();
        let is_own_output = writer == reader;
        let feedback = Feedback { is_from_previous_tick, is_own_output, max_hop_count };
        nodes[reader].set_feedback(input_index, feedback);
    }
}

/// Returns the ID of each node's strongly connected component.
fn find_components(node_count: usize, edges: &[Edge]) -> Vec<usize> {
    let edges = edges.iter().map(|edge| (NodeIndex::new(edge.writer), NodeIndex::new(edge.reader)));
    // Unlike `tarjan_scc`, this does not recurse, so a long chain cannot overflow the stack.
    let components = kosaraju_scc(&DiGraph::<(), ()>::from_edges(edges));
    let mut component_ids = vec![0; node_count];
    for (id, component) in components.iter().enumerate() {
        component.iter().for_each(|node| component_ids[node.index()] = id);
    }
    component_ids
}
