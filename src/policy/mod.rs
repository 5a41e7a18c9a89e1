//! Handles the failures of a node or service: ignores them, or suspends, restarts or stops the
//! service.
//!
//! See the [guide](crate::guide::policy) for the four policies.
//!
//! ```
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ballast::{ErrorKind, FailureHandler, FailurePolicy, FailurePolicyLayer};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
//! let handler = FailureHandler::new("camera", FailurePolicy::skip(1, Duration::from_secs(30)))?;
//! let camera = ServiceBuilder::new()
//!     .layer(FailurePolicyLayer::new(handler.clone()))
//!     .service_fn(|()| async { Err::<(), _>("no frame") });
//!
//! assert_eq!(camera.clone().oneshot(()).await.unwrap_err().kind(), ErrorKind::Inner);
//! assert_eq!(camera.oneshot(()).await.unwrap_err().kind(), ErrorKind::Suppressed);
//! assert!(!handler.should_allow());
//! # Ok(()) }
//! ```

mod component;
mod config;
mod future;
mod handler;
mod layer;
mod machine;
#[cfg(all(test, ballast_loom))]
mod models;
mod rebuild;
mod restart;
mod service;
#[cfg(feature = "serde")]
pub(crate) mod settings;
mod shared;

pub use config::{FailurePolicy, Restart};
pub use future::PolicyFuture;
pub use handler::FailureHandler;
pub(crate) use handler::PolicyCore;
pub use layer::FailurePolicyLayer;
#[cfg(feature = "persist")]
pub(crate) use machine::Restarts;
pub use machine::{PolicySnapshot, PolicyState};
pub use rebuild::Rebuild;
pub use service::PolicyService;
