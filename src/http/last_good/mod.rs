//! Last-good for HTTP: a shared cache that is consulted only when a request fails.

mod cache;
mod cache_control;
mod capture;
mod pending_writes;
mod rules;
mod service;
mod write;

pub(super) use cache::OriginKind;
pub use capture::Capture;
#[cfg(feature = "reqwest")]
pub(super) use capture::Redirected;
#[cfg(feature = "axum")]
pub(super) use service::FullUri;
pub use service::{HttpLastGood, HttpLastGoodFuture, HttpLastGoodLayer};
