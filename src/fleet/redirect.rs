//! The errors with which a Redis Cluster node redirects a command.

use std::time::Duration;

use redis::{ErrorKind, RedisError, ServerErrorKind};

use super::error::FleetError;
use crate::time::Timestamp;

const RETRY_DELAY: Duration = Duration::from_millis(25);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Redirect {
    /// Another node owns the slot. An empty `host` means the host of the responding node.
    Moved { host: String, port: u16 },
    /// The slot's keys are split between two nodes. Neither runs a script with several keys unless
    /// it has all of them, so the command must wait until the migration has finished.
    Migrating,
}

impl Redirect {
    pub(super) fn from_error(error: &RedisError) -> Option<Self> {
        match error.kind() {
            ErrorKind::Server(ServerErrorKind::Moved) => {
                // The error of a pipeline has no address. The next connection receives it.
                let address = error.redirect_node().and_then(|(address, _)| split_address(address));
                Some(address.map_or(Self::Migrating, |(host, port)| Self::Moved { host, port }))
            }
            ErrorKind::Server(ServerErrorKind::Ask | ServerErrorKind::TryAgain) => {
                Some(Self::Migrating)
            }
            _ => None,
        }
    }
}

/// Splits `host:port`. An IPv6 address may have brackets.
pub(super) fn split_address(address: &str) -> Option<(String, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
}

/// Limits the time for which consecutive redirects are retried.
#[derive(Default)]
pub(super) struct RedirectRetry {
    first_redirect_at: Option<Timestamp>,
}

impl RedirectRetry {
    /// Waits briefly and returns true if `error` is a redirect within `timeout` of the first one.
    pub(super) async fn wait_to_retry(&mut self, error: &FleetError, timeout: Duration) -> bool {
        let now = Timestamp::now();
        let should_retry =
            error.redirect.is_some() && now - *self.first_redirect_at.get_or_insert(now) < timeout;
        if should_retry {
            tokio::time::sleep(RETRY_DELAY).await;
        }
        should_retry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_address_accepts_each_form_that_a_node_announces() {
        for (address, host) in
            [("a.test:7", "a.test"), ("::1:7", "::1"), ("[::1]:7", "::1"), (":7", "")]
        {
            assert_eq!(split_address(address), Some((host.to_owned(), 7)));
        }
        assert_eq!(split_address("a.test"), None);
    }
}
