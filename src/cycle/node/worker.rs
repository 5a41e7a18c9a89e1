//! The thread of a blocking node. Tokio's blocking pool would keep the process from exiting while
//! a node is stuck.

use std::io;
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::error::BoxError;
use crate::sync::unwind;

/// A call of one of a node's methods.
pub(super) type NodeCall<T> = BoxFuture<'static, Result<T, BoxError>>;
type Job = Box<dyn FnOnce() + Send>;

/// Runs calls one at a time, in order. The thread exits when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Worker {
    jobs: mpsc::Sender<Job>,
    /// The unfinished calls of `init` and `tick`.
    active_call_count: Arc<AtomicUsize>,
}

impl Worker {
    pub(super) fn spawn(name: &str) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = std::thread::Builder::new().name(name.replace('\0', ""));
        thread.spawn(|| queue.into_iter().for_each(|job| job()))?;
        Ok(Self { jobs, active_call_count: Arc::default() })
    }

    /// Returns whether a call of `init` or `tick` is unfinished.
    pub(super) fn is_busy(&self) -> bool {
        self.active_call_count.load(Ordering::Acquire) > 0
    }

    /// Queues `call`, which counts for [`is_busy`](Self::is_busy) if `is_active`. Dropping the
    /// returned future drops `call` at its next `.await`. A panic resumes in the returned future.
    pub(super) fn submit<T: Send + 'static>(
        &self,
        call: NodeCall<T>,
        is_active: bool,
    ) -> NodeCall<T> {
        let (mut sender, receiver) = oneshot::channel();
        let runtime = Handle::current();
        let active_call_count = self.active_call_count.clone();
        active_call_count.fetch_add(is_active.into(), Ordering::AcqRel);
        let _ = self.jobs.send(Box::new(move || {
            let outcome =
                unwind::catch(|| match runtime.block_on(select(call, pin!(sender.closed()))) {
                    Either::Left((result, _)) => result,
                    Either::Right(_) => Err("the call was cancelled".into()),
                });
            active_call_count.fetch_sub(is_active.into(), Ordering::AcqRel);
            let _ = sender.send(outcome);
        }));
        Box::pin(async { receiver.await?.unwrap_or_else(|panic| resume_unwind(panic)) })
    }

    /// Blocks until the queued calls have finished, for at most `timeout`.
    pub(super) fn flush(&self, timeout: Duration) {
        let (sender, receiver) = mpsc::channel::<()>();
        let _ = self.jobs.send(Box::new(move || drop(sender)));
        let _ = receiver.recv_timeout(timeout);
    }
}
