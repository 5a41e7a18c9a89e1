//! `GrpcLayer`, which configures and assembles last-good, the breaker and the retry layer.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tonic::Code;
use tower_layer::Layer;

use super::breaker::{BreakerScope, ChannelBreakers, Timeouts};
use super::last_good::MethodCache;
use super::methods::{ByMethod, normalize_method_key};
use super::pool::{PooledChannel, RouterFactory};
use super::request_policy::GrpcRetryConfig;
use super::retry::{ByMethodAndCredential, GrpcRetry};
use super::service::GrpcService;
use super::service_config::ServiceConfig;
use super::status::build_classifier;
use crate::breaker::{BreakerConfig, CircuitBreakerLayer, CircuitBreakers, OpenMode};
use crate::error::class::Verdict;
use crate::error::config::ConfigError;
use crate::event::{Emitter, Event};
use crate::limit::{LayerState, LimitConfig, RateConfig};
use crate::pool::EndpointPool;
use crate::retry::RetryBudget;
use crate::sync::sharded_arc::ShardedArc;
use crate::transport::config::{BreakerSource, StackConfig};
use crate::transport::last_good::LastGood;
use crate::transport::replay::ReplayLimits;

/// Adds retries, a breaker and one deadline to a tonic channel, with the `network` presets.
///
/// The layer retries only calls that the server has not processed, unless the method is declared
/// [`idempotent`](Self::idempotent). It sets no default deadline, so streams may stay open.
///
/// A request does not identify its destination, so each wrapped channel has its own breakers,
/// throttle and cached responses. Clones of the wrapped channel share them.
///
/// ```no_run
/// use std::time::Duration;
/// use tonic::transport::Channel;
/// use tower::Layer;
/// use tower_ballast::{RetryBudget, grpc::GrpcLayer};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let budget = RetryBudget::network().to_builder().deadline(Duration::from_secs(5)).build()?;
/// let channel = GrpcLayer::new()
///     .idempotent("/shop.Prices/Get")
///     .retry_budget(budget)
///     .layer(Channel::from_static("http://localhost:50051").connect_lazy());
/// // Pass `channel` to a generated client: `PricesClient::new(channel)`.
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct GrpcLayer {
    config: StackConfig<Code, ByMethod<LastGood>>,
    retry_config: GrpcRetryConfig,
    idle_timeout: Duration,
    scope: BreakerScope,
    pub(crate) events: Emitter,
}

impl GrpcLayer {
    /// Creates a layer named `grpc`, with [`RetryBudget::network`] and [`BreakerConfig::network`].
    pub fn new() -> Self {
        Self::with_service_config(ServiceConfig::default())
    }

    /// Creates a layer from the `timeout`, `retryPolicy`, `hedgingPolicy` and `retryThrottling` of
    /// a [service config](https://grpc.io/docs/guides/service-config/). Other fields are ignored.
    ///
    /// # Errors
    ///
    /// Returns an error that names the first invalid field, such as
    /// `methodConfig[0].retryPolicy.maxAttempts`.
    pub fn from_service_config(json: impl AsRef<str>) -> Result<Self, ConfigError> {
        ServiceConfig::parse(json.as_ref()).map(Self::with_service_config)
    }

    fn with_service_config(config: ServiceConfig) -> Self {
        let throttle = config.throttle.or(RetryBudget::network().throttle);
        let events = Emitter::new("grpc");
        Self {
            config: StackConfig::new(&events, RetryBudget { throttle, ..RetryBudget::network() }),
            retry_config: GrpcRetryConfig { config, ..Default::default() },
            idle_timeout: Duration::MAX,
            scope: BreakerScope::default(),
            events,
        }
    }

