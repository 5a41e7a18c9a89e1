//! A fleet uses the rustls provider that the application has installed. Installing one affects the
//! whole process, so this test has a binary of its own.
#![cfg(feature = "redis")]

use rustls::crypto::{CryptoProvider, ring};
use tower_ballast::fleet::Fleet;

#[test]
#[allow(deprecated, reason = "ring builds without CMake, and this test makes no key exchange")]
fn the_installed_provider_takes_precedence_over_the_fallback() {
    let unusable_provider =
        CryptoProvider { cipher_suites: Vec::new(), ..ring::default_provider() };
    unusable_provider.install_default().unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("rediss://{}", listener.local_addr().unwrap());
    let error = Fleet::join(url, "shop").unwrap_err();
    assert!(error.to_string().contains("no usable cipher suites"), "{error}");
}
