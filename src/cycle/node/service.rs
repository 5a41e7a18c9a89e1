//! A node as a Tower service.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{MapErr, TryFutureExt};
use tokio::sync::{Mutex, MutexGuard};
use tower_service::Service;

use super::interface::{Node, NodeResult};
use super::outputs::Outputs;
use super::progress::{ProgressMonitor, ProgressRule};
use super::tick::Tick;
use super::worker::{NodeCall, Worker};
use crate::error::class::Class;
use crate::error::{BoxError, Error};
use crate::time::Timestamp;

/// A [`Node`] as a Tower service, for use outside a scheduler.
///
/// Clones share the node, and their calls run one at a time. The first call initializes the node.
/// The node's errors are `Permanent`, unless they are marked as
/// [`transient`](crate::cycle::transient) or a classifier assigns another class.
///
/// ```
/// use tower::ServiceExt;
/// use tower_ballast::cycle::{Key, NodeService, Tick, node_fn};
///
/// const METRES: Key<f64> = Key::new("metres");
/// const FEET: Key<f64> = Key::new("feet");
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let node = node_fn("feet", |tick| Ok(tick.write(&FEET, tick.read(&METRES)? / 0.3048)));
/// let outputs = NodeService::new(node).oneshot(Tick::new(1).with(&METRES, 0.3048)).await?;
/// assert_eq!(outputs.get(&FEET), Some(&1.0));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct NodeService {
    node: Arc<dyn DynNode>,
    worker: Option<Worker>,
}

/// A method of [`Node`] other than `tick`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    Init,
    SafeState,
    Shutdown,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Init => "init",
            Self::SafeState => "enter_safe_state",
            Self::Shutdown => "shutdown",
        })
    }
}

/// The state of a node that can be read while one of its methods runs.
#[derive(Default)]
pub(super) struct Status {
    is_initialized: AtomicBool,
    init_count: AtomicU64,
    tick_count: AtomicU64,
}

impl Status {
    /// Returns whether the last `init` succeeded.
    #[inline]
    pub(super) fn is_initialized(&self) -> bool {
        self.is_initialized.load(Ordering::Acquire)
    }

    /// Returns how many calls of `init` have been dispatched.
    pub(super) fn init_count(&self) -> u64 {
        self.init_count.load(Ordering::Acquire)
    }

    /// Returns how many calls of `tick` have been dispatched.
    #[inline]
    pub(super) fn tick_count(&self) -> u64 {
        self.tick_count.load(Ordering::Acquire)
    }
}

trait DynNode: Send + Sync {
    fn status(&self) -> &Status;
    fn call_tick(self: Arc<Self>, tick: Tick) -> NodeCall<Outputs>;
    fn call_step(self: Arc<Self>, step: Step, timeout: Duration) -> NodeCall<()>;
}

struct SharedNode<N> {
    state: Mutex<NodeState<N>>,
    status: Status,
}

struct NodeState<N> {
    node: N,
    progress: ProgressMonitor,
}

impl<N: Node> SharedNode<N> {
    async fn lock_state(&self) -> MutexGuard<'_, NodeState<N>> {
        // `lock` would use up the task's cooperative budget, which all nodes of an order share.
        match self.state.try_lock() {
            Ok(state) => state,
            Err(_) => Box::pin(self.state.lock()).await,
        }
    }

    async fn run_step(&self, state: &mut NodeState<N>, step: Step) -> NodeResult {
        state.progress.pause();
        match step {
            Step::Init => {
                self.status.is_initialized.store(false, Ordering::Release);
                state.node.init().await?;
                self.status.is_initialized.store(true, Ordering::Release);
                Ok(())
            }
            Step::SafeState => state.node.enter_safe_state().await,
            Step::Shutdown => state.node.shutdown().await,
        }
    }

    async fn run_tick(&self, mut tick: Tick) -> Result<Outputs, BoxError> {
        let mut state = self.lock_state().await;
        if !self.status.is_initialized() {
            Box::pin(self.run_step(&mut state, Step::Init)).await?;
        }
        let (result, last_poll_start) = time_last_poll(state.node.tick(&mut tick)).await;
        let outputs = tick.take_outputs(result)?;

        // No timer can interrupt synchronous code, so the deadline is checked afterwards as well. A
        // node that was only polled late is not at fault, but a late check protects nothing.
        let (context, now) = (tick.context(), Timestamp::now());
        if now > context.deadline && (context.can_veto || last_poll_start <= context.deadline) {
            return Err(Error::timeout(Class::Transient, 1).into());
        }
        if !context.progress_rules.is_empty() {
            state.progress.check(&context.progress_rules, &outputs, now)?;
        }
        Ok(outputs)
    }
}

