//! The Python server process and a tonic client for it.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::TcpSocket;
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Code, Request};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tower::Layer;
use tower_ballast::grpc::{GrpcLayer, GrpcService};

use crate::common::reserve_reusable_port;

/// Awaits `future`, and panics if it takes more than 60 s.
pub async fn await_with_timeout<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), future).await.expect("it ends within a minute")
}

pub fn create_python_command(script: &str) -> Command {
    let mut command = Command::new(std::env::var_os("PYTHON").unwrap_or("/usr/bin/python3".into()));
    command.arg(format!("{}/tests/grpcio/{script}", env!("CARGO_MANIFEST_DIR")));
    command.kill_on_drop(true);
    command
}

/// A loopback port that stays reserved while no server listens on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        Self(reserve_reusable_port())
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

pub struct Server {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Server {
    pub async fn start(port: &Port) -> Self {
        let mut command = create_python_command("server.py");
        command.arg(port.address().to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().expect("PYTHON names an interpreter");
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let greeting = await_with_timeout(output.next_line()).await.unwrap();
        assert_eq!(greeting.as_deref(), Some("ready"), "is grpcio installed?");
        Self { process, output }
    }

    pub async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }

    /// Waits for the server to exit. Returns, for each call, the `grpc-previous-rpc-attempts`
    /// values of its attempts, with `-` for a missing header.
    pub async fn finish(mut self, calls: usize) -> Vec<String> {
        assert!(await_with_timeout(self.process.wait()).await.unwrap().success());
        let mut attempts = vec![Vec::new(); calls];
        while let Some(line) = self.output.next_line().await.unwrap() {
            let (call, previous) = line.split_once(' ').unwrap();
            attempts[call.parse::<usize>().unwrap()].push(previous.to_owned());
        }
        attempts.iter().map(|call| call.join(" ")).collect()
    }
}

pub struct Client(HealthClient<GrpcService<Channel>>);

impl Client {
    pub fn new(layer: &GrpcLayer, port: &Port) -> Self {
        let endpoint = Channel::from_shared(format!("http://{}", port.address())).unwrap();
        Self(HealthClient::new(layer.layer(endpoint.connect_lazy())))
    }

    /// Makes a call that the server identifies by `number`. `server.py` documents the `script`
    /// format.
    pub async fn call(&mut self, number: usize, script: &str) -> Code {
        let mut request = Request::new(HealthCheckRequest::default());
        request.metadata_mut().insert("call", number.into());
        request.metadata_mut().insert("script", script.parse().unwrap());
        match await_with_timeout(self.0.check(request)).await {
            Ok(answer) => {
                assert_eq!(answer.get_ref().status(), ServingStatus::Serving);
                Code::Ok
            }
            Err(status) => status.code(),
        }
    }
}
