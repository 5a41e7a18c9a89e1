//! The named handles of the two limiters.

use std::sync::Arc;

use super::config::{LimitConfig, RateConfig};
use super::set::LimiterSet;
use crate::error::config::ConfigError;
use crate::event::Event;

/// Learns a quota from [`Throttled`](crate::Class::Throttled) outcomes, and spaces the calls so that
/// they stay within it. Clones share their state.
///
/// ```
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
/// use tower_ballast::{RateLimiter, RateLimiterLayer};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let service = ServiceBuilder::new()
///     .layer(RateLimiterLayer::new(RateLimiter::fixed("search", 10.0)?))
///     .service_fn(|()| async { Ok::<_, BoxError>(tokio::time::Instant::now()) });
///
/// let first_start = service.clone().oneshot(()).await?;
/// let second_start = service.oneshot(()).await?;
/// assert!((second_start - first_start).as_millis() >= 100);
/// # Ok(()) }
/// ```
#[doc(alias("rate limit", "quota"))]
#[derive(Clone, Debug)]
pub struct RateLimiter(pub(crate) Arc<LimiterSet>);

impl RateLimiter {
    /// Creates a limiter. `name` appears in errors, events and logs.
    pub fn new(name: impl Into<String>, config: RateConfig) -> Self {
        Self(LimiterSet::standalone(name.into(), config, LimitConfig::off()))
    }

    /// Creates a limiter that delays no call until calls are throttled.
    pub fn adaptive(name: impl Into<String>) -> Self {
        Self::new(name, RateConfig::default())
    }

    /// Creates a limiter that starts at most `calls_per_second` calls per second, and lowers that
    /// rate if calls are throttled.
    ///
    /// # Errors
    ///
    /// Fails if `calls_per_second` is not a positive, finite number.
    pub fn fixed(name: impl Into<String>, calls_per_second: f64) -> Result<Self, ConfigError> {
        Ok(Self::new(name, RateConfig::builder().max_rate(calls_per_second).build()?))
    }

    /// Returns the learned rate in calls per second, or `None` if no learned rate applies. With
    /// several keys, returns the lowest rate.
    pub fn learned_rate(&self) -> Option<f64> {
        self.0.rate.summarize().lowest_limit
    }

    /// Replaces the configuration and keeps the state.
    pub fn set_config(&self, config: RateConfig) {
        self.0.rate.config.set(config);
    }

    /// Calls `listener` when a learned rate is applied or lifted.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.0.events.subscribe(listener);
    }
}

/// An adaptive concurrency limiter. It finds the concurrency at which a dependency stops gaining
/// throughput, queues the excess calls briefly, and rejects the rest. Clones share their state.
///
/// ```
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
/// use tower_ballast::{AdaptiveLimit, AdaptiveLimitLayer, LimitConfig};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let limiter = AdaptiveLimit::new("database", LimitConfig::default());
/// let service = ServiceBuilder::new()
///     .layer(AdaptiveLimitLayer::new(limiter.clone()))
///     .service_fn(|()| async { Ok::<_, BoxError>(()) });
///
/// service.oneshot(()).await?;
/// assert_eq!(limiter.learned_limit(), None); // The dependency is not overloaded.
/// # Ok(()) }
/// ```
#[doc(alias("bulkhead", "concurrency limit", "load shedding"))]
#[derive(Clone, Debug)]
pub struct AdaptiveLimit(pub(crate) Arc<LimiterSet>);

impl AdaptiveLimit {
    /// Creates a limiter. `name` appears in errors, events and logs.
    pub fn new(name: impl Into<String>, config: LimitConfig) -> Self {
        Self(LimiterSet::standalone(name.into(), RateConfig::off(), config))
    }

    /// Returns the learned concurrency limit, or `None` if no learned limit applies. With several
    /// keys, returns the lowest limit.
    pub fn learned_limit(&self) -> Option<u32> {
        self.0.concurrency.summarize().lowest_limit.map(|limit| limit as u32)
    }

    /// Replaces the configuration and keeps the state.
    pub fn set_config(&self, config: LimitConfig) {
        self.0.concurrency.config.set(config);
    }

    /// Calls `listener` when a learned limit is applied or lifted.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.0.events.subscribe(listener);
    }
}
