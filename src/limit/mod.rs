//! Limits the rate and the concurrency of calls, to a fixed value or to a value learned from the
//! dependency's responses.
//!
//! See the guides to the [rate limiter](crate::guide::rate_limit) and the
//! [concurrency limiter](crate::guide::adaptive_limit).
//!
//! ```
//! use tower::{BoxError, ServiceBuilder, ServiceExt};
//! use tower_ballast::{AdaptiveLimit, AdaptiveLimitLayer, LimitConfig, RateLimiter, RateLimiterLayer};
//! use tower_ballast::{RetryBudget, RetryBudgetLayer};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), BoxError> {
//! let service = ServiceBuilder::new()
//!     .layer(RetryBudgetLayer::new(RetryBudget::network()))
//!     .layer(RateLimiterLayer::new(RateLimiter::adaptive("prices")))
//!     .layer(AdaptiveLimitLayer::new(AdaptiveLimit::new("prices", LimitConfig::default())))
//!     .service_fn(|symbol: &'static str| async move { Ok::<_, BoxError>(symbol.len()) });
//!
//! assert_eq!(service.oneshot("ACME").await?, 4);
//! # Ok(()) }
//! ```
//!
//! Add the limiters inside the retry layer, so that they see each attempt. A call waits in its
//! response future, and fails with [`Overloaded`](crate::ErrorKind::Overloaded) if it is not admitted.

// The path of a call: `service` starts a `future`, whose `passage` leads through both `limiter`s of
// a `set`. A limiter has a `gate` for each key, with a queue and an `algorithm`: `quota` or
// `concurrency`.

mod algorithm;
mod backlog;
mod component;
mod concurrency;
mod config;
mod future;
mod gate;
mod handle;
mod layer;
mod limiter;
mod noise;
mod pacing;
mod passage;
mod quota;
mod search;
mod selector;
mod service;
mod set;
#[cfg(feature = "serde")]
mod settings;
mod state;
mod table;
#[cfg(test)]
mod test_support;
mod trial;

pub use config::{LimitConfig, LimitConfigBuilder, RateConfig, RateConfigBuilder};
pub use future::LimitFuture;
pub use handle::{AdaptiveLimit, RateLimiter};
pub use layer::{AdaptiveLimitLayer, RateLimiterLayer};
pub use selector::{KeyFn, Unkeyed};
#[cfg(feature = "http")]
pub(crate) use selector::{Keys, Selector, hash_key};
pub use service::LimitService;
pub(crate) use {set::LimiterSet, state::LayerState};
