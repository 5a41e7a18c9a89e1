//! Runs the first `init` of each node.

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::control::Control;
use super::executor::TickConfig;
use super::journal::Journal;
use super::plan::Plan;
use super::shutdown::{Shutdown, is_stopping};
use crate::cycle::node::{NodeEntry, SafeStateScope};

/// Initializes the nodes order by order. Returns `false` as soon as the scheduler must stop.
pub(super) async fn initialize_nodes(
    nodes: &mut [NodeEntry],
    plan: &Plan,
    journal: &mut Journal,
    shutdown: &mut Shutdown,
    control: &Control,
    config: TickConfig,
) -> bool {
    let mut initialized_nodes = Vec::new();
    for stage in plan.stages() {
        let start_init = |&index: &usize| {
            Some(
                nodes[index]
                    .start_first_init(config.init_timeout)?
                    .map(move |result| (index, result)),
            )
        };
        let mut inits: FuturesUnordered<_> = stage.nodes.iter().filter_map(start_init).collect();
        while !inits.is_empty() {
            let finished = control.interrupt().run_until_raised(inits.next()).await.flatten();
            if let Some((index, result)) = finished {
                nodes[index].finish_first_init(journal.tick_id());
                initialized_nodes.extend((!nodes[index].is_safety()).then_some(index));
                result.unwrap_or_else(|error| shutdown.offer_cause(index, error));
            }
            control.interrupt().take();
            if is_stopping(control, journal) {
                return false;
            }
            if control.is_emergency() {
                let (timeout, board) = (config.stop_timeout, journal.board_mut());
                for index in initialized_nodes.drain(..) {
                    nodes[index].enter_safe_state(SafeStateScope::Initialized, timeout, board);
                }
            }
        }
    }
    true
}
