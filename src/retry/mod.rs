//! Retries a failed call within a budget of attempts and time.
//!
//! See the [guide](crate::guide::retry) for timeouts, backoff, hedging and the throttle.
//!
//! ```
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ballast::{ErrorKind, RetryBudget, RetryBudgetLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let service = ServiceBuilder::new()
//!     .layer(RetryBudgetLayer::new(RetryBudget::network()))
//!     .service_fn(|()| async { Err::<(), _>("no route to host") });
//!
//! let error = service.oneshot(()).await.unwrap_err();
//! assert_eq!((error.kind(), error.attempts()), (ErrorKind::Exhausted, 3));
//! # }
//! ```

// The path of a call:
//
// 1. `layer` builds a `RetryService`. All of its services use the same `shared` state.
// 2. `service` passes the request to `RetryFuture::start`, which starts the first attempt.
// 3. `future` polls the attempts (`in_flight`), the timer and the inner service's readiness. Its
//    module documentation has the state diagram.
// 4. After each outcome or timeout, `driver` decides on the next transition. It consults the
//    `budget`, the `throttle`, the call's `attempt_state` and the protocol's `request_policy`.
// 5. `clone_strategy` clones the request before each attempt that another attempt could follow.

mod attempt_state;
mod budget;
mod clone_strategy;
pub(crate) mod component;
mod driver;
mod future;
mod in_flight;
mod layer;
#[cfg(all(test, ballast_loom))]
mod models;
mod planning;
mod presets;
mod request_policy;
mod router;
mod service;
#[cfg(feature = "serde")]
pub(crate) mod settings;
mod shared;
mod span;
mod throttle;

#[cfg(feature = "http")]
pub(crate) use budget::AttemptTimeout;
pub use budget::{RetryBudget, RetryBudgetBuilder};
pub use clone_strategy::{CloneRequest, RequestHooks};
pub use future::RetryFuture;
pub use layer::RetryBudgetLayer;
pub use service::RetryService;
pub(crate) use shared::RetryCore;
pub use throttle::Throttle;
pub(crate) use {
    clone_strategy::CloneStrategy,
    request_policy::{Attempt, RequestPolicy},
    router::Router,
};
#[cfg(feature = "http")]
pub(crate) use {
    request_policy::{RetryDecision, TimeLimit},
    throttle::{Bucket, KeyedBuckets, Lookup},
};
