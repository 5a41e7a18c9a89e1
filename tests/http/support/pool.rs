//! hyper-util's pooled client over in-memory pipes, for tests with paused time.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::DuplexStream;
use tower::Service;

type Accept = dyn Fn(&Uri, DuplexStream) -> io::Result<()> + Send + Sync;

/// A client that passes the server's end of each new connection to `accept`, which can refuse it.
pub fn create_pooled_client<B: http_body::Body<Data: Send> + Send>(
    http2: bool,
    accept: impl Fn(&Uri, DuplexStream) -> io::Result<()> + Send + Sync + 'static,
) -> Client<PipeConnector, B> {
    Client::builder(TokioExecutor::new()).http2_only(http2).build(PipeConnector(Arc::new(accept)))
}

#[derive(Clone)]
pub struct PipeConnector(Arc<Accept>);

impl Service<Uri> for PipeConnector {
    type Response = Pipe;
    type Error = io::Error;
    type Future = std::future::Ready<io::Result<Pipe>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (client_end, server_end) = tokio::io::duplex(64 * 1024);
        std::future::ready(self.0(&uri, server_end).map(|()| Pipe(TokioIo::new(client_end))))
    }
}

pub struct Pipe(TokioIo<DuplexStream>);

impl Connection for Pipe {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl Write for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
