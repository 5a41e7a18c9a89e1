//! Ends a scheduler, on request or after a fatal stop.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::control::Control;
use super::journal::Journal;
use crate::cycle::blackboard::{Blackboard, DropReason};
use crate::cycle::blackbox::BlackBoxEvent;
use crate::cycle::error::CycleError;
use crate::cycle::node::{Effect, NodeEntry, RunResult, SafeStateScope};
use crate::error::{Error, ErrorKind};
use crate::time::Timestamp;

/// Every step can be repeated, which completes whatever a dropped future left undone.
#[derive(Default)]
pub(super) struct Shutdown {
    /// The last `Stopped` error that each node returned, by node index.
    causes: BTreeMap<usize, Error>,
    fatal_error: Option<CycleError>,
    is_complete: bool,
}

impl Shutdown {
    /// Keeps `error` if it may be the cause of a fatal stop.
    pub(super) fn offer_cause(&mut self, node_index: usize, error: Error) {
        if error.kind() == ErrorKind::Stopped {
            self.causes.insert(node_index, error);
        }
    }

    /// Records the fatal stop once, and returns the node that caused it.
    pub(super) fn record_fatal_stop<'a>(
        &mut self,
        nodes: &'a [NodeEntry],
        journal: &mut Journal,
    ) -> Option<&'a NodeEntry> {
        let stop = journal.first_stop()?.clone();
        let node = &nodes[stop.node_index];
        if self.fatal_error.is_none() {
            journal.process_events(nodes);
            // A call in a task of its own has not returned its error to the scheduler.
            let cause = (self.causes.remove(&stop.node_index)).unwrap_or_else(|| {
                node.handler()
                    .create_current_rejection()
                    .caused_by(stop.error.map(Error::from_inner))
            });
            let name = node.name().to_string();
            journal.record(BlackBoxEvent::FatalStop { name: name.clone() });
            let (tick_id, cause) = (journal.tick_id(), Arc::new(cause));
            self.fatal_error = Some(CycleError::Fatal { node: name, tick_id, cause });
        }
        Some(node)
    }

    /// Calls `shutdown` on the nodes in reverse order, and returns why the scheduler has ended.
    pub(super) async fn shut_down_nodes(
        &mut self,
        nodes: &mut [NodeEntry],
        journal: &mut Journal,
        timeout: Duration,
    ) -> CycleError {
        let mut sorted_nodes: Vec<_> = nodes.iter_mut().collect();
        sorted_nodes.sort_by_key(|node| node.rank());
        for node in sorted_nodes.into_iter().rev() {
            node.shut_down(timeout).await;
        }
        journal.process_events(nodes);
        if !std::mem::replace(&mut self.is_complete, true) {
            nodes.iter_mut().for_each(|node| flush_background_result(node, journal.board_mut()));
            journal.board_mut().commands().discard(DropReason::Shutdown, |_| true);
            journal.record_dropped_commands(nodes, Timestamp::now());
            journal.record(BlackBoxEvent::Shutdown);
        }
        let unsafe_nodes: BTreeMap<_, _> = (nodes.iter())
            .filter_map(|node| Some((node.name().to_string(), node.safe_state_error()?.to_owned())))
            .collect();
        match &self.fatal_error {
            Some(error) => error.clone(),
            None if unsafe_nodes.is_empty() => CycleError::ShutDown,
            None => CycleError::SafeStateFailed { nodes: unsafe_nodes },
        }
    }
}

/// Returns whether a stop has been requested, or a failure policy has stopped a node.
pub(super) fn is_stopping(control: &Control, journal: &Journal) -> bool {
    control.is_stopped() || journal.first_stop().is_some()
}

/// Queues the commands of a background run that no tick has published, so that their loss is reported.
fn flush_background_result(node: &mut NodeEntry, board: &mut Blackboard) {
    if let Some(RunResult::Succeeded { outputs, finished_at, .. }) = node.take_background_result() {
        node.apply(Effect::Publish { outputs, written_at: finished_at }, board, Timestamp::now());
        node.invalidate_outputs(board);
    }
}

/// Starts the safe state of every node, first that of a node which caused a fatal stop. That node's
/// outputs are withdrawn, and all others become stale.
pub(super) fn start_safe_states(nodes: &mut [NodeEntry], journal: &mut Journal, timeout: Duration) {
    let faulted_index = journal.first_stop().map(|stop| stop.node_index);
    let board = journal.board_mut();
    for index in faulted_index.into_iter().chain(0..nodes.len()) {
        nodes[index].enter_safe_state(SafeStateScope::Initialized, timeout, board);
        nodes[index].invalidate_outputs(board);
    }
}

/// Waits for all safe states concurrently, and retries once those that fail.
pub(super) async fn complete_safe_states(nodes: &mut [NodeEntry], timeout: Duration) {
    let waits: Vec<_> = nodes.iter_mut().map(|node| node.complete_safe_state(timeout)).collect();
    join_all(waits).await;
}
