//! `HttpLayer`, which configures and assembles the last-good, breaker and retry layers.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode, Uri};
use tower_layer::{Identity, Layer};

use super::body_timeout::{BodyTimeout, BodyTimeoutLayer};
use super::breaker::{HttpBreaker, HttpBreakerLayer, HttpEosObserver, RequestKeyScope};
use super::connection::ProtocolHistory;
use super::endpoint::KeyBy;
use super::last_good::{Capture, HttpLastGood, HttpLastGoodLayer, OriginKind};
use super::layer_breakers::LayerBreakers;
use super::pools::Pools;
use super::retry::{HttpRetry, HttpRetryLayer};
use super::retry_config::{HttpRetryConfig, Role};
use crate::breaker::{BreakerConfig, CircuitBreakerLayer, CircuitBreakers, OpenMode};
use crate::error::class::Verdict;
use crate::error::config::ConfigError;
use crate::event::{Emitter, Event};
use crate::limit::{LayerState, LimitConfig, LimiterSet, RateConfig};
use crate::pool::EndpointPool;
use crate::retry::{KeyedBuckets, RetryBudget};
use crate::sync::sharded_arc::ShardedArc;
use crate::transport::body::ObservedBody;
use crate::transport::config::{BreakerSource, StackConfig};
use crate::transport::last_good::LastGood;
use crate::transport::replay::ReplayLimits;
use crate::transport::status::build_classifier;

/// A client inside an [`HttpLayer`].
pub type HttpService<S> = HttpLastGood<HttpBreaker<HttpRetry<S>>>;

/// A client inside an [`HttpLayer`] that has a [`body_idle_timeout`](HttpLayer::body_idle_timeout).
pub type BodyTimeoutService<S> = HttpLastGood<HttpBreaker<BodyTimeout<HttpRetry<S>>>>;

/// Adds retries and a breaker for each origin to an HTTP client, with the `network` presets.
///
/// The layer retries only requests that are safe to repeat, and replays their bodies within
/// [`ReplayLimits`]. The client must accept a [`Replay`](super::Replay) body; hyper's client infers
/// that type.
///
/// Clones, and all clients that they wrap, share the breakers and throttles. `named`,
/// `breaker_config` and `retry_budget` affect only the value that they are called on, which then
/// stops sharing them. `T` changes when a [`body_idle_timeout`](Self::body_idle_timeout) is set.
///
/// ```
/// use http::{Request, Response};
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_ballast::http::{Attempt, HttpLayer};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// // A mock client that responds with 503 to the first attempt.
/// let client = ServiceBuilder::new().layer(HttpLayer::new()).service_fn(|request: Request<_>| {
///     let status = if request.extensions().get::<Attempt>().is_some() { 200 } else { 503 };
///     std::future::ready(Response::builder().status(status).body(String::new()))
/// });
///
/// let request = Request::get("http://localhost/prices").body(String::new())?;
/// assert_eq!(client.oneshot(request).await?.status(), 200);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct HttpLayer<T = Identity> {
    config: StackConfig<StatusCode>,
    pub(crate) key_by: KeyBy,
    /// The throttle bucket of each key.
    buckets: Arc<KeyedBuckets<String>>,
    pub(super) role: Role,
    pub(super) may_follow_redirects: bool,
    has_body_timeout: bool,
    breakers: Arc<LayerBreakers>,
    limiters: Arc<LimiterSet>,
    pools: Pools,
    has_user_rate_limit: bool,
    retries_writes_on_429: bool,
    deadline_header: Option<Arc<HeaderName>>,
    body_timeout: T,
    pub(crate) events: Emitter,
}

