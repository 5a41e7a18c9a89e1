//! The retry layer and its options.

use std::sync::Arc;

use tower_layer::Layer;

use super::budget::RetryBudget;
use super::clone_strategy::{CloneRequest, RequestHooks};
use super::service::RetryService;
use super::shared::{RetryCore, Shared};
#[cfg(feature = "grpc")]
use super::throttle::Bucket;
use super::throttle::{DynBuckets, KeyedBuckets};
use crate::classify::{AnyResponse, Classifier, TakesClassifier, classifier_shorthands};
use crate::event::{Emitter, Event};
use crate::service::dispatch::{ReadyService, opaque_debug};
use crate::sync::bounded_map::Key;
use crate::sync::reloadable::Reloadable;
use crate::sync::sharded_arc::ShardedArc;

/// Retries `Transient` and `Throttled` outcomes within a [`RetryBudget`].
///
/// All clones of the layer, and all services that they wrap, share one throttle.
///
/// ```
/// use std::time::Duration;
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
/// use tower_ballast::{RetryBudget, RetryBudgetLayer};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let budget = RetryBudget::builder().attempt_timeout(Duration::from_millis(50)).build()?;
/// let service = ServiceBuilder::new()
///     .layer(RetryBudgetLayer::new(budget))
///     .service_fn(|()| std::future::pending::<Result<(), BoxError>>());
///
/// let error = service.oneshot(()).await.unwrap_err();
/// assert!(error.is_timeout());
/// assert_eq!(error.attempts(), 3);
/// # Ok(()) }
/// ```
pub struct RetryBudgetLayer<R: ?Sized = AnyResponse, Q = CloneRequest> {
    setup: ShardedArc<Shared<R, Q>>,
}

impl RetryBudgetLayer {
    /// Creates a layer that clones requests with [`Clone`].
    pub fn new(budget: RetryBudget) -> Self {
        Self::with_emitter(Emitter::new("retry"), budget)
    }

    /// Creates a layer that emits its events through `events`.
    pub(crate) fn with_emitter(events: Emitter, budget: RetryBudget) -> Self {
        let budget = Arc::new(Reloadable::new(budget));
        let core = RetryCore { budget, bucket: Arc::default(), keyed: None, events }.attach();
        Self::from_parts(core, Classifier::new(), CloneRequest)
    }
}

impl<R: ?Sized, Q> RetryBudgetLayer<R, Q> {
    fn from_parts(core: Arc<RetryCore>, classifier: Classifier<R>, clone_strategy: Q) -> Self
    where
        Q: Clone,
    {
        Self { setup: ShardedArc::new(Shared { core, classifier, clone_strategy }) }
    }

    /// Returns a layer that shares this layer's state and clones requests with `clone_strategy`.
    pub(crate) fn with_clone_strategy<Q2: Clone>(
        &self,
        clone_strategy: Q2,
    ) -> RetryBudgetLayer<R, Q2> {
        RetryBudgetLayer::from_parts(
            self.setup.core.clone(),
            self.setup.classifier.clone(),
            clone_strategy,
        )
    }

    /// Returns a layer with the same budget and listeners that uses `bucket` as its throttle.
    #[cfg(feature = "grpc")]
    pub(crate) fn with_bucket(&self, bucket: Arc<Bucket>) -> Self
    where
        Q: Clone,
    {
        let Shared { core, classifier, clone_strategy } = &*self.setup;
        Self::from_parts(
            RetryCore { bucket, ..RetryCore::clone(core) }.attach(),
            classifier.clone(),
            clone_strategy.clone(),
        )
    }

    /// Returns a handle that always reads the current budget.
    pub(crate) fn get_shared_budget(
        &self,
    ) -> Arc<crate::sync::reloadable::Reloadable<RetryBudget>> {
        self.setup.core.budget.clone()
    }

    /// Like `with_clone_strategy`, and exposes the strategy's `buckets` to registries.
    pub(crate) fn with_keyed_clone_strategy<Q2: Clone>(
        &self,
        clone_strategy: Q2,
        buckets: Arc<dyn DynBuckets>,
    ) -> RetryBudgetLayer<R, Q2> {
        let core = RetryCore { keyed: Some(buckets), ..RetryCore::clone(&self.setup.core) };
        RetryBudgetLayer::from_parts(core.attach(), self.setup.classifier.clone(), clone_strategy)
    }

