//! Requests that no retry can get through.

use hyper_util::client::legacy::{Client, Error as ClientError};
use hyper_util::rt::TokioExecutor;
use tokio_rustls::rustls::{self, RootCertStore};
use tower_ballast::{Class, Error, ErrorKind};

use crate::support::origin::{Origin, status};
use crate::support::transport::{HTTP1, HTTPS1, HTTPS2, Port};
use crate::support::{create_layer, get, get_failure_count, send};

fn assert_final(error: &Error, class: Class) {
    let outcome = (error.kind(), error.class(), error.attempts());
    assert_eq!(outcome, (ErrorKind::Inner, class, 1), "{error:?}");
}

#[tokio::test]
async fn a_bad_scheme_looks_like_a_connect_error_but_is_not_retried_and_is_not_counted() {
    let (layer, port) = (create_layer(), Port::reserve(HTTP1));
    let [ftp, https] = ["ftp", "https"].map(|scheme| port.url().replace("http", scheme));
    let plain = Client::builder(TokioExecutor::new()).build_http();
    for error in [
        send(&layer, &plain, get(&ftp)).await.unwrap_err(),
        send(&layer, &plain, get(&https)).await.unwrap_err(),
        send(&layer, &HTTPS1.client(), get(&ftp)).await.unwrap_err(),
    ] {
        assert!(error.downcast_ref().is_some_and(ClientError::is_connect), "{error:?}");
        assert_final(&error, Class::Ignored);
    }
    assert!(layer.breakers().is_empty());
}

#[tokio::test]
async fn a_relative_uri_or_an_unsupported_version_is_not_retried_and_is_not_counted() {
    let (layer, url) = (create_layer(), HTTP1.serve(&Origin::new([status(200)])));
    let versioned = [http::Version::HTTP_09, http::Version::HTTP_2].map(|version| {
        let mut request = get(&url);
        *request.version_mut() = version;
        request
    });
    for request in versioned.into_iter().chain([get("/prices"), get("*")]) {
        assert_final(&send(&layer, &HTTP1.client(), request).await.unwrap_err(), Class::Ignored);
    }
    assert!(layer.breakers().is_empty());
}

#[tokio::test]
async fn an_untrusted_certificate_is_permanent() {
    for transport in [HTTPS1, HTTPS2] {
        let (layer, origin) = (create_layer(), Origin::new([status(200)]));
        let (url, client) =
            (transport.serve(&origin), transport.client_with_roots(RootCertStore::empty()));
        let error = send(&layer, &client, get(&url)).await.unwrap_err();
        assert_final(&error, Class::Permanent);
        assert!(matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))));
        assert_eq!((origin.calls(), get_failure_count(&layer, &url)), (0, 1));
    }
}

#[tokio::test]
async fn a_peer_that_does_not_support_tls_is_permanent() {
    let url = HTTP1.serve(&Origin::new([status(200)])).replace("http", "https");
    let error = send(&create_layer(), &HTTPS1.client(), get(&url)).await.unwrap_err();
    assert_final(&error, Class::Permanent);
}

#[tokio::test]
async fn a_tls_handshake_that_is_interrupted_is_retried() {
    let url = Port::reserve(HTTPS1).accept(|_, stream| async { drop(stream) });
    let error = send(&create_layer(), &HTTPS1.client(), get(&url)).await.unwrap_err();
    assert_eq!((error.class(), error.attempts()), (Class::Transient, 3));
}
