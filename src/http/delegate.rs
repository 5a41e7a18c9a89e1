//! The options and accessors of `HttpLayer`, for the layers that wrap one.

/// Defines the builder methods and accessors of `HttpLayer` on a type that has an `HttpLayer` in
/// its field `layer` and implements `From<HttpLayer<BodyTimeoutLayer>>`.
macro_rules! delegate_to_http_layer {
    () => {
        /// Drops any assembled stack, so that a builder method can reconfigure the breakers in place.
        fn into_http_layer(self) -> HttpLayer<BodyTimeoutLayer> {
            self.layer
        }

        /// Sets the name in errors, events and logs.
        /// See [`HttpLayer::named`].
        pub fn named(self, name: impl Into<String>) -> Self {
            self.into_http_layer().named(name).into()
        }

        /// Sets the attempt limit, backoff, throttle and deadline.
        /// See [`HttpLayer::retry_budget`].
        pub fn retry_budget(self, budget: $crate::RetryBudget) -> Self {
            self.into_http_layer().retry_budget(budget).into()
        }

        /// Sets when a breaker opens and closes.
        /// See [`HttpLayer::breaker_config`].
        pub fn breaker_config(self, config: $crate::BreakerConfig) -> Self {
            self.into_http_layer().breaker_config(config).into()
        }

        /// Configures the rate limiter.
        /// See [`HttpLayer::rate_limit`].
        pub fn rate_limit(self, config: $crate::RateConfig) -> Self {
            self.into_http_layer().rate_limit(config).into()
        }

        /// Enables the adaptive concurrency limit, which is off by default.
        /// See [`HttpLayer::adaptive_limit`].
        pub fn adaptive_limit(self, config: $crate::LimitConfig) -> Self {
            self.into_http_layer().adaptive_limit(config).into()
        }

        /// Declares that the server has not processed a request to which it responds with 429.
        /// See [`HttpLayer::retry_writes_on_429`].
        pub fn retry_writes_on_429(self) -> Self {
            self.into_http_layer().retry_writes_on_429().into()
        }

        /// Uses `breakers` instead of creating them.
        /// See [`HttpLayer::with_breakers`].
        pub fn with_breakers(self, breakers: $crate::CircuitBreakers<String>) -> Self {
            self.into_http_layer().with_breakers(breakers).into()
        }

        /// Fails a response body whose reader has waited `timeout` for the next frame.
        /// See [`HttpLayer::body_idle_timeout`].
        pub fn body_idle_timeout(self, timeout: std::time::Duration) -> Self {
            self.into_http_layer().body_idle_timeout(timeout).into()
        }

        /// Keeps a breaker and a throttle for each value that `key` returns.
        /// See [`HttpLayer::key_by`].
        pub fn key_by<K: Into<String>>(
            self,
            key: impl Fn(&::http::request::Parts) -> K + Send + Sync + 'static,
        ) -> Self {
            self.into_http_layer().key_by(key).into()
        }

        /// Sets the limits on request bodies that are buffered for retries.
        /// See [`HttpLayer::replay_limits`].
        pub fn replay_limits(self, limits: $crate::http::ReplayLimits) -> Self {
            self.into_http_layer().replay_limits(limits).into()
        }

        /// Serves the last successful response when a GET fails.
        /// See [`HttpLayer::last_good`].
        pub fn last_good(self, last_good: $crate::http::LastGood) -> Self {
            self.into_http_layer().last_good(last_good).into()
        }

        /// Overrides the class of responses.
        /// See [`HttpLayer::classify_response`].
        pub fn classify_response<V: Into<$crate::Verdict>>(
            self,
            hook: impl Fn(::http::StatusCode, &::http::HeaderMap) -> Option<V> + Send + Sync + 'static,
        ) -> Self {
            self.into_http_layer().classify_response(hook).into()
        }

        /// Overrides the class of errors that have an `E` in their source chain.
        /// See [`HttpLayer::classify_error`].
        pub fn classify_error<E: std::error::Error + 'static, V: Into<$crate::Verdict>>(
            self,
            hook: impl Fn(&E) -> V + Send + Sync + 'static,
        ) -> Self {
            self.into_http_layer().classify_error(hook).into()
        }

        /// Returns the breakers, to inspect or control them.
        /// See [`HttpLayer::breakers`].
        pub fn breakers(&self) -> &$crate::CircuitBreakers<String> {
            self.layer.breakers()
        }

        /// Replaces the budget of every service that this layer wraps.
        /// See [`HttpLayer::set_budget`].
        pub fn set_budget(&self, budget: $crate::RetryBudget) {
            self.layer.set_budget(budget);
        }

        /// Calls `listener` for each retry, breaker state change and stale response.
        /// See [`HttpLayer::subscribe`].
        pub fn subscribe(&self, listener: impl Fn(&$crate::Event<'_>) + Send + Sync + 'static) {
            self.layer.subscribe(listener)
        }
    };
}
pub(super) use delegate_to_http_layer;
