use std::error::Error as StdError;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tower_layer::Layer;
use tower_service::Service;

use super::options::{LastResort, LastResortFuture, Options};
use super::service::LastGoodService;
use super::state::SharedState;
use super::store::{LastGoodStore, Limits};
use super::store_handle::StoreHandle;
use crate::classify::{AsResponse, Classifier, TakesClassifier};
use crate::error::BoxError;
use crate::error::class::Verdict;
use crate::event::{Emitter, Event};
use crate::service::dispatch::{CallFuture, opaque_debug};
use crate::sync::bounded_map::DEFAULT_CAPACITY;
use crate::sync::sharded_arc::ShardedArc;

/// Stores each successful response under a key, and returns it when a later call with that key
/// fails.
///
/// The key must include everything that the response depends on, **including the user**. Each
/// wrapped service has its own store, unless [`store`](Self::store) sets a shared store.
///
/// ```
/// use std::time::Duration;
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_ballast::LastGoodLayer;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let sensor = ServiceBuilder::new()
///     .layer(LastGoodLayer::latest().ttl(Duration::from_secs(60)))
///     .service_fn(|is_up: bool| async move { if is_up { Ok(21) } else { Err("no signal") } });
///
/// sensor.clone().oneshot(true).await?;
/// let served = sensor.oneshot(false).await?;
/// assert!(served.is_stale());
/// assert_eq!(served.into_inner(), 21);
/// # Ok(()) }
/// ```
#[doc(alias("cache", "fallback"))]
pub struct LastGoodLayer<Req, K, Res> {
    options: Options<Req, K, Res>,
    limits: Limits<K, Res>,
    store: Option<LastGoodStore<K, Res>>,
}

impl<Req, Res> LastGoodLayer<Req, (), Res> {
    /// Creates a layer that stores one value for all requests. Use it for a node with a single
    /// output, such as a sensor.
    pub fn latest() -> Self {
        Self::keyed(|_| ()).capacity(1)
    }
}

impl<Req, K: Hash + Eq, Res> LastGoodLayer<Req, K, Res> {
    /// Creates a layer that stores a value for each key that `extract_key` returns.
    pub fn keyed(extract_key: impl Fn(&Req) -> K + Send + Sync + 'static) -> Self {
        let options = Options {
            extract_key: Arc::new(extract_key),
            ttl: Duration::from_secs(5),
            only_while_open: false,
            classifier: Classifier::default(),
            last_resort: None,
            events: Emitter::new("last_good"),
        };
        Self { options, limits: Limits { capacity: DEFAULT_CAPACITY, weight: None }, store: None }
    }