    /// Sets the name in errors, events and logs.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.events = self.events.renamed(name);
        self.config.replace_retry_layer(&self.events, self.config.retry.budget());
        self
    }

    /// Declares that `/package.Service/Method`, or every method of `/package.Service/`, is safe to
    /// run twice. Such a method is also retried on UNAVAILABLE, RESOURCE_EXHAUSTED and transport
    /// failures, and may be hedged. A policy in the service config takes precedence.
    pub fn idempotent(mut self, method: impl AsRef<str>) -> Self {
        self.retry_config.idempotent.insert(normalize_method_key(method.as_ref()), ());
        self
    }

    /// Sets the attempt limit, backoff, throttle and timeouts. The service config takes precedence.
    ///
    /// A deadline or an attempt timeout is sent to the server in `grpc-timeout`, so it also ends
    /// streams. For that reason the deadline of [`RetryBudget::network`] does not apply here.
    #[doc(alias = "timeout")]
    pub fn retry_budget(mut self, budget: RetryBudget) -> Self {
        let budget = RetryBudget {
            throttle: self.retry_config.config.throttle.or(budget.throttle),
            ..budget
        };
        self.config.replace_retry_layer(&self.events, budget);
        self
    }

    /// Ends a response stream with DEADLINE_EXCEEDED when its reader has waited `timeout` for more
    /// data, which counts as a failure for the breaker. By default there is no timeout.
    pub fn body_idle_timeout(self, timeout: Duration) -> Self {
        Self { idle_timeout: timeout, ..self }
    }

    /// Sets when a breaker opens and closes.
    pub fn breaker_config(mut self, config: BreakerConfig) -> Self {
        self.config.breaker_source = BreakerSource::Config(Box::new(config));
        self
    }

    /// Configures the rate limiter, which by default learns the quota of each method and credential
    /// from RESOURCE_EXHAUSTED. A fixed rate applies to each channel.
    pub fn rate_limit(mut self, config: RateConfig) -> Self {
        self.config.rate_limit = config;
        self
    }

    /// Enables the adaptive concurrency limit, which limits the calls in flight on each channel
    /// when additional calls would only queue inside the server. It is off by default.
    pub fn adaptive_limit(mut self, config: LimitConfig) -> Self {
        self.config.adaptive_limit = config;
        self
    }

    /// Sets which calls share a breaker.
    pub fn breaker_scope(self, scope: BreakerScope) -> Self {
        Self { scope, ..self }
    }

    /// Uses `breakers` for every channel that this layer wraps, instead of creating them.
    pub fn with_breakers(mut self, breakers: CircuitBreakers<String>) -> Self {
        self.config.set_user_breakers(&self.events, breakers);
        self
    }

    /// Sets the limits on request bodies that are buffered for retries. A call that exceeds them is
    /// not retried.
    pub fn replay_limits(mut self, limits: ReplayLimits) -> Self {
        self.config.set_replay_limits(limits);
        self
    }

    /// Overrides the class of a `grpc-status` from the server. `hook` receives the code and the
    /// headers or trailers that contain it. If it returns `None`, the default class applies.
    ///
    /// The class applies to the breaker and to last-good. It also decides whether an
    /// [`idempotent`](Self::idempotent) method is retried, unless the service config has a policy for
    /// that method. `hook` may be called more than once for one response.
    pub fn classify_response<V: Into<Verdict>>(
        mut self,
        hook: impl Fn(Code, &HeaderMap) -> Option<V> + Send + Sync + 'static,
    ) -> Self {
        self.config.class_overrides.set_response_hook(hook);
        self
    }

    /// Overrides the class of channel errors that have an `E` in their source chain. The class does
    /// not make a non-idempotent method repeatable, and a delay in the verdict is ignored.
    pub fn classify_error<E: StdError + 'static, V: Into<Verdict>>(
        mut self,
        hook: impl Fn(&E) -> V + Send + Sync + 'static,
    ) -> Self {
        self.config.class_overrides.add_error_hook(hook);
        self
    }

    /// Serves the last successful response to the same request when a call of the **unary**
    /// `method` fails. A stale response has a [`Stale`](super::Stale) extension. If `method` names
    /// a whole service, it is ignored and a warning is logged.
    pub fn last_good(mut self, method: impl AsRef<str>, last_good: LastGood) -> Self {
        let method = normalize_method_key(method.as_ref());
        if method.ends_with('/') {
            // The service's streaming responses would be buffered until they end.
            tracing::warn!(target: "tower_ballast", method, "`last_good` was ignored: it needs a method, not a service");
        } else {
            self.config.last_good.get_or_insert_default().insert(method, last_good);
        }
        self
    }

    /// Returns the breakers from [`with_breakers`](Self::with_breakers), which all wrapped channels
    /// share. Returns `None` if each channel has its own; use [`GrpcService::breakers`] for those.
    pub fn breakers(&self) -> Option<&CircuitBreakers<String>> {
        self.config.breaker_source.get_user_breakers()
    }

    /// Wraps a pool of channels, as `layer` wraps one channel. Each attempt goes to a healthy
    /// channel, and an [`idempotent`](Self::idempotent) method is hedged on another one.
    pub fn layer_pool<S: Send + Sync + 'static>(
        &self,
        pool: EndpointPool<S>,
    ) -> GrpcService<PooledChannel<S>> {
        self.events.add_child(pool.emitter());
        let mut layer = self.clone();
        layer.retry_config.router_factory = Some(RouterFactory::new(pool));
        layer.layer(PooledChannel::new())
    }

    /// Replaces the budget of every channel that this layer wraps. The throttles keep their token
    /// counts.
    pub fn set_budget(&self, budget: RetryBudget) {
        self.config.retry.set_budget(budget);
    }

    /// Calls `listener` for each retry, breaker state change and stale response.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.events.subscribe(listener);
    }

    #[cfg(any(feature = "serde", feature = "health"))]
    pub(crate) fn settings_schema(&self) -> crate::event::SettingsSchema {
        let (fits, problem): (fn(&str) -> bool, _) = match self.scope {
            BreakerScope::Channel => {
                (|_| false, "a channel has one breaker, unless its `breaker_scope` is set")
            }
            BreakerScope::Service => {
                (|key| !key.contains('/'), r#"must be a service, such as "package.Service""#)
            }
            BreakerScope::Method => (
                |key| key.starts_with('/') && !key.ends_with('/') && key.matches('/').count() == 2,
                r#"must be a method, such as "/package.Service/Method""#,
            ),
        };
        let breakers =
            self.breakers().is_none().then_some(crate::event::KeyValidator { fits, problem });
        crate::event::SettingsSchema { breakers, stores: self.config.last_good.is_some() }
    }
}

