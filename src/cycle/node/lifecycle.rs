//! Runs a node's `enter_safe_state` and `shutdown`, and tracks whether the node is safe.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::background::Cancellation;
use super::reporter::Reporter;
use super::service::{NodeService, Step};
use crate::error::Error;
use crate::error::class::Class;
use crate::error::redact::Redacted;
use crate::error::text::truncate_text;
use crate::event::{EventKind, LogPermit, LogRateLimiter};
use crate::sync::unwind;
use crate::time::Timestamp;

/// Lets a step that started at once report its own timeout first.
const TIMEOUT_MARGIN: Duration = Duration::from_millis(2);

const CANCELLED: &str = "`enter_safe_state` was cancelled because its runtime shut down";

/// Which nodes must enter their safe state.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SafeStateScope {
    /// Those that have been ticked since their last safe state.
    Ticked,
    /// Also those that have only been initialized since then, as in an emergency or at a stop.
    Initialized,
}

pub(super) struct Lifecycle {
    service: NodeService,
    failures: Arc<FailureLog>,
    has_safe_state: bool,
    /// The node's `init_count` and `tick_count` when its last safe state started.
    safe_init_count: u64,
    safe_tick_count: u64,
    /// Why the last safe state failed, until one succeeds or the node is ticked again.
    safe_state_error: Option<String>,
    has_retried_at_stop: bool,
    has_shut_down: bool,
    pending: Option<PendingStep>,
}

struct PendingStep {
    step: Step,
    timeout: Duration,
    /// `MAX` once the step has been reported as overdue.
    deadline: Timestamp,
    result: oneshot::Receiver<Result<(), String>>,
}

/// Logs and reports failed steps. A step's task shares it, and may outlive the scheduler.
struct FailureLog {
    name: Arc<str>,
    reporter: Reporter,
    rate_limiter: Mutex<LogRateLimiter>,
}

impl FailureLog {
    /// Returns the text of the error.
    fn report(&self, step: Step, cause: &str) -> String {
        let error = truncate_text(&format!("`{step}` failed: {}", Redacted(cause)));
        let permit = self.rate_limiter.lock().try_acquire(Timestamp::now());
        if let Some(LogPermit { omitted }) = permit {
            let name = &*self.name;
            tracing::error!(target: "tower_ballast", name, error, omitted, "node failed to stop");
        }
        let reported = Error::from_inner(error.clone()).with_default_class(Class::Permanent);
        self.reporter.report(EventKind::Failed, Some(&reported));
        error
    }
}

impl Lifecycle {
    pub(super) fn new(
        name: Arc<str>,
        service: NodeService,
        has_safe_state: bool,
        reporter: &Reporter,
    ) -> Self {
        let reporter = reporter.clone();
        Self {
            service,
            failures: Arc::new(FailureLog { name, reporter, rate_limiter: Mutex::default() }),
            has_safe_state,
            safe_init_count: 0,
            safe_tick_count: 0,
            safe_state_error: None,
            has_retried_at_stop: false,
            has_shut_down: false,
            pending: None,
        }
    }

    pub(super) fn needs_safe_state(&self, scope: SafeStateScope) -> bool {
        let status = self.service.status();
        status.tick_count() != self.safe_tick_count
            || (scope == SafeStateScope::Initialized && status.init_count() != self.safe_init_count)
    }

    /// The safe state first waits for `cancellation`, so that a cancelled run cannot act after it.
    pub(super) fn start_safe_state(
        &mut self,
        timeout: Duration,
        cancellation: Option<Cancellation>,
    ) {
        self.safe_init_count = self.service.status().init_count();
        self.safe_tick_count = self.service.status().tick_count();
        self.start_step(Step::SafeState, timeout, cancellation);
    }

    /// Waits for the safe state at a stop, and retries it once if it fails.
    pub(super) async fn complete_safe_state(&mut self, timeout: Duration) {
        self.wait_for_pending(Timestamp::MAX).await;
        let is_incomplete = self.has_failed() || self.needs_safe_state(SafeStateScope::Initialized);
        if is_incomplete && !std::mem::replace(&mut self.has_retried_at_stop, true) {
            self.start_safe_state(timeout, None);
            self.wait_for_pending(Timestamp::MAX).await;
        }
    }

