//! TLS for `rediss://` URLs.
//!
//! The `redis` crate's own TLS needs rustls's process-wide provider. Installing one, or enabling a
//! provider feature of rustls, would change the provider for the rest of the application.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::error::config::ConfigError;

/// Opens TLS connections.
#[derive(Clone)]
pub(super) struct TlsClient {
    connector: TlsConnector,
}

impl TlsClient {
    /// Trusts the certificates in `root_pem`, or the system's roots if it is `None`. `field` is the
    /// setting whose URL has `host`.
    pub(super) fn new(
        field: &'static str,
        host: &str,
        root_pem: Option<&[u8]>,
    ) -> Result<Self, ConfigError> {
        ServerName::try_from(host).map_err(|_| {
            ConfigError::new(field, "must have a DNS name or an IP address as host")
        })?;
        let roots = root_pem.map_or_else(|| Ok(load_system_roots()), parse_roots)?;
        let config = ClientConfig::builder_with_provider(select_provider()?)
            .with_safe_default_protocol_versions()
            .map_err(|error| ConfigError::new("url", error))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { connector: Arc::new(config).into() })
    }

    /// Connects to `host`, whose certificate must be valid for `server_name`.
    pub(super) async fn connect(
        &self,
        host: &str,
        port: u16,
        server_name: &str,
    ) -> io::Result<TlsStream<TcpStream>> {
        let server_name = ServerName::try_from(server_name.to_owned()).map_err(io::Error::other)?;
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        self.connector.connect(server_name, stream).await
    }
}

fn load_system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

fn parse_roots(pem: &[u8]) -> Result<RootCertStore, ConfigError> {
    const FIELD: &str = "root_certificates";
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        let certificate = certificate.map_err(|error| ConfigError::new(FIELD, error))?;
        roots.add(certificate).map_err(|error| ConfigError::new(FIELD, error))?;
    }
    if roots.is_empty() {
        return Err(ConfigError::new(FIELD, "must contain a PEM certificate"));
    }
    Ok(roots)
}

/// Returns the provider that the application has installed, or else the fallback.
fn select_provider() -> Result<Arc<CryptoProvider>, ConfigError> {
    let installed = CryptoProvider::get_default().cloned();
    installed.or_else(|| create_fallback_provider().map(Arc::new)).ok_or_else(|| {
        let problem = "uses TLS, which on this CPU needs a rustls provider; \
            call `CryptoProvider::install_default` before `join`";
        ConfigError::new("url", problem)
    })
}

/// Graviola is a separate crate, so it enables no provider feature of rustls. It panics on a CPU
/// that lacks any of the features below.
fn create_fallback_provider() -> Option<CryptoProvider> {
    cfg_select! {
        target_arch = "x86_64" => {
            let is_supported = is_x86_feature_detected!("aes")
                && is_x86_feature_detected!("pclmulqdq")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("adx")
                && is_x86_feature_detected!("avx")
                && is_x86_feature_detected!("avx2");
            is_supported.then(rustls_graviola::default_provider)
        }
        target_arch = "aarch64" => {
            let is_supported = std::arch::is_aarch64_feature_detected!("neon")
                && std::arch::is_aarch64_feature_detected!("aes")
                && std::arch::is_aarch64_feature_detected!("pmull")
                && std::arch::is_aarch64_feature_detected!("sha2");
            is_supported.then(rustls_graviola::default_provider)
        }
        _ => None,
    }
}
