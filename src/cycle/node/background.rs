//! A run of a background node, in a task of its own.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::{JoinHandle, coop};

use super::outputs::Outputs;
use super::stack::StackFuture;
use crate::error::Error;
use crate::sync::unwind;
use crate::time::Timestamp;

/// The result of a run, and when it ended.
type TimedResult = (Result<Outputs, Error>, Timestamp);

/// Completes once no thread can be polling a cancelled run.
pub(super) type Cancellation = BoxFuture<'static, ()>;

pub(super) struct BackgroundRun {
    task: JoinHandle<TimedResult>,
    /// Holds the run between its polls, so that it can be dropped without the help of the runtime.
    idle_run: Arc<Mutex<Option<StackFuture>>>,
}

impl BackgroundRun {
    pub(super) fn spawn(run: StackFuture) -> Self {
        let idle_run = Arc::new(Mutex::new(Some(run)));
        let slot = idle_run.clone();
        let task = tokio::spawn(poll_fn(move |cx| {
            // The slot is empty only after `cancel`, which also aborts this task.
            let Some(mut run) = slot.lock().take() else { return Poll::Pending };
            let poll = run.poll_unpin(cx);
            if poll.is_pending() {
                *slot.lock() = Some(run);
            }
            poll.map(|result| (result, Timestamp::now()))
        }));
        Self { task, idle_run }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// Returns the result of a run that [has finished](Self::is_finished).
    pub(super) fn join(self) -> TimedResult {
        let joined = coop::unconstrained(self.task).now_or_never().expect("the task has finished");
        joined.unwrap_or_else(|error| (Err(Error::from_inner(error)), Timestamp::now()))
    }

    /// Drops the run at once, or else when another thread has finished polling it.
    pub(super) fn cancel(self) -> Option<Cancellation> {
        self.task.abort();
        let Some(run) = self.idle_run.lock().take() else {
            return Some(Box::pin(self.task.map(drop)));
        };
        drop(unwind::catch(|| drop(run)));
        None
    }
}
