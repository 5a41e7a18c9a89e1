//! The failure policy, breaker and retry layers around a node.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tower::{ServiceBuilder, ServiceExt, service_fn};
use tower_layer::Layer;
use tower_service::Service;

use super::config::NodeConfig;
use super::context::RunContext;
use super::outputs::Outputs;
use super::reporter::Reporter;
use super::tick::Tick;
use crate::breaker::CircuitBreakerLayer;
use crate::error::class::Class;
use crate::error::config::ConfigError;
use crate::error::{Error, ErrorKind};
use crate::event::{Emitter, EventKind};
use crate::policy::{FailureHandler, FailurePolicy, FailurePolicyLayer};
use crate::retry::{RetryBudget, RetryBudgetLayer};

/// Each layer moves the request, so it becomes a [`Tick`] only beneath the layers.
type Request = Arc<RunContext>;
pub(super) type StackFuture = BoxFuture<'static, Result<Outputs, Error>>;

trait NodeStack:
    Service<Request, Response = Outputs, Error = Error, Future: Send> + Send + Sync + 'static
{
}

impl<S> NodeStack for S where
    S: Service<Request, Response = Outputs, Error = Error, Future: Send> + Send + Sync + 'static
{
}

pub(super) struct Stack {
    call: Box<dyn FnMut(Request) -> StackFuture + Send + Sync>,
    /// Shares its budget with the layer in `call`.
    retry: RetryBudgetLayer,
}

impl Stack {
    pub(super) fn new(
        config: &NodeConfig,
        budget: RetryBudget,
        handler: &FailureHandler,
        reporter: &Reporter,
    ) -> Result<Self, ConfigError> {
        let retry = RetryBudgetLayer::with_emitter(Emitter::new(&config.name), budget);
        retry.subscribe(reporter.to_listener());
        handler.subscribe(reporter.to_listener());
        handler.subscribe(reporter.to_failure_listener());

        let build_attempts = || {
            let (is_safety, reporter) = (config.is_safety(), reporter.clone());
            let retry = retry
                .clone()
                .clone_request(|context: &Request| context.allows_retry().then(|| context.clone()))
                .classifier(config.classifier.clone());
            ServiceBuilder::new()
                .map_err(move |error| account_for_non_failure(error, is_safety, &reporter))
                .layer(retry)
                .map_request(Tick::from_context)
                .service(config.service.clone())
        };
        let policy = ServiceBuilder::new().layer(FailurePolicyLayer::new(handler.clone()));
        // A node that waited for a recovery would delay its tick.
        let breaker = config.breaker.clone().map(CircuitBreakerLayer::new);
        let call = match breaker.map(CircuitBreakerLayer::without_waiting) {
            None => box_stack(policy.service(build_attempts())),
            Some(breaker) if !config.is_safety() => {
                box_stack(policy.layer(breaker).service(build_attempts()))
            }
            Some(breaker) => {
                let panic_handler = FailureHandler::new(&config.name, FailurePolicy::Ignore)?;
                panic_handler.subscribe(reporter.to_failure_listener());
                let bypass = FailurePolicyLayer::new(panic_handler).layer(build_attempts());
                let guarded = policy.layer(breaker).service(build_attempts());
                box_stack(bypass_open_breaker(guarded, Arc::new(bypass)))
            }
        };
        Ok(Self { call, retry })
    }

    pub(super) fn retry_events(&self) -> &Emitter {
        self.retry.events()
    }

    /// Returns the deadline of a run, which a settings file may have changed.
    #[inline]
    pub(super) fn get_deadline(&self) -> Duration {
        self.retry.budget().deadline
    }

    /// Starts a run. A node is always ready, so the layers admit or reject the run in this call.
    #[inline]
    pub(super) fn call(&mut self, context: Request) -> StackFuture {
        (self.call)(context)
    }
}

fn box_stack(mut stack: impl NodeStack) -> Box<dyn FnMut(Request) -> StackFuture + Send + Sync> {
    Box::new(move |context| Box::pin(stack.call(context)))
}

/// The breaker and the policy ignore an error whose class is not a failure. A safety node's error
/// must count whatever its class, and any other node's must at least be reported.
#[cold]
fn account_for_non_failure(mut error: Error, is_safety: bool, reporter: &Reporter) -> Error {
    if error.class().is_failure() {
        return error;
    }
    if is_safety {
        error.set_class(Class::Permanent.into());
    } else {
        reporter.report(EventKind::Failed, Some(&error));
    }
    error
}

/// Calls a safety node through `bypass` while its breaker rejects it. Such a run counts for neither
/// the breaker nor the policy.
fn bypass_open_breaker(
    mut guarded: impl NodeStack,
    bypass: Arc<impl NodeStack + Clone>,
) -> impl NodeStack {
    service_fn(move |context: Request| {
        let (call, bypass) = (guarded.call(context.clone()), bypass.clone());
        async move {
            match call.await {
                Err(error) if error.kind() == ErrorKind::CircuitOpen && error.is_rejection() => {
                    Box::pin((*bypass).clone().oneshot(context)).await
                }
                result => result,
            }
        }
    })
}
