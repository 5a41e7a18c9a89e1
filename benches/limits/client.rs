//! The service interface that every candidate wraps and provides.

use tower::util::BoxCloneSyncService;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// A 429 response.
    Throttled { retry_after_seconds: Option<u64> },
    /// A 503 response.
    Unavailable,
    /// An error from the candidate's own layers.
    Rejected,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{self:?}")
    }
}

impl std::error::Error for Failure {}

/// A service whose request is the item number in `GET /route0/{item}`.
pub type Client = BoxCloneSyncService<u64, (), Failure>;

/// Wraps a client in a new instance of a candidate's layers.
pub type WrapClient = fn(Client) -> Client;
