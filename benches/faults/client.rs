//! The service interface that every candidate wraps and provides.

use std::time::Duration;

use tower::util::BoxCloneSyncService;

/// A GET of `/route{route_index}/{item}` on the origin with `origin_index`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Call {
    pub origin_index: u32,
    pub route_index: usize,
    pub item: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// A response with this status code.
    Status(u16),
    ConnectionRefused,
}

impl Failure {
    pub const UNAVAILABLE: Self = Self::Status(503);
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Status(status) => write!(formatter, "status {status}"),
            Self::ConnectionRefused => formatter.write_str("connection refused"),
        }
    }
}

impl std::error::Error for Failure {}

pub type Client = BoxCloneSyncService<Call, (), Failure>;

/// Wraps a client in a candidate's layers. The second parameter is the attempt timeout, if any.
pub type WrapClient = fn(Client, Option<Duration>) -> Client;

/// A candidate's name and the function that creates its layers.
pub type Candidate = (&'static str, WrapClient);
