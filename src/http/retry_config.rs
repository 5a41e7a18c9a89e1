//! The HTTP-specific configuration of the retry layer.

use std::sync::Arc;

use super::connection::ProtocolHistory;
use super::endpoint::KeyBy;
use super::pools::Pools;
use crate::retry::KeyedBuckets;
use crate::transport::replay::Recorder;

/// The kind of service that the stack wraps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// A client that takes `http` requests, and so may be hyper-util's.
    Client,
    /// reqwest, which does not pass request extensions on to hyper-util.
    #[cfg(feature = "reqwest")]
    Reqwest,
    /// The handlers of a server.
    Server,
}

/// The HTTP-specific settings and shared state of the retry layer.
#[derive(Clone)]
#[allow(
    unnameable_types,
    reason = "users name it through a public type alias or an associated type"
)]
pub struct HttpRetryConfig {
    pub(super) recorder: Recorder,
    pub(super) key_by: KeyBy,
    pub(super) buckets: Arc<KeyedBuckets<String>>,
    pub(super) pools: Pools,
    pub(super) protocols: ProtocolHistory,
    pub(super) role: Role,
    pub(super) may_follow_redirects: bool,
    pub(super) has_body_timeout: bool,
    pub(super) retries_writes_on_429: bool,
    pub(super) deadline_header: Option<Arc<http::HeaderName>>,
}

impl std::fmt::Debug for HttpRetryConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.recorder.fmt(f)
    }
}
