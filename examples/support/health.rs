//! A restartable gRPC health server on loopback, shared by the gRPC examples.

use std::net::SocketAddr;

use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{self, Channel, Server};
use tower::BoxError;

pub const ANY_PORT: &str = "127.0.0.1:0";

pub struct HealthServer {
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), transport::Error>>,
}

impl HealthServer {
    pub async fn start(address: SocketAddr) -> Result<Self, BoxError> {
        let listener = TcpListener::bind(address).await?;
        let (address, (stop, stopped)) = (listener.local_addr()?, oneshot::channel());
        let (_, health) = tonic_health::server::health_reporter();
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let server = Server::builder()
            .serve_with_incoming_shutdown(health, incoming, async { _ = stopped.await });
        Ok(Self { address, stop, task: tokio::spawn(server) })
    }

    pub fn channel(&self) -> Result<Channel, BoxError> {
        Ok(Channel::from_shared(format!("http://{}", self.address))?.connect_lazy())
    }

    /// Closes the listener and its connections. Returns the address, so that the server can be
    /// restarted.
    pub async fn stop(self) -> Result<SocketAddr, BoxError> {
        drop(self.stop);
        self.task.await??;
        Ok(self.address)
    }
}