impl HttpLayer {
    /// Creates a layer named `http`, with [`RetryBudget::network`] and [`BreakerConfig::network`].
    pub fn new() -> Self {
        let events = Emitter::new("http");
        let budget = RetryBudget { is_layer_default: true, ..RetryBudget::network() };
        let config = StackConfig::new(&events, budget);
        Self {
            key_by: KeyBy::default(),
            buckets: Arc::new(KeyedBuckets::new()),
            role: Role::Client,
            may_follow_redirects: true,
            has_body_timeout: false,
            breakers: LayerBreakers::new(&events, &config.breaker_source),
            limiters: config.create_limiters(&events),
            pools: Pools::default(),
            has_user_rate_limit: false,
            retries_writes_on_429: false,
            deadline_header: None,
            config,
            body_timeout: Identity::new(),
            events,
        }
    }
}

impl<T: Clone> HttpLayer<T> {
    /// Sets the name in errors, events and logs.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.events = self.events.renamed(name);
        self.breakers = self.breakers.rename(&self.events, &self.config.breaker_source);
        self.limiters = self.config.create_limiters(&self.events);
        let budget = self.config.retry.budget();
        self.retry_budget(budget)
    }

    /// Sets the attempt limit, backoff and throttle, and the deadline for the response head.
    #[doc(alias = "timeout")]
    pub fn retry_budget(mut self, budget: RetryBudget) -> Self {
        self.config.replace_retry_layer(&self.events, budget);
        self.buckets = Arc::new(KeyedBuckets::new());
        self
    }

    /// Sets when a breaker opens and closes.
    pub fn breaker_config(mut self, config: BreakerConfig) -> Self {
        self.config.breaker_source = BreakerSource::Config(Box::new(config));
        self.breakers = self.breakers.reconfigure(&self.events, config);
        self
    }

    /// Configures the rate limiter, which by default learns the quota of each origin, credential and
    /// route from 429 responses. A fixed rate applies to each origin.
    pub fn rate_limit(mut self, config: RateConfig) -> Self {
        self.config.rate_limit = config;
        self.has_user_rate_limit = true;
        self.limiters = self.config.create_limiters(&self.events);
        self
    }

    /// Enables the adaptive concurrency limit, which limits the calls in flight to each origin or
    /// [key](Self::key_by) when additional calls would only queue inside the server. It is off by
    /// default.
    pub fn adaptive_limit(mut self, config: LimitConfig) -> Self {
        self.config.adaptive_limit = config;
        self.limiters = self.config.create_limiters(&self.events);
        self
    }

    /// Declares that the server has not processed a request to which it responds with 429. A POST
    /// is then retried after a 429. Other statuses still do not cause a POST to be retried.
    pub fn retry_writes_on_429(mut self) -> Self {
        self.retries_writes_on_429 = true;
        self
    }

    /// Sets the header `name` of each attempt to the whole milliseconds that remain until the
    /// attempt times out, so that the server can stop at the same time. If the request has a
    /// smaller number in that header, or the attempt has no timeout, the header is unchanged.
    pub fn deadline_header(mut self, name: HeaderName) -> Self {
        self.deadline_header = Some(Arc::new(name));
        self
    }

    /// Sends the requests for `origin`, such as `http://prices`, to the endpoints of `pool`. An
    /// endpoint replaces the scheme, host and port of a request, and its path is a prefix.
    ///
    /// # Errors
    ///
    /// Fails if `origin` is not a scheme and a host, or if an endpoint has a query or no host.
    pub fn with_pool(mut self, origin: &str, pool: EndpointPool<Uri>) -> Result<Self, ConfigError> {
        self.pools.insert(origin, pool.clone())?;
        self.events.add_child(pool.emitter());
        Ok(self)
    }

    /// Uses `breakers` instead of creating them, so that you can set their capacity or share them.
    pub fn with_breakers(mut self, breakers: CircuitBreakers<String>) -> Self {
        self.config.set_user_breakers(&self.events, breakers);
        self.breakers = LayerBreakers::new(&self.events, &self.config.breaker_source);
        self
    }

    /// Fails a response body whose reader has waited `timeout` for the next frame. The breaker
    /// counts that as a failure, and the connection is not reused. By default there is no timeout,
    /// because an event stream may be idle for a long time.
    ///
    /// The error type of the body becomes [`Error`](crate::Error).
    #[doc(alias = "read_timeout")]
    pub fn body_idle_timeout(self, timeout: Duration) -> HttpLayer<BodyTimeoutLayer> {
        HttpLayer {
            config: self.config,
            key_by: self.key_by,
            buckets: self.buckets,
            role: self.role,
            may_follow_redirects: self.may_follow_redirects,
            has_body_timeout: true,
            breakers: self.breakers,
            limiters: self.limiters,
            pools: self.pools,
            has_user_rate_limit: self.has_user_rate_limit,
            retries_writes_on_429: self.retries_writes_on_429,
            deadline_header: self.deadline_header,
            body_timeout: BodyTimeoutLayer(timeout),
            events: self.events,
        }
    }

    /// Declares that no inner service follows redirects, so that a POST is retried when
    /// the server refuses its stream.
    ///
    /// This call is unnecessary if the layer wraps hyper-util's client directly, or through layers
    /// that return its future, such as `map_request`.
    pub fn without_redirects(mut self) -> Self {
        self.may_follow_redirects = false;
        self
    }

    /// Keeps a breaker and a throttle for each key, instead of each [`origin`](super::origin).
    ///
    /// Keys appear in errors and logs. Use a route, not a path with identifiers or secrets in it.
    pub fn key_by<K: Into<String>>(
        mut self,
        key: impl Fn(&Parts) -> K + Send + Sync + 'static,
    ) -> Self {
        self.key_by = KeyBy::from_hook(move |parts| key(parts).into());
        self
    }

    /// Sets the limits on request bodies that are buffered for retries.
    pub fn replay_limits(mut self, limits: ReplayLimits) -> Self {
        self.config.set_replay_limits(limits);
        self
    }

    /// Serves the last successful response when a GET fails. Each wrapped client has its own cache.
    pub fn last_good(mut self, last_good: LastGood) -> Self {
        self.config.last_good = Some(last_good);
        self
    }

    /// Overrides the class of responses. If `hook` returns `None`, the default class applies.
    /// `Retry-After` is honoured in both cases.
    pub fn classify_response<V: Into<Verdict>>(
        mut self,
        hook: impl Fn(StatusCode, &HeaderMap) -> Option<V> + Send + Sync + 'static,
    ) -> Self {
        self.config.class_overrides.set_response_hook(hook);
        self
    }

    /// Overrides the class of errors that have an `E` in their source chain. The class does not
    /// make a non-repeatable request repeatable.
    pub fn classify_error<E: StdError + 'static, V: Into<Verdict>>(
        mut self,
        hook: impl Fn(&E) -> V + Send + Sync + 'static,
    ) -> Self {
        self.config.class_overrides.add_error_hook(hook);
        self
    }

    /// Returns the breakers, keyed by origin or by `key_by`, to inspect or control them.
    pub fn breakers(&self) -> &CircuitBreakers<String> {
        self.breakers.expose()
    }

    /// Replaces the budget of every client that this layer wraps. The throttles keep their token
    /// counts.
    pub fn set_budget(&self, budget: RetryBudget) {
        self.config.retry.set_budget(budget);
    }

    /// Calls `listener` for each retry, breaker state change and stale response.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.events.subscribe(listener);
    }

    /// Returns the last-good layer, the outermost of the three parts, for use in a custom stack.
    /// Unless [`last_good`](Self::last_good) is set, it forwards every call unchanged.
    pub fn last_good_layer(&self) -> HttpLastGoodLayer {
        HttpLastGoodLayer::new(
            self.config.last_good.clone(),
            build_classifier(&self.config.class_overrides),
            self.events.clone(),
            self.get_origin_kind(),
        )
    }

    fn get_origin_kind(&self) -> OriginKind {
        match self.role {
            Role::Server => OriginKind::Handler,
            #[cfg(feature = "reqwest")]
            Role::Reqwest
                if self.may_follow_redirects
                    && super::reqwest::cookie_support::has_cookie_support() =>
            {
                OriginKind::ClientWithHiddenCookies
            }
            _ => OriginKind::Client,
        }
    }

    /// Returns the breaker layer, the middle part of the stack.
    pub fn breaker_layer(&self) -> HttpBreakerLayer {
        let endpoints = RequestKeyScope {
            owner: self.breakers.clone(),
            key_by: self.key_by.clone(),
            budget: self.config.retry.get_shared_budget(),
        };
        HttpBreakerLayer(CircuitBreakerLayer::from_parts(
            endpoints,
            build_classifier(&self.config.class_overrides),
            OpenMode::WaitOrReject,
        ))
    }

    /// Returns the retry layer, the innermost part of the stack.
    pub fn retry_layer(&self) -> HttpRetryLayer<T> {
        let retry_config = HttpRetryConfig {
            recorder: self.config.recorder.clone(),
            key_by: self.key_by.clone(),
            buckets: self.buckets.clone(),
            pools: self.pools.clone(),
            protocols: ProtocolHistory::new(),
            role: self.role,
            may_follow_redirects: self.may_follow_redirects,
            has_body_timeout: self.has_body_timeout,
            retries_writes_on_429: self.retries_writes_on_429,
            deadline_header: self.deadline_header.clone(),
        };
        let retry = self.config.retry.with_keyed_clone_strategy(retry_config, self.buckets.clone());
        let classifier = build_classifier(&self.config.class_overrides);
        HttpRetryLayer {
            retry: retry.classifier(classifier.clone()),
            limits: ShardedArc::new(LayerState {
                limiters: self.limiters.clone(),
                classifier,
                selector: self.key_by.clone(),
            }),
            body_timeout: self.body_timeout.clone(),
        }
    }

    #[cfg(any(feature = "serde", feature = "health"))]
    pub(crate) fn settings_schema(&self) -> crate::event::SettingsSchema {
        fn is_origin_or_route(key: &str) -> bool {
            let is_origin =
                crate::service::origin::parse_origin(key).is_ok_and(|origin| origin == key);
            // Accept routes too, because the layer may be converted to an `AxumLayer` later.
            is_origin || key.starts_with('/') || key == "fallback"
        }

        let keys = crate::event::KeyValidator {
            fits: if self.key_by.is_origin() { is_origin_or_route } else { |_| true },
            problem: "must be an origin such as \"https://example.com\": in lower case, with no \
                      default port, path or trailing slash",
        };
        let breakers = self.config.breaker_source.get_user_breakers().is_none().then_some(keys);
        crate::event::SettingsSchema { breakers, stores: self.config.last_good.is_some() }
    }

    /// Returns the three parts of the stack, outermost first.
    pub(super) fn build_stack(&self) -> Stack<T> {
        (self.last_good_layer(), self.breaker_layer(), self.retry_layer())
    }

    /// Configures the layer for inbound requests. `key` applies unless the user has called
    /// `key_by`.
    #[cfg(feature = "axum")]
    pub(super) fn into_server_layer(mut self, key: fn(&Parts) -> String) -> Self {
        self.role = Role::Server;
        self.deadline_header = None;
        // A handler's 429 is meant for its client, and must not delay the requests of others.
        if !self.has_user_rate_limit {
            self = self.rate_limit(RateConfig::off());
        }
        if self.key_by.is_origin() { self.key_by(key) } else { self }
    }
}

pub(super) type Stack<T> = (HttpLastGoodLayer, HttpBreakerLayer, HttpRetryLayer<T>);

impl Default for HttpLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Clone, T: Layer<HttpRetry<S>, Service: Clone> + Clone> Layer<S> for HttpLayer<T> {
    type Service = HttpLastGood<HttpBreaker<T::Service>>;

    fn layer(&self, inner: S) -> Self::Service {
        self.build_stack().layer(inner)
    }
}

impl<T> fmt::Debug for HttpLayer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.breakers.breakers.name();
        f.debug_struct("HttpLayer").field("name", &name).finish_non_exhaustive()
    }
}

/// The response body of an [`HttpService`] whose client returns bodies of type `B`. It yields the
/// frames and errors of `B`, or a cached body.
pub type ResponseBody<B> = ObservedBody<ObservedBody<B, HttpEosObserver>, Capture>;
