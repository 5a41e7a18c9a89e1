//! Parses a Redis URL and opens connections to it, with or without TLS.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    ProtocolVersion, RedisResult,
};
use tokio::task::JoinSet;

use super::config::FleetConfig;
use super::error::FleetError;
use super::redirect::Redirect;
use super::tls::TlsClient;
use crate::error::config::ConfigError;

/// Opens connections to one server, and converts the errors of those connections.
#[derive(Clone)]
pub(super) struct Connector {
    info: ConnectionInfo,
    tls: Option<TlsClient>,
    /// The name that the server's certificate must have.
    server_name: String,
    timeout: Duration,
}

impl Connector {
    /// `field` is the setting that contains `url`.
    pub(super) fn new(
        field: &'static str,
        url: &str,
        config: &FleetConfig,
    ) -> Result<Self, ConfigError> {
        let (info, uses_tls) = parse_url(field, url.trim())?;
        // With RESP3, one connection carries both commands and pub/sub messages. Without a library
        // name, the user needs no permission for `CLIENT SETINFO`.
        let redis_settings = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        let info = info
            .set_redis_settings(redis_settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let host = get_host(&info);
        let root_pem = config.root_certificates.as_deref();
        let tls = uses_tls.then(|| TlsClient::new(field, host, root_pem)).transpose()?;
        Ok(Self { server_name: host.to_owned(), info, tls, timeout: config.timeout })
    }

    /// Returns a connector with the same credentials and settings for another server.
    pub(super) fn with_address(&self, host: String, port: u16) -> Self {
        let info = self.info.clone().set_addr(ConnectionAddr::Tcp(host.clone(), port));
        Self { info, server_name: host, tls: self.tls.clone(), timeout: self.timeout }
    }

    /// Like `with_address`, for another node of this server's cluster. Nodes announce IP addresses
    /// by default, so such a node's certificate must have this server's DNS name, if it has one.
    pub(super) fn with_cluster_address(&self, host: String, port: u16) -> Self {
        let is_ip_address = |host: &str| host.parse::<IpAddr>().is_ok();
        let mut node = self.with_address(host, port);
        if is_ip_address(&node.server_name) && !is_ip_address(&self.server_name) {
            node.server_name.clone_from(&self.server_name);
        }
        node
    }

    pub(super) fn get_host(&self) -> &str {
        get_host(&self.info)
    }

    pub(super) fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Returns the connection and, with TLS, the task that drives it. Dropping both closes it.
    pub(super) async fn connect(
        &self,
        config: AsyncConnectionConfig,
    ) -> Result<(MultiplexedConnection, JoinSet<()>), FleetError> {
        let config = config.set_connection_timeout(None).set_response_timeout(Some(self.timeout));
        let connect = async {
            let mut tasks = JoinSet::new();
            let (Some(tls), ConnectionAddr::Tcp(host, port)) = (&self.tls, self.info.addr()) else {
                let client = Client::open(self.info.clone())?;
                let connection = client.get_multiplexed_async_connection_with_config(&config);
                return Ok((connection.await?, tasks));
            };
            let stream = tls.connect(host, *port, &self.server_name).await?;
            let (connection, driver) =
                MultiplexedConnection::new_with_config(self.info.redis_settings(), stream, config)
                    .await?;
            tasks.spawn(driver);
            Ok((connection, tasks))
        };
        let result = tokio::time::timeout(self.timeout, connect).await;
        self.convert_result(
            result.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into())),
        )
    }

    /// Converts a Redis error into a `FleetError`, and redacts the password.
    pub(super) fn convert_result<T>(&self, result: RedisResult<T>) -> Result<T, FleetError> {
        result.map_err(|error| {
            let mut problem = error.to_string();
            // Only a server response can echo the password. Redacting a fixed I/O error message
            // would reveal a short password that happens to occur in it.
            if !error.is_io_error() {
                // An unknown-command error echoes the arguments, possibly truncated. Remove them.
                problem.truncate(problem.find(", with args").unwrap_or(problem.len()));
                let password = self.info.redis_settings().password();
                if let Some(password) = password.filter(|password| !password.is_empty()) {
                    problem = problem.replace(password, "***");
                }
            }
            let mut converted = self.create_error(problem);
            converted.redirect = Redirect::from_error(&error);
            converted
        })
    }

    pub(super) fn create_error(&self, problem: impl Display) -> FleetError {
        FleetError::new(format!("Redis at {}: {problem}", self.info.addr()))
    }
}

/// Returns an empty string for a Unix socket.
fn get_host(info: &ConnectionInfo) -> &str {
    match info.addr() {
        ConnectionAddr::Tcp(host, _) => host,
        _ => "",
    }
}

/// Returns the connection settings, and whether the scheme requires TLS.
///
/// An error includes neither the URL nor the parser's message, since either may contain a password.
fn parse_url(field: &'static str, url: &str) -> Result<(ConnectionInfo, bool), ConfigError> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    // With an unescaped `/`, `?` or `#` in the password, the text before that character would be
    // parsed as the address, which is logged.
    let has_unescaped_password = rest
        .split_once(['/', '?', '#'])
        .is_some_and(|(address, rest)| !address.is_empty() && rest.contains('@'));
    let uses_tls = ["rediss", "valkeys"].iter().any(|name| scheme.eq_ignore_ascii_case(name));
    // Without its TLS features, `redis` rejects these schemes.
    let plain_url = if uses_tls { format!("redis://{rest}") } else { url.to_owned() };
    // A fragment such as `#insecure` has no effect, so reject it instead of ignoring it.
    let is_valid = !(has_unescaped_password || (uses_tls && rest.contains('#')));
    let info = plain_url.into_connection_info().ok().filter(|_| is_valid).ok_or_else(|| {
        let form = "redis://[[user]:password@]host[:port][/db]";
        let problem =
            format_args!("must be {form} or rediss://…, with the password percent-encoded");
        ConfigError::new(field, problem)
    })?;
    Ok((info, uses_tls))
}
