//! Adds retries, a circuit breaker and a deadline to a tonic channel.
//!
//! Start with [`GrpcLayer`], and see the [guide](crate::guide::grpc) for which calls are retried.
//!
//! ```no_run
//! use tonic::transport::Channel;
//! use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
//! use tower::ServiceBuilder;
//! use tower_ballast::grpc::GrpcLayer;
//!
//! # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
//! let channel = ServiceBuilder::new()
//!     .layer(GrpcLayer::new().idempotent("/grpc.health.v1.Health/Check"))
//!     .service(Channel::from_static("http://localhost:50051").connect_lazy());
//!
//! println!("{:?}", HealthClient::new(channel).check(HealthCheckRequest::default()).await?);
//! # Ok(()) }
//! ```

mod breaker;
mod deadline;
mod json;
mod last_good;
mod layer;
mod methods;
mod pool;
mod read_ahead;
mod request_policy;
mod retry;
mod service;
mod service_config;
mod status;
mod timeout;

pub use breaker::{BreakerScope, GrpcBreaker, GrpcBreakerLayer};
pub use layer::GrpcLayer;
pub use pool::{PooledChannel, PooledFuture};
pub use service::{GrpcFuture, GrpcService};

pub use crate::transport::last_good::{LastGood, Stale};
