//! Distributes calls among the replicas of a dependency, with load balancing, failover and hedging.
//!
//! See the [guide](crate::guide::pool) for how endpoints are selected.
//!
//! ```
//! use tower::{BoxError, ServiceExt, service_fn};
//! use tower_ballast::EndpointPool;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), BoxError> {
//! let replica = |is_up: bool| {
//!     service_fn(move |symbol: &'static str| async move {
//!         if is_up { Ok(symbol.len()) } else { Err("connection refused") }
//!     })
//! };
//! let pool = EndpointPool::new("prices", [("a", replica(false)), ("b", replica(true))]);
//!
//! assert_eq!(pool.service().oneshot("ACME").await?, 4);
//! # Ok(()) }
//! ```

// The path of a call: the retry loop asks the call's `router` for the endpoint of each attempt. The
// router takes the cheapest of a sample of the `members`, and reports the outcome to that member's
// `health` and to the pool's `statistics`.

mod component;
mod handle;
mod health;
mod members;
mod router;
mod service;
mod state;
mod statistics;
#[cfg(test)]
mod test_support;

pub use handle::{EndpointPool, EndpointSnapshot};
pub use health::EndpointState;
pub(crate) use members::Member;
pub(crate) use router::PoolRouter;
pub use service::{PoolFuture, PoolService};
