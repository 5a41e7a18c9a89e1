//! The Redis commands and scripts that a fleet sends.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ErrorKind, Msg, PushInfo, RedisResult, Script, ServerErrorKind,
};
use tokio::task::JoinSet;

use super::config::FleetConfig;
use super::connector::Connector;
use super::discovery::Discovery;
use super::error::FleetError;
use super::protocol::{BreakerId, Command, LogEntry, LogSnapshot, Report, Response};
use crate::error::config::ConfigError;

static EXCHANGE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("exchange.lua")));
static COMMANDS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("commands.lua")));
static HEARTBEAT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("heartbeat.lua")));

/// The maximum number of times that one batch of reports loads `exchange.lua`.
const MAX_SCRIPT_LOADS: usize = 3;

/// A message that Redis, or the connection itself, sends without a request.
pub(super) enum PushMessage {
    /// The breaker's record has changed, or this instance was granted its probe lease.
    BreakerChanged(BreakerId),
    Disconnected,
}

/// The response of `heartbeat.lua`.
pub(super) struct Heartbeat {
    /// A random token that changes when Redis loses the data of the namespace.
    pub(super) epoch: String,
    pub(super) log_digest: String,
}

/// Opens connections for one instance in one namespace.
pub(super) struct RedisClient {
    discovery: Discovery,
    pub(super) timeout: Duration,
    /// The prefix of every key, and the name of the namespace's channel. It contains the protocol
    /// version. The braces make the namespace a hash tag, so a cluster has all its keys in one slot.
    prefix: String,
    quorum: u32,
    instance_id: String,
}

impl RedisClient {
    pub(super) fn new(config: &FleetConfig) -> Result<Self, ConfigError> {
        let prefix = format!("ballast:1:{{{}}}", config.namespace);
        Ok(Self {
            discovery: Discovery::new(config)?,
            timeout: config.timeout,
            prefix,
            quorum: config.quorum,
            instance_id: generate_random_id(),
        })
    }

    /// Connects to the server that stores the namespace, and passes each push message to `on_push`.
    /// Returns the connection, and the response to its first heartbeat.
    pub(super) async fn connect(
        self: &Arc<Self>,
        on_push: impl Fn(PushMessage) + Clone + Send + Sync + 'static,
    ) -> Result<(Connection, Heartbeat), FleetError> {
        let connect = |server| self.clone().connect_to_server(server, on_push.clone());
        self.discovery.connect_to_primary(connect).await
    }

    async fn connect_to_server(
        self: Arc<Self>,
        server: Connector,
        on_push: impl Fn(PushMessage) + Send + Sync + 'static,
    ) -> Result<(Connection, Heartbeat), FleetError> {
        let push_sender = move |push: PushInfo| {
            if push.kind == redis::PushKind::Disconnection {
                on_push(PushMessage::Disconnected);
            } else if let Some(id) = Msg::from_push_info(push)
                .and_then(|message| BreakerId::from_json(message.get_payload_bytes()))
            {
                on_push(PushMessage::BreakerChanged(id));
            }
            Ok::<_, ()>(())
        };
        let config = AsyncConnectionConfig::new().set_push_sender(push_sender);
        let (redis, _driver) = server.connect(config).await?;
        let mut connection =
            Connection { redis, _driver, server, client: self, announced_names: HashSet::new() };
        let heartbeat = connection.send_heartbeat().await?;
        Ok((connection, heartbeat))
    }

    pub(super) fn create_error(&self, problem: impl Display) -> FleetError {
        self.discovery.get_configured_server().create_error(problem)
    }

    /// Returns the channel to which each instance subscribes whose breakers `name` have origins as
    /// keys. Nothing is published to it.
    fn format_origin_channel(&self, name: &str) -> String {
        self.format_key(format_args!("origins:{name}"))
    }

    fn format_key(&self, name: impl Display) -> String {
        format!("{}:{name}", self.prefix)
    }
}

/// Does not use `fastrand`, because a program may give it the same seed on every instance.
fn generate_random_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(()))
}

pub(super) struct Connection {
    redis: MultiplexedConnection,
    _driver: JoinSet<()>,
    server: Connector,
    client: Arc<RedisClient>,
    /// The names whose origin channel this connection has subscribed to.
    announced_names: HashSet<String>,
}

impl Connection {
    pub(super) fn create_error(&self, problem: impl Display) -> FleetError {
        self.server.create_error(problem)
    }

    /// Tells the senders of commands that the breakers of each of `names` have origins as keys.
    pub(super) async fn announce_origin_keys(
        &mut self,
        names: HashSet<String>,
    ) -> Result<(), FleetError> {
        for name in names.difference(&self.announced_names) {
            let channel = self.client.format_origin_channel(name);
            self.server.convert_result(self.redis.subscribe(channel).await)?;
        }
        self.announced_names = names;
        Ok(())
    }

