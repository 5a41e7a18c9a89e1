// The examples of the README and the guide need every feature, so their doctests run only with `full`.
#![cfg_attr(
    any(not(doctest), feature = "full"),
    doc = include_str!(concat!(env!("OUT_DIR"), "/README.md"))
)]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(clippy::disallowed_methods)]

pub mod breaker;
pub mod component;
#[cfg(feature = "http")]
pub mod credentials;
#[cfg(feature = "cycle")]
pub mod cycle;
#[cfg(feature = "redis")]
pub mod fleet;
#[cfg(feature = "grpc")]
pub mod grpc;
#[cfg(any(not(doctest), feature = "full"))]
pub mod guide;
#[cfg(feature = "health")]
pub mod health;
#[cfg(feature = "http")]
pub mod http;
pub mod last_good;
pub mod limit;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "persist")]
pub mod persist;
pub mod pipeline;
pub mod policy;
pub mod pool;
pub mod registry;
pub mod retry;
#[cfg(feature = "serde")]
pub mod settings;
#[cfg(feature = "testing")]
pub mod testing;

mod backoff;
mod classify;
mod error;
mod event;
mod service;
mod sync;
#[cfg(test)]
mod test_support;
mod tier;
mod time;
#[cfg(feature = "http")]
mod transport;

pub use backoff::Backoff;
pub use breaker::{
    BreakerConfig, BreakerService, CircuitBreaker, CircuitBreakerLayer, CircuitBreakers,
    CircuitState, Window,
};
pub use classify::{AnyResponse, Classifier};
pub use error::class::{Class, Verdict};
pub use error::config::ConfigError;
pub use error::{BoxError, Error, ErrorKind};
pub use event::{Coverage, Event, EventKind, GiveUpReason, Subscription};
pub use last_good::{LastGoodLayer, LastGoodService, LastGoodStore, Served};
pub use limit::{
    AdaptiveLimit, AdaptiveLimitLayer, LimitConfig, RateConfig, RateLimiter, RateLimiterLayer,
};
pub use pipeline::{CallError, Pipeline};
pub use policy::{
    FailureHandler, FailurePolicy, FailurePolicyLayer, PolicyService, PolicyState, Restart,
};
pub use pool::EndpointPool;
#[cfg(any(feature = "persist", feature = "redis"))]
pub use registry::stateful::Stateful;
pub use retry::{RetryBudget, RetryBudgetLayer, RetryService, Throttle};
pub use service::boxed::{BoxedService, box_service};
pub use sync::bounded_map::Key;
pub use tier::Tier;