/// Returns the output of `future`, and when the poll that completed it started.
async fn time_last_poll<F: Future>(future: F) -> (F::Output, Timestamp) {
    let mut future = pin!(future);
    poll_fn(|cx| {
        let poll_start = Timestamp::now();
        future.as_mut().poll(cx).map(|output| (output, poll_start))
    })
    .await
}

impl<N: Node> DynNode for SharedNode<N> {
    fn status(&self) -> &Status {
        &self.status
    }

    fn call_tick(self: Arc<Self>, tick: Tick) -> NodeCall<Outputs> {
        Box::pin(async move { self.run_tick(tick).await })
    }

    fn call_step(self: Arc<Self>, step: Step, timeout: Duration) -> NodeCall<()> {
        Box::pin(async move {
            let mut state = self.lock_state().await;
            let result = tokio::time::timeout(timeout, self.run_step(&mut state, step)).await;
            result.map_err(|_| format!("timed out after {timeout:?}"))?
        })
    }
}

impl NodeService {
    /// Wraps `node`.
    pub fn new(node: impl Node) -> Self {
        let state = Mutex::new(NodeState { node, progress: ProgressMonitor::default() });
        Self { node: Arc::new(SharedNode { state, status: Status::default() }), worker: None }
    }

    /// Runs all later calls on `worker`.
    pub(super) fn set_worker(&mut self, worker: Worker) {
        self.worker = Some(worker);
    }

    pub(super) fn worker(&self) -> Option<&Worker> {
        self.worker.as_ref()
    }

    #[inline]
    pub(super) fn status(&self) -> &Status {
        self.node.status()
    }

    /// Returns whether this is a blocking node whose `init` or `tick` has not returned.
    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.worker.as_ref().is_some_and(Worker::is_busy)
    }

    /// Runs `step` once the node is free. The `timeout` starts then.
    pub(super) fn call_step(&self, step: Step, timeout: Duration) -> NodeCall<()> {
        let call = self.node.clone().call_step(step, timeout);
        match &self.worker {
            _ if step == Step::Init => self.dispatch(call, &self.status().init_count),
            Some(worker) => worker.submit(call, false),
            None => call,
        }
    }

    /// Dispatches a call that takes the node out of its safe state, and adds it to `call_count`.
    fn dispatch<T: Send + 'static>(
        &self,
        call: NodeCall<T>,
        call_count: &AtomicU64,
    ) -> NodeCall<T> {
        if self.is_blocked() {
            return Box::pin(async { Err("the node is stuck in an earlier call".into()) });
        }
        call_count.fetch_add(1, Ordering::AcqRel);
        match &self.worker {
            Some(worker) => worker.submit(call, true),
            None => call,
        }
    }
}

impl Service<Tick> for NodeService {
    type Response = Outputs;
    type Error = Error;
    type Future = MapErr<NodeCall<Outputs>, fn(BoxError) -> Error>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, tick: Tick) -> Self::Future {
        let stall_timeout = tick.context().progress_rules.iter().map(ProgressRule::limit).min();
        let mut call = self.dispatch(self.node.clone().call_tick(tick), &self.status().tick_count);
        if let Some(limit) = stall_timeout {
            // A run that has not returned makes no progress either.
            call = Box::pin(async move {
                let result = tokio::time::timeout(limit, call).await;
                result.map_err(|_| format!("stalled: the run wrote no output for {limit:?}"))?
            });
        }
        call.map_err(|error| {
            let mut error = Error::from_inner(error).with_default_class(Class::Permanent);
            // The node was called, even if a breaker inside it then rejected its request.
            error.set_attempts(error.attempts().max(1));
            error
        })
    }
}

impl fmt::Debug for NodeService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeService").finish_non_exhaustive()
    }
}
