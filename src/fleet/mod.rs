//! Shares circuit breakers among the instances of a service, through Redis or Valkey.
//!
//! See the [guide](crate::guide::fleet) for the quorum, the deployment options and Redis outages.
//!
//! ```no_run
//! use tower_ballast::fleet::Fleet;
//! use tower_ballast::{BreakerConfig, CircuitBreaker};
//!
//! let breaker = CircuitBreaker::new("payments", BreakerConfig::network());
//! Fleet::join("redis://127.0.0.1", "checkout")?.share(&breaker)?;
//! # Ok::<(), tower_ballast::ConfigError>(())
//! ```

mod builder;
mod client;
mod command_log;
mod config;
mod connector;
mod deferred_outages;
mod discovery;
mod error;
mod handle;
mod origin;
mod protocol;
mod redirect;
mod replica;
mod tls;
mod work_queue;
mod worker;

pub use builder::FleetBuilder;
pub use error::FleetError;
pub use handle::Fleet;
