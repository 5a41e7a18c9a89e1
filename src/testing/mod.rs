//! Tests a stack in paused time, with a scripted mock service and a fault-injection layer.
//!
//! See the [guide](crate::guide::testing) for example tests.
//!
//! ```
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ballast::testing::{Script, Step};
//! use tower_ballast::{RetryBudget, RetryBudgetLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let script = Script::new([Step::fail(), Step::fail(), Step::ok("pong")]);
//! let service = ServiceBuilder::new()
//!     .layer(RetryBudgetLayer::new(RetryBudget::default()))
//!     .service(script.clone());
//!
//! assert_eq!(service.oneshot("ping").await.unwrap(), "pong");
//! assert_eq!(script.call_times(), [0, 10, 30].map(Duration::from_millis));
//! # }
//! ```

mod fault;
mod script;
mod step;

pub use fault::{FaultFuture, FaultLayer, FaultService};
pub use script::{Script, ScriptFuture};
pub use step::{Fault, Step};