    /// Returns true if a connected instance has announced that the keys of `name` are origins.
    pub(super) async fn query_origin_keys(&mut self, name: &str) -> Result<bool, FleetError> {
        let mut command = redis::cmd("PUBSUB");
        command.arg(("NUMSUB", self.client.format_origin_channel(name)));
        let counts: HashMap<String, u64> =
            self.server.convert_result(command.query_async(&mut self.redis).await)?;
        Ok(counts.values().any(|&count| count > 0))
    }

    /// Subscribes to the namespace's channel and to the instance's channel. `exchange.lua` treats
    /// an instance as connected while its channel has a subscriber.
    pub(super) async fn subscribe_to_channels(&mut self) -> Result<(), FleetError> {
        for channel in
            [self.client.prefix.clone(), self.client.format_key(&self.client.instance_id)]
        {
            self.server.convert_result(self.redis.subscribe(channel).await)?;
        }
        Ok(())
    }

    /// Runs `heartbeat.lua`, which fails if the server does not accept writes.
    pub(super) async fn send_heartbeat(&mut self) -> Result<Heartbeat, FleetError> {
        let mut script = HEARTBEAT.key(self.client.format_key("mark"));
        script
            .key(self.client.format_key("open"))
            .key(self.client.format_key("commands"))
            .arg(generate_random_id());
        let (epoch, log_digest) =
            self.server.convert_result(script.invoke_async(&mut self.redis).await)?;
        Ok(Heartbeat { epoch, log_digest })
    }

    /// Adds each of `commands` to the command log unless that has a later one for the breaker.
    pub(super) async fn merge_commands(
        &mut self,
        commands: impl IntoIterator<Item = (&BreakerId, &Command)>,
    ) -> Result<LogSnapshot, FleetError> {
        type Row = (Vec<u8>, bool, u64, bool);
        let commands: HashMap<_, _> =
            commands.into_iter().map(|(id, command)| (id.to_json(), command)).collect();
        let mut script = COMMANDS.key(self.client.format_key("commands"));
        script.arg(
            serde_json::to_string(&commands).map_err(|error| self.server.create_error(error))?,
        );
        let (digest, rows): (String, Vec<Row>) =
            self.server.convert_result(script.invoke_async(&mut self.redis).await)?;
        let parse_row = |(id, forced, issued_at, is_updated): Row| {
            Some(LogEntry {
                id: BreakerId::from_json(&id)?,
                command: Command { forced, issued_at },
                is_updated,
            })
        };
        Ok(LogSnapshot { digest, entries: rows.into_iter().filter_map(parse_row).collect() })
    }

    /// Returns the breakers that are open on all instances.
    pub(super) async fn fetch_open_ids(&mut self) -> Result<Vec<BreakerId>, FleetError> {
        let mut command = redis::cmd("ZRANGE");
        command.arg(self.client.format_key("open")).arg(0).arg(-1);
        let ids: Vec<Vec<u8>> =
            self.server.convert_result(command.query_async(&mut self.redis).await)?;
        Ok(ids.iter().filter_map(|id| BreakerId::from_json(id)).collect())
    }

    /// Sends `reports` in one round trip, and returns the responses in the same order.
    pub(super) async fn send_reports(
        &mut self,
        reports: &[(BreakerId, Report)],
    ) -> Result<Vec<Response>, FleetError> {
        let (client, server) = (&self.client, &self.server);
        let mut pipeline = redis::pipe();
        pipeline.ignore_errors();
        // A server may lack the script, or flush it in the middle of a pipeline. Only the reports
        // that it has not run are sent again, after the script.
        let mut responses = vec![None; reports.len()];
        let mut needs_load = false;
        for remaining_loads in (0..=MAX_SCRIPT_LOADS).rev() {
            pipeline.clear();
            if needs_load {
                pipeline.load_script(&EXCHANGE).ignore();
            }
            let unanswered = reports.iter().zip(&responses).filter(|(_, slot)| slot.is_none());
            for ((id, report), _) in unanswered {
                let id = id.to_json();
                let report =
                    serde_json::to_string(report).map_err(|error| server.create_error(error))?;
                let keys = (client.format_key(&id), client.format_key("open"));
                pipeline.cmd("EVALSHA").arg((EXCHANGE.get_hash(), 2)).arg(keys);
                pipeline.arg((id, &client.prefix, &client.instance_id, client.quorum, report));
            }
            let results: Vec<RedisResult<Vec<u8>>> =
                server.convert_result(pipeline.query_async(&mut self.redis).await)?;
            needs_load = false;
            for (slot, result) in responses.iter_mut().filter(|slot| slot.is_none()).zip(results) {
                let is_missing_script = result.as_ref().is_err_and(|error| {
                    error.kind() == ErrorKind::Server(ServerErrorKind::NoScript)
                });
                if is_missing_script && remaining_loads > 0 {
                    needs_load = true;
                } else {
                    // The script cannot check that a stored cause is valid UTF-8.
                    let json = server.convert_result(result)?;
                    let response = serde_json::from_str(&String::from_utf8_lossy(&json));
                    *slot = Some(response.map_err(|error| server.create_error(error))?);
                }
            }
            if !needs_load {
                break;
            }
        }
        Ok(responses.into_iter().flatten().collect())
    }
}
