//! The settings of a fleet.

use std::time::Duration;

use crate::error::config::{ConfigError, require, require_nonzero_count, require_nonzero_duration};

/// This type does not implement `Debug`, because `url` may contain a password.
#[derive(Clone)]
pub(super) struct FleetConfig {
    pub(super) url: String,
    pub(super) namespace: String,
    pub(super) quorum: u32,
    pub(super) timeout: Duration,
    pub(super) root_certificates: Option<Vec<u8>>,
    pub(super) sentinels: Option<Vec<String>>,
    pub(super) cluster_nodes: Vec<String>,
}

impl FleetConfig {
    pub(super) fn new(url: String, namespace: String) -> Self {
        Self {
            url,
            namespace,
            quorum: 2,
            timeout: Duration::from_secs(1),
            root_certificates: None,
            sentinels: None,
            cluster_nodes: Vec::new(),
        }
    }

    /// Validates everything but the addresses and `root_certificates`, which `Discovery` parses.
    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        let namespace = &self.namespace;
        // Braces delimit the namespace in a Redis key, so they could make two namespaces collide.
        let is_valid = (1..=200).contains(&namespace.len()) && !namespace.contains(['{', '}']);
        require(is_valid, "namespace", "1 to 200 bytes with no braces", namespace)?;
        if self.sentinels.as_ref().is_some_and(Vec::is_empty) {
            return Err(ConfigError::new("sentinels", "must contain at least one URL"));
        }
        if self.sentinels.is_some() && !self.cluster_nodes.is_empty() {
            return Err(ConfigError::new("cluster_nodes", "cannot be combined with `sentinels`"));
        }
        require_nonzero_count("quorum", self.quorum)?;
        require_nonzero_duration("timeout", self.timeout)
    }
}
