//! The layers of the two limiters, which differ only in the handle that they take.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use tower_layer::Layer;

use super::handle::{AdaptiveLimit, RateLimiter};
use super::selector::{KeyFn, Unkeyed};
use super::service::LimitService;
use super::state::LayerState;
use crate::classify::{AnyResponse, Classifier, TakesClassifier, classifier_shorthands};
use crate::service::dispatch::opaque_debug;
use crate::sync::sharded_arc::ShardedArc;

macro_rules! define_layer {
    ($(#[$doc:meta])* $layer:ident, $handle:ident) => {
        $(#[$doc])*
        pub struct $layer<R: ?Sized = AnyResponse, K = Unkeyed> {
            /// `classifier_shorthands!` accesses this field by name.
            setup: ShardedArc<LayerState<R, K>>,
        }

        impl $layer {
            /// Creates a layer whose calls all share one limit of `limiter`.
            pub fn new(limiter: $handle) -> Self {
                let state = LayerState { limiters: limiter.0, classifier: Classifier::new(), selector: Unkeyed };
                Self { setup: ShardedArc::new(state) }
            }

            /// Creates a layer with a separate limit for each value that `key` returns. Keys appear
            /// in errors and logs, so they must not be secret.
            pub fn keyed<Req, K: Hash + Debug>(
                limiter: $handle,
                key: impl Fn(&Req) -> K + Send + Sync + 'static,
            ) -> $layer<AnyResponse, KeyFn<Req, K>> {
                let selector = KeyFn { key_fn: Arc::new(key) };
                let state = LayerState { limiters: limiter.0, classifier: Classifier::new(), selector };
                $layer { setup: ShardedArc::new(state) }
            }
        }

        impl<R: ?Sized, K: Clone> $layer<R, K> {
            /// Sets the classifier that assigns the class of each outcome. Replaces any earlier hooks.
            #[must_use]
            pub fn classifier<T: ?Sized>(self, classifier: Classifier<T>) -> $layer<T, K> {
                let (limiters, selector) = (self.setup.limiters.clone(), self.setup.selector.clone());
                $layer { setup: ShardedArc::new(LayerState { limiters, classifier, selector }) }
            }

            classifier_shorthands!($layer, K);
        }

        impl<S, R: ?Sized, K> Layer<S> for $layer<R, K> {
            type Service = LimitService<S, R, K>;

            fn layer(&self, inner: S) -> Self::Service {
                LimitService::new(inner, self.setup.clone())
            }
        }

        impl<T: ?Sized, R: ?Sized, K: Clone> TakesClassifier<T> for $layer<R, K> {
            type Output = $layer<T, K>;

            fn take_classifier(self, classifier: &Classifier<T>) -> Self::Output {
                self.classifier(classifier.clone())
            }
        }

        impl<R: ?Sized, K> Clone for $layer<R, K> {
            fn clone(&self) -> Self {
                Self { setup: self.setup.clone() }
            }
        }

        opaque_debug!($layer<R, K> where R: ?Sized);
    };
}

define_layer!(
    /// Sends calls through a [`RateLimiter`]. Add it inside the retry layer, and give it a hook that
    /// classifies the dependency's rate limit as [`Throttled`](crate::Class::Throttled).
    ///
    /// ```
    /// use std::io;
    /// use tower_ballast::{Class, RateLimiter, RateLimiterLayer};
    ///
    /// let layer = RateLimiterLayer::new(RateLimiter::adaptive("search")).classify_error(
    ///     |error: &io::Error| match error.kind() {
    ///         io::ErrorKind::QuotaExceeded => Class::Throttled,
    ///         _ => Class::Transient,
    ///     },
    /// );
    /// ```
    RateLimiterLayer,
    RateLimiter
);

define_layer!(
    /// Sends calls through an [`AdaptiveLimit`]. Add it inside the retry layer.
    ///
    /// ```
    /// use tower::{BoxError, ServiceBuilder, ServiceExt};
    /// use tower_ballast::{AdaptiveLimit, AdaptiveLimitLayer, LimitConfig};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
    /// // Each tenant has at most 8 calls in flight.
    /// let limiter = AdaptiveLimit::new("tenants", LimitConfig::builder().max_concurrency(8).build()?);
    /// let service = ServiceBuilder::new()
    ///     .layer(AdaptiveLimitLayer::keyed(limiter, |tenant_id: &u32| *tenant_id))
    ///     .service_fn(|tenant_id: u32| async move { Ok::<_, BoxError>(tenant_id) });
    ///
    /// assert_eq!(service.oneshot(7).await?, 7);
    /// # Ok(()) }
    /// ```
    AdaptiveLimitLayer,
    AdaptiveLimit
);
