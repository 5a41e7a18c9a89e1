//! The constructors and the builder of a fleet.

use std::fmt;
use std::time::Duration;

use super::config::FleetConfig;
use super::handle::Fleet;
use crate::error::config::ConfigError;

impl Fleet {
    /// Joins `namespace` with the default settings. See [`FleetBuilder::join`].
    ///
    /// # Errors
    ///
    /// Fails if `url` or `namespace` is malformed.
    pub fn join(url: impl Into<String>, namespace: impl Into<String>) -> Result<Self, ConfigError> {
        Self::builder(url, namespace).join()
    }

    /// Returns a builder with the default settings. `url` has the form
    /// `redis://[[user]:password@]host[:port][/db]`, with `rediss://` for TLS. It may name any node of a
    /// Redis Cluster.
    pub fn builder(url: impl Into<String>, namespace: impl Into<String>) -> FleetBuilder {
        FleetBuilder { config: FleetConfig::new(url.into(), namespace.into()) }
    }
}

/// Builds a [`Fleet`].
#[derive(Clone)]
#[must_use]
pub struct FleetBuilder {
    config: FleetConfig,
}

impl FleetBuilder {
    /// Sets the number of instances that must trip before the breaker opens on all instances. The
    /// default is 2. With 1, a single instance with a network fault opens the breaker everywhere.
    pub fn quorum(mut self, quorum: u32) -> Self {
        self.config.quorum = quorum;
        self
    }

    /// Sets the timeout for connecting to Redis, and for each response. The default is 1 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.config.timeout = timeout;
        self
    }

    /// Trusts the certificates in `pem` instead of the system's root certificates.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.config.root_certificates = Some(pem.into());
        self
    }

    /// Queries the Sentinels at `urls` for the primary's address before each connection. The host
    /// in the fleet's URL is then the primary's name in Sentinel, as in
    /// `redis://:password@mymaster`. Each of `urls` has that Sentinel's own scheme, credentials and
    /// port.
    pub fn sentinels(mut self, urls: impl IntoIterator<Item: Into<String>>) -> Self {
        self.config.sentinels = Some(urls.into_iter().map(Into::into).collect());
        self
    }

    /// Sets additional Redis Cluster nodes, each as `host:port`, to use when the node in the
    /// fleet's URL is unavailable. Connections to them use the scheme and credentials of that URL.
    pub fn cluster_nodes(mut self, addresses: impl IntoIterator<Item: Into<String>>) -> Self {
        self.config.cluster_nodes = addresses.into_iter().map(Into::into).collect();
        self
    }

    /// Starts a background thread that connects to Redis, and reconnects after every failure. This
    /// method does not require a Tokio runtime, and does not wait for the connection.
    ///
    /// # Errors
    ///
    /// Fails if a setting is invalid. The error names the first invalid setting.
    pub fn join(self) -> Result<Fleet, ConfigError> {
        self.config.validate()?;
        Fleet::spawn(&self.config)
    }
}

impl fmt::Debug for FleetBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FleetBuilder")
            .field("namespace", &self.config.namespace)
            .field("quorum", &self.config.quorum)
            .finish_non_exhaustive()
    }
}
