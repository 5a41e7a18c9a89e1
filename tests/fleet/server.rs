//! A `redis-server` process that one test owns.

use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use redis::FromRedisValue;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::common::{reserve_reusable_port, wait_until};

pub struct Redis {
    process: Option<Child>,
    pub address: SocketAddr,
    pub directory: TempDir,
    /// Reserves the port while the server is down.
    _port: TcpSocket,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(options: &[&str]) -> Self {
        let mut redis = Self::reserve();
        redis.run(options).await;
        redis
    }

    /// Reserves an address that refuses connections until [`run`](Self::run) is called.
    pub fn reserve() -> Self {
        let port = reserve_reusable_port();
        let (address, directory) = (port.local_addr().unwrap(), tempfile::tempdir().unwrap());
        Self { process: None, address, directory, _port: port }
    }

    /// Starts the server with an empty database.
    pub async fn run(&mut self, options: &[&str]) {
        self.spawn_process(None, options).await;
    }

    /// Starts a Sentinel, whose configuration file contains `config`.
    pub async fn start_sentinel(config: &str) -> Self {
        let mut sentinel = Self::reserve();
        std::fs::write(sentinel.directory.path().join("sentinel.conf"), config).unwrap();
        sentinel.spawn_process(Some("sentinel.conf"), &["--sentinel"]).await;
        sentinel
    }

    async fn spawn_process(&mut self, config_file: Option<&str>, options: &[&str]) {
        let process = Command::new("redis-server")
            .args(config_file)
            .args(["--bind", "127.0.0.1", "--save", "", "--port", &self.address.port().to_string()])
            .args(options)
            .current_dir(self.directory.path())
            .stdout(Stdio::null())
            .spawn();
        let process = self.process.insert(process.expect("redis-server is installed"));
        wait_until(|| {
            assert_eq!(process.try_wait().unwrap(), None, "redis-server ended");
            TcpStream::connect(self.address).is_ok()
        })
        .await;
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn send_signal(&self, name: &str) {
        send_signal(self.process.as_ref().unwrap(), name);
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub fn try_query<T: FromRedisValue>(&self, arguments: &[&str]) -> redis::RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        redis::cmd(arguments[0]).arg(&arguments[1..]).query(&mut connection)
    }

    pub fn query<T: FromRedisValue>(&self, arguments: &[&str]) -> T {
        self.try_query(arguments).unwrap()
    }

    pub fn execute(&self, arguments: &[&str]) {
        self.query::<redis::Value>(arguments);
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn send_signal(process: &Child, name: &str) {
    let kill = format!("kill -s {name} {}", process.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}
