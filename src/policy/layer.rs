//! The failure policy layer and its options.

use std::sync::Arc;

use tower_layer::Layer;

use super::handler::FailureHandler;
use super::rebuild::{Rebuild, ServiceSlot};
use super::service::PolicyService;
use super::shared::Shared;
use crate::classify::{AnyResponse, Classifier, TakesClassifier, classifier_shorthands};
use crate::error::BoxError;
use crate::service::dispatch::opaque_debug;
use crate::sync::sharded_arc::ShardedArc;

/// Applies a [`FailureHandler`] to a service, and converts its panics to `Permanent` failures.
///
/// ```
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
/// use tower_ballast::{ErrorKind, FailureHandler, FailurePolicy, FailurePolicyLayer};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let service = ServiceBuilder::new()
///     .layer(FailurePolicyLayer::new(FailureHandler::new("divide", FailurePolicy::Ignore)?))
///     .service_fn(|divisor: u32| async move { Ok::<_, BoxError>(100 / divisor) });
///
/// assert_eq!(service.clone().oneshot(0).await.unwrap_err().kind(), ErrorKind::Panicked);
/// assert_eq!(service.oneshot(4).await?, 25);
/// # Ok(()) }
/// ```
pub struct FailurePolicyLayer<R: ?Sized = AnyResponse, F = ()> {
    setup: ShardedArc<Shared<R>>,
    rebuild: F,
}

impl FailurePolicyLayer {
    /// Creates a layer that reports the outcome of every call to `handler`.
    pub fn new(handler: FailureHandler) -> Self {
        Self {
            setup: ShardedArc::new(Shared { handler, classifier: Classifier::new() }),
            rebuild: (),
        }
    }
}

impl<R: ?Sized> FailurePolicyLayer<R> {
    /// Makes each restart replace the wrapped service, in all its clones, with a new one from
    /// `factory`. The factory is a step of the restart, as in [`FailureHandler::on_restart`].
    #[must_use]
    pub fn rebuild_with<S, F>(
        self,
        factory: impl Fn() -> F + Send + Sync + 'static,
    ) -> FailurePolicyLayer<R, Rebuild<S>>
    where
        S: Send + 'static,
        F: Future<Output = Result<S, BoxError>> + Send + 'static,
    {
        let slot = Arc::new(ServiceSlot::new());
        let rebuild = Rebuild(slot.clone());
        self.setup.handler.clone().on_restart(move || {
            let slot = slot.clone();
            let service_future = factory();
            async move { service_future.await.map(|service| slot.replace(service)) }
        });
        FailurePolicyLayer { setup: self.setup, rebuild }
    }
}

impl<R: ?Sized, F> FailurePolicyLayer<R, F> {
    /// Sets the classifier that decides which outcomes are failures, replacing any earlier
    /// classification hooks.
    #[must_use]
    pub fn classifier<T: ?Sized>(self, classifier: Classifier<T>) -> FailurePolicyLayer<T, F> {
        let setup = ShardedArc::new(Shared { handler: self.setup.handler.clone(), classifier });
        FailurePolicyLayer { setup, rebuild: self.rebuild }
    }

    classifier_shorthands!(FailurePolicyLayer, F);
}

impl<S: Clone, R: ?Sized> Layer<S> for FailurePolicyLayer<R> {
    type Service = PolicyService<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        PolicyService::new(inner, self.setup.clone(), None)
    }
}

impl<S: Clone, R: ?Sized> Layer<S> for FailurePolicyLayer<R, Rebuild<S>> {
    type Service = PolicyService<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        PolicyService::new(inner, self.setup.clone(), Some(self.rebuild.subscribe()))
    }
}

impl<T: ?Sized, R: ?Sized, F> TakesClassifier<T> for FailurePolicyLayer<R, F> {
    type Output = FailurePolicyLayer<T, F>;

    fn take_classifier(self, classifier: &Classifier<T>) -> Self::Output {
        self.classifier(classifier.clone())
    }
}

impl<R: ?Sized, F: Clone> Clone for FailurePolicyLayer<R, F> {
    fn clone(&self) -> Self {
        Self { setup: self.setup.clone(), rebuild: self.rebuild.clone() }
    }
}

opaque_debug!(FailurePolicyLayer<R, F> where R: ?Sized);
