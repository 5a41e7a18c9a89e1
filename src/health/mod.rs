//! Serves the state of a [`Registry`](crate::registry::Registry) over HTTP, as a health page, JSON
//! and a readiness check. A separate service accepts admin commands.
//!
//! See the [guide](crate::guide::health) for the paths and the response formats.
//!
//! ```
//! use tower_ballast::health::HealthService;
//! use tower_ballast::registry::Registry;
//!
//! let registry = Registry::new();
//! let app: axum::Router = axum::Router::new().nest_service("/health", HealthService::new(&registry));
//! ```

mod admin;
mod json;
mod keys;
mod reply;
mod selection;
mod service;
mod stream;

pub use admin::AdminService;
pub use reply::HealthBody;
pub use service::HealthService;
