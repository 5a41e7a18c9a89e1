//! Runs a node's `init` under its failure policy: the first call, its retries, and restarts.

use std::mem::DropGuard;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::task::AbortHandle;
use tower::{ServiceExt, service_fn};
use tower_layer::Layer;

use super::interface::NodeResult;
use super::service::{NodeService, Step};
use super::worker::NodeCall;
use crate::error::Error;
use crate::error::class::Class;
use crate::policy::{FailureHandler, FailurePolicyLayer, PolicyState};

pub(super) struct Initializer {
    service: NodeService,
    handler: FailureHandler,
    /// The last tick that attempted an `init`, or 0.
    last_attempt_tick_id: u64,
    task: Option<AbortHandle>,
}

impl Initializer {
    pub(super) fn new(service: NodeService, handler: FailureHandler) -> Self {
        let restarted = service.clone();
        // The policy applies its own timeout to a restart.
        let handler = handler.on_restart(move || restarted.call_step(Step::Init, Duration::MAX));
        Self { service, handler, last_attempt_tick_id: 0, task: None }
    }

    /// Returns whether the node can be ticked without another `init`.
    #[inline]
    pub(super) fn is_done(&mut self) -> bool {
        self.task.take_if(|task| task.is_finished());
        self.task.is_none() && self.service.status().is_initialized() && !self.is_restart_due()
    }

    pub(super) fn is_running(&self) -> bool {
        self.task.as_ref().is_some_and(|task| !task.is_finished())
    }

    #[inline]
    fn is_restart_due(&self) -> bool {
        self.handler.running_epoch().is_none() && self.handler.state() == PolicyState::Backoff
    }

    /// Returns the first `init`, unless one has completed already.
    pub(super) fn start_first(
        &self,
        timeout: Duration,
    ) -> Option<impl Future<Output = Result<(), Error>> + Send + use<>> {
        (self.last_attempt_tick_id == 0).then(|| self.build_attempt(timeout))
    }

    pub(super) fn finish_first(&mut self, tick_id: u64) {
        self.last_attempt_tick_id = tick_id;
    }

    /// Spawns an `init` if one is due, and returns a future of its error. Dropping that future
    /// leaves the `init` running, so a slow one delays one tick at most.
    #[cold]
    pub(super) fn spawn(
        &mut self,
        tick_id: u64,
        timeout: Duration,
    ) -> Option<BoxFuture<'static, Option<Error>>> {
        if self.task.is_some() || self.last_attempt_tick_id == tick_id {
            return None;
        }
        let attempt = self.handler.should_allow().then(|| self.build_attempt(timeout))?;
        // The policy keeps a dropped restart for its next caller, which would keep the node locked.
        let guard = DropGuard::new(self.handler.clone(), |handler| handler.abandon_restart());
        let task = tokio::spawn(async move {
            let _guard = guard;
            attempt.await
        });
        self.task = Some(task.abort_handle());
        self.last_attempt_tick_id = tick_id;
        Some(Box::pin(task.map(|joined| joined.ok()?.err())))
    }

    /// Cancels a running `init`. That is not a failure, and the next turn of the node starts it again.
    pub(super) fn cancel(&self) {
        self.task.iter().for_each(AbortHandle::abort);
    }

    fn build_attempt(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        // The policy runs a restart that is due before it admits a call, so that call is empty.
        let call: NodeCall<()> = if self.is_restart_due() {
            Box::pin(ready(Ok(())))
        } else {
            Box::pin(init_with_timeout(self.service.clone(), timeout))
        };
        let policy = FailurePolicyLayer::new(self.handler.clone());
        policy.layer(service_fn(|call: NodeCall<()>| call)).oneshot(call)
    }
}

async fn init_with_timeout(service: NodeService, timeout: Duration) -> NodeResult {
    // The timeout of `call_step` cannot interrupt an `init` that blocks its thread.
    let result = tokio::time::timeout(timeout, service.call_step(Step::Init, timeout)).await;
    let result = result.unwrap_or_else(|_| Err(format!("timed out after {timeout:?}").into()));
    result.map_err(|error| {
        let mut error = Error::from_inner(error);
        error.set_class(Class::Permanent.into());
        error.into()
    })
}
