//! Adds retries, circuit breakers and a deadline to an HTTP client or an axum router.
//!
//! Start with [`HttpLayer`], and see the [guide](crate::guide::http) for which requests are
//! retried. Separate pages cover [reqwest](crate::guide::reqwest), [axum](crate::guide::axum) and
//! [stale responses](crate::guide::http_last_good).
//!
//! ```no_run
//! use http_body_util::Full;
//! use hyper::body::Bytes;
//! use hyper_util::{client::legacy::Client, rt::TokioExecutor};
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ballast::http::HttpLayer;
//!
//! # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
//! let client = ServiceBuilder::new()
//!     .layer(HttpLayer::new())
//!     .service(Client::builder(TokioExecutor::new()).build_http());
//!
//! let request = http::Request::get("http://localhost:8080/prices").body(Full::<Bytes>::default())?;
//! println!("{}", client.oneshot(request).await?.status());
//! # Ok(()) }
//! ```

#[cfg(feature = "axum")]
mod axum;
mod body_timeout;
mod breaker;
mod connection;
#[cfg(any(feature = "axum", feature = "reqwest"))]
mod delegate;
mod endpoint;
mod exchange;
mod last_good;
mod layer;
mod layer_breakers;
mod overrides;
mod pools;
mod repeatability;
mod request_policy;
#[cfg(feature = "reqwest")]
mod reqwest;
mod retry;
mod retry_config;

#[cfg(feature = "axum")]
pub use self::axum::{AxumFuture, AxumLayer, AxumService};
#[cfg(feature = "reqwest")]
pub(crate) use self::reqwest::insert_extension;
#[cfg(feature = "reqwest")]
pub use self::reqwest::{ReqwestFuture, ReqwestLayer, ReqwestService};
pub use crate::service::origin::origin;
pub use crate::transport::attempt::Attempt;
pub use crate::transport::last_good::{LastGood, Stale};
pub use crate::transport::replay::{Replay, ReplayLimits};
#[cfg(feature = "cycle")]
pub(crate) use crate::transport::status;
pub use body_timeout::{BodyTimeout, BodyTimeoutFuture, BodyTimeoutLayer, TimeoutBody};
pub use breaker::{HttpBreaker, HttpBreakerFuture, HttpBreakerLayer};
pub use last_good::{HttpLastGood, HttpLastGoodFuture, HttpLastGoodLayer};
pub use layer::{BodyTimeoutService, HttpLayer, HttpService, ResponseBody};
pub use overrides::Overrides;
pub use retry::{HttpRetry, HttpRetryLayer};
