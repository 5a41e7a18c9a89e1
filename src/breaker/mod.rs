//! Rejects calls to a failing dependency with a circuit breaker, and probes the dependency until it
//! recovers.
//!
//! See the [guide](crate::guide::breaker) for the trip rules and all options.
//!
//! ```
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitState, ErrorKind};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let breaker = CircuitBreaker::new("prices", BreakerConfig::default());
//! let service = ServiceBuilder::new()
//!     .layer(CircuitBreakerLayer::new(breaker.clone()))
//!     .service_fn(|()| async { Err::<(), _>("no route to host") });
//!
//! for _ in 0..5 {
//!     assert_eq!(service.clone().oneshot(()).await.unwrap_err().kind(), ErrorKind::Inner);
//! }
//! assert_eq!(breaker.state(), CircuitState::Open);
//! assert_eq!(service.oneshot(()).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
//! # }
//! ```
//!
//! # States
//!
//! ```text
//!             a trip rule is met            the cooldown elapses
//! ┌────────┐  or force_open()     ┌──────┐                       ┌──────────┐
//! │        │ ───────────────────▶ │      │ ────────────────────▶ │          │
//! │ Closed │                      │ Open │                       │ HalfOpen │
//! │        │ ◀─────────────────── │      │ ◀──────────────────── │          │
//! └────────┘       reset()        └──────┘  a probe fails or is  └──────────┘
//!      ▲                                    slow, or force_open()      │
//!      │                                                               │
//!      └───────────────────────────────────────────────────────────────┘
//!          `success_threshold` consecutive probes succeed, or reset()
//! ```
//!
//! - **Closed:** calls are admitted, and their outcomes are checked against the trip rules.
//! - **Open:** calls are rejected with [`CircuitOpen`](crate::ErrorKind::CircuitOpen). After
//!   `force_open`, or with `manual_reset`, the cooldown does not elapse until `reset` is called.
//! - **HalfOpen:** calls are admitted as probes while one of the `max_probes` slots is free, and
//!   are rejected otherwise. A probe is not retried.
//!
//! With [`BreakerConfig::network`], an open breaker rejects only the calls that recent failures
//! predict to fail, and the calls of a batch or loop wait for a recovery.
//!
//! With [`pace_probes`](BreakerConfigBuilder::pace_probes), probes overlap, so a probe that
//! succeeds after another has failed can also close an open breaker.

// The path of a call: `service` starts a `future`, which asks the `group` for admission and keeps
// a `guard` until the outcome is recorded. The group finds the key's `circuit`, and locks its
// `machine` only if the circuit's atomic summary is not sufficient.

mod circuit;
mod component;
mod config;
mod dyn_group;
mod erased;
mod failed_routes;
mod future;
mod group;
mod guard;
mod handle;
#[cfg(any(feature = "persist", feature = "redis"))]
mod json_keyed;
mod keyed;
mod latency;
mod layer;
mod layer_state;
mod machine;
#[cfg(all(test, ballast_loom))]
mod models;
mod outage;
mod pacing;
mod permit;
mod presets;
#[cfg(feature = "redis")]
mod recent_successes;
mod rejection_limit;
mod route;
mod rules;
mod scope;
mod service;
#[cfg(feature = "serde")]
pub(crate) mod settings;
mod snapshot;
#[cfg(feature = "http")]
mod streaming;
mod token;
mod waiter;
mod window;

pub use config::{BreakerConfig, BreakerConfigBuilder};
pub(crate) use dyn_group::ErasedGroup;
pub use future::BreakerFuture;
pub use handle::CircuitBreaker;
pub use keyed::CircuitBreakers;
pub use layer::CircuitBreakerLayer;
#[cfg(feature = "redis")]
pub(crate) use machine::replication::ReplicationStatus;
#[cfg(feature = "persist")]
pub(crate) use machine::replication::SavedOpenState;
pub use permit::Permit;
#[cfg(feature = "redis")]
pub(crate) use recent_successes::SuccessClock;
pub use scope::ByKey;
pub use service::BreakerService;
pub use snapshot::{BreakerSnapshot, CircuitState};
pub use window::Window;
pub(crate) use {
    group::{Group, HasGroup},
    layer_state::OpenMode,
    scope::Scope,
};
#[cfg(any(feature = "persist", feature = "redis"))]
pub(crate) use {
    json_keyed::JsonKeyedBreakers,
    machine::replication::{Forced, ReplicationCommand},
};
#[cfg(feature = "http")]
pub(crate) use {
    latency::Phase,
    outage::FailureSite,
    route::{AsRoute, Route},
    streaming::{HeadOutcome, StreamingCallGuard},
};