    pub(crate) fn events(&self) -> &Emitter {
        &self.setup.core.events
    }

    #[cfg(any(feature = "http", feature = "cycle"))]
    pub(crate) fn budget(&self) -> RetryBudget {
        self.setup.core.budget.get()
    }

    /// Calls `listener` for each retry, and for each call on which the layer gives up.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.setup.core.events.subscribe(listener);
    }

    /// Replaces the budget of every service that this layer wraps. The throttle keeps its tokens,
    /// and calls in flight keep their deadline.
    pub fn set_budget(&self, budget: RetryBudget) {
        self.setup.core.budget.set(budget);
    }
}

impl<R: ?Sized, Q: Clone> RetryBudgetLayer<R, Q> {
    /// Sets the name used in events and logs. The default is `retry`.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        let Shared { core, classifier, clone_strategy } = &*self.setup;
        let core =
            RetryCore { events: core.events.renamed(name), ..RetryCore::clone(core) }.attach();
        Self::from_parts(core, classifier.clone(), clone_strategy.clone())
    }

    /// Sets the classifier that decides which outcomes are failures, replacing any earlier
    /// classification hooks.
    #[must_use]
    pub fn classifier<T: ?Sized>(self, classifier: Classifier<T>) -> RetryBudgetLayer<T, Q> {
        RetryBudgetLayer::from_parts(
            self.setup.core.clone(),
            classifier,
            self.setup.clone_strategy.clone(),
        )
    }

    classifier_shorthands!(RetryBudgetLayer, Q);
}

impl<R: ?Sized> RetryBudgetLayer<R> {
    /// Clones requests with `copy` instead of [`Clone`]. The layer calls `copy` before each attempt
    /// that another attempt could follow. Return `None` for a request that must not be sent again.
    #[must_use]
    pub fn clone_request<Req>(
        self,
        copy: impl Fn(&Req) -> Option<Req> + Send + Sync + 'static,
    ) -> RetryBudgetLayer<R, RequestHooks<Req>> {
        self.with_clone_strategy(RequestHooks { clone_request: Arc::new(copy), find_bucket: None })
    }

    /// Keeps a separate token bucket for each key, so that one failing endpoint cannot exhaust the
    /// retries of the others. Above 10,000 keys, the buckets with the most tokens are evicted.
    ///
    /// To combine this with [`clone_request`](Self::clone_request), call `clone_request` first.
    #[must_use]
    pub fn throttle_by<Req: Clone, K: Key>(
        self,
        key: impl Fn(&Req) -> K + Send + Sync + 'static,
    ) -> RetryBudgetLayer<R, RequestHooks<Req>> {
        self.clone_request(|request: &Req| Some(request.clone())).throttle_by(key)
    }
}

impl<R: ?Sized, Req> RetryBudgetLayer<R, RequestHooks<Req>> {
    /// Keeps a separate token bucket for each key, configured by the budget's throttle.
    #[must_use]
    pub fn throttle_by<K: Key>(self, key: impl Fn(&Req) -> K + Send + Sync + 'static) -> Self {
        let clone_request = self.setup.clone_strategy.clone_request.clone();
        let buckets = Arc::new(KeyedBuckets::new());
        let registered_buckets = buckets.clone();
        let find_bucket = move |request: &Req, lookup| buckets.get(|| key(request), lookup);
        self.with_keyed_clone_strategy(
            RequestHooks { clone_request, find_bucket: Some(Arc::new(find_bucket)) },
            registered_buckets,
        )
    }
}

impl<S: Clone, R: ?Sized, Q> Layer<S> for RetryBudgetLayer<R, Q> {
    type Service = RetryService<S, R, Q>;

    fn layer(&self, inner: S) -> Self::Service {
        RetryService { inner: ReadyService::new(inner), shared: self.setup.clone() }
    }
}

impl<T: ?Sized, R: ?Sized, Q: Clone> TakesClassifier<T> for RetryBudgetLayer<R, Q> {
    type Output = RetryBudgetLayer<T, Q>;

    fn take_classifier(self, classifier: &Classifier<T>) -> Self::Output {
        self.classifier(classifier.clone())
    }
}

impl<R: ?Sized, Q> Clone for RetryBudgetLayer<R, Q> {
    fn clone(&self) -> Self {
        Self { setup: self.setup.clone() }
    }
}

opaque_debug!(RetryBudgetLayer<R, Q> where R: ?Sized);
