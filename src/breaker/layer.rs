//! The layer that applies a breaker to a service.

use std::sync::Arc;

use tower_layer::Layer;

use super::handle::CircuitBreaker;
use super::keyed::CircuitBreakers;
use super::layer_state::{LayerState, OpenMode};
use super::scope::ByKey;
use super::service::BreakerService;
use crate::classify::{AnyResponse, Classifier, TakesClassifier, classifier_shorthands};
use crate::service::dispatch::opaque_debug;
use crate::sync::bounded_map::Key;
use crate::sync::sharded_arc::ShardedArc;

/// Sends calls through a [`CircuitBreaker`], or through one of [`CircuitBreakers`].
///
/// Add this layer outside the retry layer. The breaker then counts calls instead of attempts, and
/// the retries of the inner layer stop when the breaker opens.
///
/// ```
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitBreakerLayer, ErrorKind};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let config = BreakerConfig::builder().failure_threshold(1).build()?;
/// let service = ServiceBuilder::new()
///     .layer(CircuitBreakerLayer::new(CircuitBreaker::new("prices", config)))
///     .service_fn(|()| async { Err::<(), _>("connection refused") });
///
/// assert_eq!(service.clone().oneshot(()).await.unwrap_err().kind(), ErrorKind::Inner);
/// assert_eq!(service.oneshot(()).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
/// # Ok(()) }
/// ```
pub struct CircuitBreakerLayer<R: ?Sized = AnyResponse, B = CircuitBreaker> {
    /// `classifier_shorthands!` accesses this field by name.
    setup: ShardedArc<LayerState<R, B>>,
}

impl CircuitBreakerLayer {
    /// Creates a layer that sends every call through `breaker`.
    pub fn new(breaker: CircuitBreaker) -> Self {
        Self::from_parts(breaker, Classifier::new(), OpenMode::WaitOrReject)
    }

    /// Creates a layer that sends each call through the breaker of the key that `key` returns.
    ///
    /// The key is not known in `poll_ready`, so the service is always ready, and the response
    /// future waits for the readiness of the inner service.
    pub fn keyed<Req, K: Key>(
        breakers: CircuitBreakers<K>,
        key: impl Fn(&Req) -> K + Send + Sync + 'static,
    ) -> CircuitBreakerLayer<AnyResponse, ByKey<Req, K>> {
        CircuitBreakerLayer::from_parts(
            ByKey { breakers, key_fn: Arc::new(key) },
            Classifier::new(),
            OpenMode::WaitOrReject,
        )
    }
}

impl<R: ?Sized> CircuitBreakerLayer<R> {
    /// Makes `poll_ready` return `Pending` while the breaker would reject a call, so that
    /// `tower::balance` selects another endpoint. The task is woken when a probe is due.
    #[must_use]
    pub fn gating(self) -> Self {
        Self::from_parts(self.setup.scope.clone(), self.setup.classifier.clone(), OpenMode::Gate)
    }

    /// Rejects immediately even if the breaker would let a call wait.
    #[cfg(feature = "cycle")]
    pub(crate) fn without_waiting(self) -> Self {
        Self::from_parts(self.setup.scope.clone(), self.setup.classifier.clone(), OpenMode::Reject)
    }
}

impl<R: ?Sized, B: Clone> CircuitBreakerLayer<R, B> {
    pub(crate) fn from_parts(scope: B, classifier: Classifier<R>, mode: OpenMode) -> Self {
        Self { setup: ShardedArc::new(LayerState { scope, classifier, mode }) }
    }

    /// Sets the classifier that decides which results are failures. Replaces any earlier hooks.
    #[must_use]
    pub fn classifier<T: ?Sized>(self, classifier: Classifier<T>) -> CircuitBreakerLayer<T, B> {
        CircuitBreakerLayer::from_parts(self.setup.scope.clone(), classifier, self.setup.mode)
    }

    classifier_shorthands!(CircuitBreakerLayer, B);
}

impl<S: Clone, R: ?Sized, B> Layer<S> for CircuitBreakerLayer<R, B> {
    type Service = BreakerService<S, R, B>;

    fn layer(&self, inner: S) -> Self::Service {
        BreakerService::new(inner, self.setup.clone())
    }
}

impl<T: ?Sized, R: ?Sized, B: Clone> TakesClassifier<T> for CircuitBreakerLayer<R, B> {
    type Output = CircuitBreakerLayer<T, B>;

    fn take_classifier(self, classifier: &Classifier<T>) -> Self::Output {
        self.classifier(classifier.clone())
    }
}

impl<R: ?Sized, B> Clone for CircuitBreakerLayer<R, B> {
    fn clone(&self) -> Self {
        Self { setup: self.setup.clone() }
    }
}

opaque_debug!(CircuitBreakerLayer<R, B> where R: ?Sized);