    /// Sets the time for which a stored value can be served. The default is 5 s. Serving a value
    /// does not extend its TTL.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = ttl;
        self
    }

    /// Sets the maximum number of keys that each wrapped service stores. The default is 10,000. A
    /// capacity of 0 disables the store, so that only the last resort applies.
    #[must_use]
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.limits.capacity = capacity;
        self
    }

    /// Also limits the total weight of each wrapped service's values to `max_weight`. See
    /// [`LastGoodStore::weighted`].
    #[must_use]
    pub fn max_weight(
        mut self,
        max_weight: u64,
        weigh: impl Fn(&K, &Res) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.limits.weight = Some((max_weight, Arc::new(weigh)));
        self
    }

    /// Shares `store` among all services that this layer wraps. The limits of `store` replace those
    /// of the layer, and a key must have the same meaning for all of the services.
    ///
    /// A shared store is required if `layer` is called for each connection, as in axum.
    #[must_use]
    pub fn store(mut self, store: LastGoodStore<K, Res>) -> Self {
        self.store = Some(store);
        self
    }

    /// Falls back only for calls that a circuit breaker rejects. Other failures are returned to the
    /// caller.
    #[must_use]
    pub fn only_while_open(mut self) -> Self {
        self.options.only_while_open = true;
        self
    }

    /// Sets the last resort to `value`. The last resort applies if the store has no unexpired value
    /// for the key.
    #[must_use]
    pub fn or_value(self, value: Res) -> Self
    where
        Res: Clone + Send + Sync + 'static,
    {
        self.or_else(move |_| value.clone())
    }

    /// Sets the last resort to the result of calling `create_response` with the key.
    #[must_use]
    pub fn or_else(mut self, create_response: impl Fn(&K) -> Res + Send + Sync + 'static) -> Self {
        self.options.last_resort = Some(Arc::new(LastResort::Function(Box::new(create_response))));
        self
    }

    /// Sets the last resort to calling `service` with a clone of the request. Its response is not
    /// stored. If `service` also fails, the caller receives the original failure.
    #[must_use]
    pub fn or_service<S>(mut self, service: S) -> Self
    where
        S: Service<Req, Response = Res, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        Req: Clone + Send + 'static,
    {
        // The mutex makes the closure `Sync` even if `S` is not.
        let service = Mutex::new(service);
        let call = move |request| -> LastResortFuture<Res> {
            Box::pin(CallFuture::when_ready(service.lock().clone(), request))
        };
        let last_resort = LastResort::Service { clone_request: Req::clone, call: Box::new(call) };
        self.options.last_resort = Some(Arc::new(last_resort));
        self
    }

    /// Sets the name in events and logs. The default is `last_good`.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.options.events = self.options.events.renamed(name);
        self
    }

    pub(super) fn with_emitter(mut self, events: Emitter) -> Self {
        self.options.events = events;
        self
    }

    /// Creates the state of one service, with a new store unless the user has supplied one.
    pub(super) fn create_state(&self) -> ShardedArc<SharedState<Req, K, Res>> {
        let store =
            self.store.clone().unwrap_or_else(|| LastGoodStore::with_limits(self.limits.clone()));
        let options = self.options.clone();
        let store_handle = StoreHandle::attached(options.ttl, vec![store.usage()], &options.events);
        ShardedArc::new(SharedState { options, store, store_handle })
    }

    pub(crate) fn events(&self) -> &Emitter {
        &self.options.events
    }

    /// Calls `listener` for each response that comes from the store or the last resort.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.options.events.subscribe(listener);
    }

    /// Sets the classifier that determines which results are failures.
    #[must_use]
    pub fn classifier<R: AsResponse<Res> + ?Sized + 'static>(
        mut self,
        classifier: Classifier<R>,
    ) -> Self {
        self.options.classifier = classifier.for_response();
        self
    }

    /// Shorthand for [`Classifier::error`].
    #[must_use]
    pub fn classify_error<E: StdError + 'static, V: Into<Verdict>>(
        mut self,
        hook: impl Fn(&E) -> V + Send + Sync + 'static,
    ) -> Self {
        self.options.classifier = self.options.classifier.error(hook);
        self
    }

    /// Shorthand for [`Classifier::response`]. The other layers of the stack need the hook too.
    #[must_use]
    pub fn classify_response<V: Into<Verdict>>(
        mut self,
        hook: impl Fn(&Res) -> V + Send + Sync + 'static,
    ) -> Self {
        self.options.classifier = self.options.classifier.response(hook);
        self
    }
}

impl<S, Req, K> Layer<S> for LastGoodLayer<Req, K, S::Response>
where
    // These bounds repeat those of the `Service` impl, so that the compiler reports an unsatisfied
    // bound where the stack is built.
    S: Service<Req, Response: Clone, Error: Into<BoxError> + 'static>,
    K: Hash + Eq,
{
    type Service = LastGoodService<S, Req, K>;

    fn layer(&self, inner: S) -> Self::Service {
        LastGoodService::new(inner, self.create_state())
    }
}

impl<R, Req, K: Hash + Eq, Res> TakesClassifier<R> for LastGoodLayer<Req, K, Res>
where
    R: AsResponse<Res> + ?Sized + 'static,
{
    type Output = Self;

    fn take_classifier(self, classifier: &Classifier<R>) -> Self {
        self.classifier(classifier.clone())
    }
}

impl<Req, K, Res> Clone for LastGoodLayer<Req, K, Res> {
    fn clone(&self) -> Self {
        Self {
            options: self.options.clone(),
            limits: self.limits.clone(),
            store: self.store.clone(),
        }
    }
}

opaque_debug!(LastGoodLayer<Req, K, Res>);
