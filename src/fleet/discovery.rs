//! Finds the server that stores the namespace: a single server, a Sentinel's primary, or the
//! cluster node that owns the namespace's slot.
//!
//! The `redis` crate's cluster and Sentinel clients are not used. Their TLS needs the process-wide
//! provider that `tls.rs` avoids. The cluster client also subscribes on any node, whereas
//! `exchange.lua` counts the subscribers on the node that runs it.

use parking_lot::Mutex;
use redis::AsyncConnectionConfig;

use super::config::FleetConfig;
use super::connector::Connector;
use super::error::FleetError;
use super::redirect::{Redirect, split_address};
use crate::error::config::ConfigError;

/// The maximum number of `MOVED` redirects that one connection attempt follows.
const MAX_REDIRECTS: usize = 3;

/// A server at which a search starts.
enum Seed {
    Node(Connector),
    Sentinel(Connector),
}

pub(super) struct Discovery {
    /// The server in the fleet's URL. Every other data node is connected to with its settings.
    configured: Connector,
    seeds: Vec<Seed>,
    state: Mutex<DiscoveryState>,
}

#[derive(Clone, Default)]
struct DiscoveryState {
    /// The seed that last led to a connection. Starting with it avoids the timeouts of the others.
    seed_index: usize,
    /// The cluster node that last owned the slot. It is tried after the seeds.
    slot_owner: Option<Connector>,
}

impl Discovery {
    pub(super) fn new(config: &FleetConfig) -> Result<Self, ConfigError> {
        let configured = Connector::new("url", &config.url, config)?;
        let mut seeds = Vec::new();
        let mut uses_tls = configured.uses_tls();
        if let Some(urls) = &config.sentinels {
            for url in urls {
                let sentinel = Connector::new("sentinels", url, config)?;
                uses_tls |= sentinel.uses_tls();
                seeds.push(Seed::Sentinel(sentinel));
            }
        } else {
            seeds.push(Seed::Node(configured.clone()));
        }
        for address in &config.cluster_nodes {
            // The error omits `address`, which may be a URL with a password.
            let (host, port) = split_address(address)
                .filter(|(host, _)| !host.is_empty() && !host.contains(['/', '@']))
                .ok_or_else(|| ConfigError::new("cluster_nodes", "must each be host:port"))?;
            seeds.push(Seed::Node(configured.with_cluster_address(host, port)));
        }
        if config.root_certificates.is_some() && !uses_tls {
            return Err(ConfigError::new("root_certificates", "requires a rediss:// URL"));
        }
        Ok(Self { configured, seeds, state: Mutex::default() })
    }

    pub(super) fn get_configured_server(&self) -> &Connector {
        &self.configured
    }

    /// Calls `connect` for each candidate server until it succeeds. `connect` must write to the
    /// namespace, so that it fails on a replica and is redirected in a cluster.
    pub(super) async fn connect_to_primary<T, F: Future<Output = Result<T, FleetError>>>(
        &self,
        connect: impl Fn(Connector) -> F,
    ) -> Result<T, FleetError> {
        let DiscoveryState { seed_index, slot_owner } = self.state.lock().clone();
        let slot_owner = slot_owner.map(Seed::Node);
        let indexes = (seed_index..self.seeds.len()).chain(0..seed_index);
        let mut candidates: Vec<_> = indexes.map(|index| (index, &self.seeds[index])).collect();
        candidates.extend(slot_owner.as_ref().map(|seed| (seed_index, seed)));

        let mut first_error = None;
        for (index, seed) in candidates {
            match self.connect_through_seed(seed, &connect).await {
                Ok(connection) => {
                    self.state.lock().seed_index = index;
                    return Ok(connection);
                }
                Err(error) if error.redirect.is_some() => return Err(error),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.unwrap_or_else(|| self.configured.create_error("no server is configured")))
    }

    async fn connect_through_seed<T, F: Future<Output = Result<T, FleetError>>>(
        &self,
        seed: &Seed,
        connect: &impl Fn(Connector) -> F,
    ) -> Result<T, FleetError> {
        let mut server = match seed {
            Seed::Node(node) => node.clone(),
            Seed::Sentinel(sentinel) => self.query_sentinel(sentinel).await?,
        };
        for _ in 0..MAX_REDIRECTS {
            match connect(server.clone()).await {
                Err(FleetError { redirect: Some(Redirect::Moved { host, port }), .. }) => {
                    let host = if host.is_empty() { server.get_host().to_owned() } else { host };
                    server = self.configured.with_cluster_address(host, port);
                    self.state.lock().slot_owner = Some(server.clone());
                }
                result => return result,
            }
        }
        connect(server).await
    }

    /// Returns the primary that `sentinel` knows under the host name of the fleet's URL.
    async fn query_sentinel(&self, sentinel: &Connector) -> Result<Connector, FleetError> {
        let name = self.configured.get_host();
        let (mut connection, _driver) = sentinel.connect(AsyncConnectionConfig::new()).await?;
        let mut command = redis::cmd("SENTINEL");
        command.arg(("GET-MASTER-ADDR-BY-NAME", name));
        let address: Option<(String, u16)> =
            sentinel.convert_result(command.query_async(&mut connection).await)?;
        let (host, port) = address.ok_or_else(|| {
            sentinel.create_error(format_args!("the Sentinel monitors no primary named {name:?}"))
        })?;
        Ok(self.configured.with_address(host, port))
    }
}