impl Default for GrpcLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Clone> Layer<S> for GrpcLayer {
    type Service = GrpcService<S>;

    fn layer(&self, channel: S) -> GrpcService<S> {
        let breakers = self.config.breaker_source.get_or_create_breakers(&self.events);
        let timeouts = Timeouts {
            budget: self.config.retry.get_shared_budget(),
            service_config: self.retry_config.config.clone(),
        };
        let scoped = ChannelBreakers::new(breakers, self.scope, timeouts);
        let classifier = build_classifier(&self.config.class_overrides);
        let hook = &self.config.class_overrides.response;
        let retry_config = GrpcRetryConfig { hook: hook.clone(), ..self.retry_config.clone() };
        let retry =
            self.config.retry.with_clone_strategy(retry_config).classifier(classifier.clone());
        let limits = LayerState {
            limiters: self.config.create_limiters(&self.events),
            classifier: classifier.clone(),
            selector: ByMethodAndCredential,
        };
        let retry = GrpcRetry::new(
            channel,
            &retry,
            limits,
            self.config.recorder.clone(),
            self.idle_timeout,
        );
        let create_cache = |settings: &LastGood| {
            Arc::new(MethodCache::new(settings.clone(), self.events.clone(), hook.clone()))
        };
        GrpcService {
            inner: CircuitBreakerLayer::from_parts(scoped, classifier, OpenMode::WaitOrReject)
                .layer(retry),
            hook: hook.clone(),
            caches: self
                .config
                .last_good
                .as_ref()
                .map(|methods| ShardedArc::new(methods.map(create_cache))),
        }
    }
}

impl fmt::Debug for GrpcLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcLayer")
            .field("name", &self.events.label().name())
            .finish_non_exhaustive()
    }
}
