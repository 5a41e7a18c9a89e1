//! The settings of the two limiters.

use std::time::Duration;

use crate::error::config::{ConfigError, require, require_nonzero_count};

/// The bounds on the calls that wait at a limiter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct QueueConfig {
    pub(super) max_wait: Duration,
    pub(super) max_waiters: u32,
}

/// Configures a [`RateLimiter`](super::RateLimiter). The default learns the quota, and lets up to
/// 10,000 calls wait for up to 30 s each.
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::{RateConfig, RateLimiter};
///
/// // 50 calls per second, in bursts of up to 10. A call waits for at most 2 s.
/// let config =
///     RateConfig::builder().max_rate(50.0).burst(10).max_wait(Duration::from_secs(2)).build()?;
/// let limiter = RateLimiter::new("search", config);
/// # Ok::<(), tower_ballast::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateConfig {
    pub(super) is_adaptive: bool,
    /// The fixed limit in calls per second.
    pub(super) max_rate: Option<f64>,
    pub(super) burst: u32,
    pub(super) queue: QueueConfig,
}

impl RateConfig {
    /// Returns a configuration that never delays a call.
    pub fn off() -> Self {
        Self { is_adaptive: false, ..Self::default() }
    }

    /// Returns a builder that starts from [`default()`](Self::default).
    pub fn builder() -> RateConfigBuilder {
        Self::default().to_builder()
    }

    /// Returns a builder that starts from this configuration.
    pub fn to_builder(self) -> RateConfigBuilder {
        RateConfigBuilder(self)
    }
}

impl Default for RateConfig {
    fn default() -> Self {
        let queue = QueueConfig { max_wait: Duration::from_secs(30), max_waiters: 10_000 };
        Self { is_adaptive: true, max_rate: None, burst: 1, queue }
    }
}

/// Builds a [`RateConfig`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RateConfigBuilder(RateConfig);

impl RateConfigBuilder {
    /// Sets a fixed limit in calls per second, which applies from the first call. `None` removes it.
    pub fn max_rate(mut self, calls_per_second: impl Into<Option<f64>>) -> Self {
        self.0.max_rate = calls_per_second.into();
        self
    }

    /// Sets how many calls may start at once under `max_rate` after an idle period. The default of 1
    /// spaces all calls evenly.
    pub fn burst(mut self, calls: u32) -> Self {
        self.0.burst = calls;
        self
    }

    /// Sets whether `Throttled` outcomes lower the rate and pause the calls.
    pub fn adaptive(mut self, is_adaptive: bool) -> Self {
        self.0.is_adaptive = is_adaptive;
        self
    }

    /// Sets the timeout for waiting in the queue. The deadline of an outer retry layer also ends
    /// the wait.
    pub fn max_wait(mut self, timeout: Duration) -> Self {
        self.0.queue.max_wait = timeout;
        self
    }

    /// Sets the number of waiting calls, over all keys, at which further calls are rejected.
    pub fn max_waiters(mut self, calls: u32) -> Self {
        self.0.queue.max_waiters = calls;
        self
    }

    /// Validates the configuration and returns it.
    ///
    /// # Errors
    ///
    /// Returns a [`ConfigError`] that names the first field that is out of range.
    pub fn build(self) -> Result<RateConfig, ConfigError> {
        if let Some(rate) = self.0.max_rate {
            let range = "from 0.000001 to 1,000,000,000 calls per second";
            require((1e-6..=1e9).contains(&rate), "max_rate", range, rate)?;
        }
        require_nonzero_count("burst", self.0.burst)?;
        Ok(self.0)
    }
}

/// Configures an [`AdaptiveLimit`](super::AdaptiveLimit). The default has no fixed maximum, and lets
/// up to 10,000 calls wait for up to 10 s each.
///
/// ```
/// use tower_ballast::{AdaptiveLimit, LimitConfig};
///
/// // A bulkhead: at most 16 calls in flight, and 100 more in the queue.
/// let config = LimitConfig::builder().adaptive(false).max_concurrency(16).max_waiters(100).build()?;
/// let limiter = AdaptiveLimit::new("database", config);
/// # Ok::<(), tower_ballast::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LimitConfig {
    pub(super) is_adaptive: bool,
    pub(super) max_concurrency: Option<u32>,
    pub(super) queue: QueueConfig,
}

impl LimitConfig {
    /// Returns a configuration that never delays a call.
    pub fn off() -> Self {
        Self { is_adaptive: false, ..Self::default() }
    }

    /// Returns a builder that starts from [`default()`](Self::default).
    pub fn builder() -> LimitConfigBuilder {
        Self::default().to_builder()
    }

    /// Returns a builder that starts from this configuration.
    pub fn to_builder(self) -> LimitConfigBuilder {
        LimitConfigBuilder(self)
    }
}

impl Default for LimitConfig {
    fn default() -> Self {
        let queue = QueueConfig { max_wait: Duration::from_secs(10), max_waiters: 10_000 };
        Self { is_adaptive: true, max_concurrency: None, queue }
    }
}

/// Builds a [`LimitConfig`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LimitConfigBuilder(LimitConfig);

impl LimitConfigBuilder {
    /// Sets a fixed limit on the calls in flight for each key, as a bulkhead. `None` removes it.
    #[doc(alias = "bulkhead")]
    pub fn max_concurrency(mut self, calls: impl Into<Option<u32>>) -> Self {
        self.0.max_concurrency = calls.into();
        self
    }

    /// Sets whether the limit adapts to the dependency's capacity. If false, only `max_concurrency`
    /// applies.
    pub fn adaptive(mut self, is_adaptive: bool) -> Self {
        self.0.is_adaptive = is_adaptive;
        self
    }

    /// Sets the timeout for waiting in the queue. Under sustained overload, calls are rejected much
    /// sooner. The deadline of an outer retry layer also ends the wait.
    pub fn max_wait(mut self, timeout: Duration) -> Self {
        self.0.queue.max_wait = timeout;
        self
    }

    /// Sets the number of waiting calls, over all keys, at which further calls are rejected.
    pub fn max_waiters(mut self, calls: u32) -> Self {
        self.0.queue.max_waiters = calls;
        self
    }

    /// Validates the configuration and returns it.
    ///
    /// # Errors
    ///
    /// Returns a [`ConfigError`] that names the first field that is out of range.
    pub fn build(self) -> Result<LimitConfig, ConfigError> {
        if let Some(calls) = self.0.max_concurrency {
            require_nonzero_count("max_concurrency", calls)?;
        }
        Ok(self.0)
    }
}