    /// Blocks until the thread of a blocking node has run a pending safe state, or until `deadline`.
    pub(super) fn flush_safe_state(&mut self, deadline: Timestamp) {
        self.update_pending();
        let is_waiting = |pending: &PendingStep| {
            pending.step == Step::SafeState && pending.deadline != Timestamp::MAX
        };
        if self.has_safe_state
            && self.pending.as_ref().is_some_and(is_waiting)
            && let Some(worker) = self.service.worker()
        {
            worker.flush(deadline - Timestamp::now());
        }
    }

    /// Starts `shutdown` once, unless the node has never been called.
    pub(super) fn start_shutdown(&mut self, timeout: Duration) {
        if self.service.status().init_count() > 0 && !self.has_shut_down {
            self.has_shut_down = true;
            self.start_step(Step::Shutdown, timeout, None);
        }
    }

    #[inline]
    pub(super) fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// Returns whether the safe state has failed, and no new attempt is pending.
    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.safe_state_error.is_some() && self.pending.is_none()
    }

    #[inline]
    pub(super) fn safe_state_error(&self) -> Option<&str> {
        self.safe_state_error.as_deref()
    }

    /// A node that is ticked again controls its actuator, so its safe state is no longer retried.
    #[inline]
    pub(super) fn clear_safe_state_error(&mut self) {
        self.safe_state_error = None;
    }

    /// Polls the step once. If it has to wait, it continues in a task, so that it delays no other
    /// node and still completes if the scheduler is dropped.
    fn start_step(&mut self, step: Step, timeout: Duration, cancellation: Option<Cancellation>) {
        let (call, failures) = (self.service.call_step(step, timeout), self.failures.clone());
        let (sender, result) = oneshot::channel();
        let mut future = Box::pin(async move {
            OptionFuture::from(cancellation).await;
            let call =
                call.map(|result| result.map_err(|error| Error::from_inner(error).format_chain()));
            let result = match AssertUnwindSafe(call).catch_unwind().await {
                Ok(result) => result,
                Err(panic) => Err(format!("panicked: {}", unwind::message(&panic))),
            };
            let _ = sender.send(result.map_err(|cause| failures.report(step, &cause)));
        });
        if future.poll_unpin(&mut Context::from_waker(Waker::noop())) == Poll::Pending {
            tokio::spawn(future);
        }
        let deadline = Timestamp::now() + timeout + TIMEOUT_MARGIN;
        self.pending = Some(PendingStep { step, timeout, deadline, result });
        self.update_pending();
    }

    /// Collects the result of the pending step, or reports that the step is overdue. An overdue step
    /// stays pending, because it still runs when the blocking call before it returns.
    #[inline]
    pub(super) fn update_pending(&mut self) {
        let Some(pending) = &mut self.pending else { return };
        match pending.result.try_recv() {
            Ok(result) => self.finish_step(result),
            Err(TryRecvError::Closed) => self.finish_step(Err(CANCELLED.to_owned())),
            Err(TryRecvError::Empty) if Timestamp::now() >= pending.deadline => {
                pending.deadline = Timestamp::MAX;
                let is_safe_state = pending.step == Step::SafeState;
                if self.has_safe_state || !is_safe_state {
                    let cause = format!("the node is still stuck after {:?}", pending.timeout);
                    let error = self.failures.report(pending.step, &cause);
                    if is_safe_state {
                        self.safe_state_error = Some(error);
                    }
                }
            }
            Err(TryRecvError::Empty) => {}
        }
    }

    /// Waits until the pending step ends or is overdue, but no longer than until `limit`.
    pub(super) async fn wait_for_pending(&mut self, limit: Timestamp) {
        if let Some(pending) = self.pending.as_mut().filter(|step| step.deadline != Timestamp::MAX)
        {
            let remaining = pending.deadline.min(limit) - Timestamp::now();
            if let Ok(result) = tokio::time::timeout(remaining, &mut pending.result).await {
                self.finish_step(result.unwrap_or_else(|_| Err(CANCELLED.to_owned())));
            }
        }
        self.update_pending();
    }

    fn finish_step(&mut self, result: Result<(), String>) {
        if self.pending.take().is_some_and(|pending| pending.step == Step::SafeState) {
            self.safe_state_error = result.err();
        }
    }
}
