//! What a tick passes to a node's turn, and what it gets back.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::outputs::Outputs;
use super::tick::UndeclaredVeto;
use crate::cycle::summary::SkipReason;
use crate::error::Error;
use crate::time::Timestamp;

#[derive(Clone, Copy)]
pub(crate) struct TurnContext {
    pub(crate) tick_id: u64,
    pub(crate) now: Timestamp,
    pub(crate) is_emergency: bool,
    pub(crate) init_timeout: Duration,
}

pub(crate) enum Turn {
    /// The node is between two runs of `every(n)`, or is running in the background.
    NotDue,
    /// The node waits for a command. `failing_key` names one whose writer is failing or skipped.
    NoCommand {
        failing_key: Option<String>,
    },
    Skipped(SkipReason),
    /// The node's `init` has failed, is still running, or is held back by the policy.
    Uninitialized,
    Finished(RunResult),
    /// The node's order must wait for this future.
    Pending {
        future: BoxFuture<'static, PendingOutput>,
        is_init: bool,
    },
}

pub(crate) enum PendingOutput {
    Run(Result<Outputs, Error>),
    /// The wait for an `init` is over, with its error if it has failed. The turn starts again.
    Init(Option<Error>),
}

pub(crate) enum RunResult {
    Succeeded {
        outputs: Outputs,
        duration: Duration,
        finished_at: Timestamp,
    },
    /// The breaker or the policy rejected the run, so the node was not called.
    Rejected(SkipReason),
    Failed {
        error: Box<Error>,
        duration: Duration,
    },
}

impl RunResult {
    /// Returns whether the node vetoed although it is neither a safety node nor a gate.
    pub(crate) fn is_undeclared_veto(&self) -> bool {
        matches!(self, Self::Failed { error, .. } if error.downcast_ref::<UndeclaredVeto>().is_some())
    }
}
