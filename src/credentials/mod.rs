//! Adds an expiring token to requests. If the server rejects the token, a hook fetches a new token
//! and the request is repeated once.
//!
//! Start with [`Credentials`], and see the [guide](crate::guide::credentials) for the refresh
//! rules.

mod exchange;
#[cfg(feature = "grpc")]
mod grpc;
mod handle;
mod http;
#[cfg(feature = "reqwest")]
mod reqwest;

#[cfg(feature = "grpc")]
pub use self::grpc::{GrpcCredentialsLayer, GrpcCredentialsService};
pub use self::http::{CredentialsLayer, CredentialsService};
pub use handle::{Credentials, RefreshError};
