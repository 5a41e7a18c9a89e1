//! Replaces the result of a failed call with the last successful response for the same key.
//!
//! See the [guide](crate::guide::last_good) for keys, expiry and the last resort.
//!
//! ```
//! use std::sync::atomic::{AtomicBool, Ordering};
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ballast::LastGoodLayer;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
//! static IS_UP: AtomicBool = AtomicBool::new(true);
//! let prices = ServiceBuilder::new()
//!     .layer(LastGoodLayer::keyed(|symbol: &String| symbol.clone()))
//!     .service_fn(|_: String| async { if IS_UP.load(Ordering::Relaxed) { Ok(42) } else { Err("down") } });
//!
//! assert!(!prices.clone().oneshot("ACME".into()).await?.is_stale());
//! IS_UP.store(false, Ordering::Relaxed);
//!
//! let served = prices.clone().oneshot("ACME".into()).await?;
//! assert!(served.is_stale());
//! assert_eq!(served.into_inner(), 42);
//! assert!(prices.oneshot("OTHER".into()).await.is_err());
//! # Ok(()) }
//! ```

pub(crate) mod component;
mod decision;
mod future;
mod layer;
#[cfg(all(test, ballast_loom))]
mod models;
mod options;
mod served;
mod service;
#[cfg(feature = "serde")]
pub(crate) mod settings;
mod shard;
mod shared;
mod state;
mod store;
mod store_handle;

#[cfg(feature = "cycle")]
pub(crate) use decision::allows_fallback;
pub use future::LastGoodFuture;
pub use layer::LastGoodLayer;
pub use served::Served;
pub use service::LastGoodService;
pub(crate) use shared::SharedLastGood;
pub use store::LastGoodStore;
pub(crate) use store_handle::StoreHandle;
#[cfg(feature = "http")]
pub(crate) use {decision::Decision, shard::SequenceNumber};
