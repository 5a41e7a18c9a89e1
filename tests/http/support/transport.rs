//! hyper servers and clients, over loopback or an in-memory pipe.

use std::sync::{Arc, LazyLock};

use futures_util::{FutureExt, TryFutureExt};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rcgen::{CertifiedKey, KeyPair};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, crypto};
use tower::ServiceExt;
use tower::util::BoxCloneService;
use tower_ballast::http::Replay;

use super::body::TestBody;
use super::origin::Origin;
use crate::common::reserve_port;

pub type InMemoryClient =
    BoxCloneService<Request<Replay<TestBody>>, Response<Incoming>, hyper::Error>;
pub type Client = legacy::Client<HttpsConnector<HttpConnector>, Replay<TestBody>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transport {
    pub http2: bool,
    pub tls: bool,
}

pub const HTTP1: Transport = Transport { http2: false, tls: false };
pub const HTTP2: Transport = Transport { http2: true, tls: false };
pub const HTTPS1: Transport = Transport { http2: false, tls: true };
pub const HTTPS2: Transport = Transport { http2: true, tls: true };
/// A small flow-control window makes a slow reader apply backpressure to the sender.
pub const SMALL_WINDOW_BYTES: u32 = 65_535;
pub const TRANSPORTS: [Transport; 4] = [HTTP1, HTTP2, HTTPS1, HTTPS2];

static IDENTITY: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());

impl Transport {
    /// Creates a client that trusts the test servers' certificate.
    pub fn client(self) -> Client {
        let mut roots = RootCertStore::empty();
        roots.add(IDENTITY.cert.der().clone()).unwrap();
        self.client_with_roots(roots)
    }

    pub fn client_with_roots(self, roots: RootCertStore) -> Client {
        let config = ClientConfig::builder_with_provider(create_crypto_provider());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(config).https_or_http();
        let connector = match self.http2 {
            true => connector.enable_http2().build(),
            false => connector.enable_http1().build(),
        };
        // With TLS, ALPN negotiates the HTTP version.
        let prior_knowledge = self.http2 && !self.tls;
        legacy::Client::builder(TokioExecutor::new()).http2_only(prior_knowledge).build(connector)
    }

    /// Serves `origin` until the test ends, and returns its URL.
    pub fn serve(self, origin: &Origin) -> String {
        Port::reserve(self).serve(origin)
    }

    /// Creates a client that opens an in-memory pipe to `origin` per request, for tests with paused
    /// time.
    pub fn in_memory(self, origin: &Origin) -> InMemoryClient {
        self.in_memory_with_window(origin, SMALL_WINDOW_BYTES)
    }

    /// Like `in_memory`, with HTTP/2 flow-control windows of `window_bytes`.
    pub fn in_memory_with_window(self, origin: &Origin, window_bytes: u32) -> InMemoryClient {
        let origin = origin.clone();
        BoxCloneService::new(tower::service_fn(move |request| {
            let (client_end, server_end) = tokio::io::duplex(64 * 1024);
            tokio::spawn(serve_with_window(server_end, origin.clone(), window_bytes));
            let client_end = TokioIo::new(client_end);
            if self.http2 {
                let connection = http2::handshake(TokioExecutor::new(), client_end);
                connection
                    .and_then(|(mut sender, driver)| {
                        tokio::spawn(driver);
                        sender.send_request(request)
                    })
                    .boxed()
            } else {
                http1::handshake(client_end)
                    .and_then(|(mut sender, driver)| {
                        tokio::spawn(driver);
                        sender.send_request(request)
                    })
                    .boxed()
            }
        }))
    }
}

/// A reserved loopback port, which refuses connections until `accept` or `serve` is called.
pub struct Port {
    socket: TcpSocket,
    transport: Transport,
}

impl Port {
    pub fn reserve(transport: Transport) -> Self {
        let socket = reserve_port();
        Self { socket, transport }
    }

    pub fn url(&self) -> String {
        let scheme = if self.transport.tls { "https" } else { "http" };
        format!("{scheme}://{}", self.socket.local_addr().unwrap())
    }

    /// Passes each connection and its zero-based index to `handler`. Returns the URL.
    pub fn accept<F>(self, handler: impl Fn(usize, TcpStream) -> F + Send + 'static) -> String
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (url, listener) = (self.url(), self.socket.listen(128).unwrap());
        tokio::spawn(async move {
            for number in 0..=usize::MAX {
                let (stream, _) = listener.accept().await.unwrap();
                stream.set_nodelay(true).unwrap();
                tokio::spawn(handler(number, stream));
            }
        });
        url
    }

    pub fn serve(self, origin: &Origin) -> String {
        let (origin, acceptor) = (origin.clone(), self.transport.tls.then(create_tls_acceptor));
        self.accept(move |_, stream| {
            let (origin, acceptor) = (origin.clone(), acceptor.clone());
            async move {
                let Some(acceptor) = acceptor else {
                    return serve_connection(stream, origin).await;
                };
                if let Ok(stream) = acceptor.accept(stream).await {
                    serve_connection(stream, origin).await;
                }
            }
        })
    }
}

#[allow(deprecated, reason = "ring builds without CMake, and loopback needs no post-quantum keys")]
fn create_crypto_provider() -> Arc<crypto::CryptoProvider> {
    crypto::ring::default_provider().into()
}

fn create_tls_acceptor() -> TlsAcceptor {
    let key = IDENTITY.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(create_crypto_provider());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = config.with_single_cert(vec![IDENTITY.cert.der().clone()], key).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(config).into()
}

pub async fn serve_connection(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    origin: Origin,
) {
    serve_with_window(io, origin, SMALL_WINDOW_BYTES).await;
}

async fn serve_with_window(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    origin: Origin,
    window_bytes: u32,
) {
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        origin.clone().oneshot(request)
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    server
        .http2()
        .initial_connection_window_size(window_bytes)
        .initial_stream_window_size(window_bytes);
    // Ignore connection errors, because many tests cause them deliberately.
    let _ = server.serve_connection_with_upgrades(TokioIo::new(io), service).await;
}
