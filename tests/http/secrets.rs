//! Logs, errors, events and keys hold no query, user info or header value.

use std::fs::{self, File};
use std::sync::{Arc, Mutex};

use http::Request;
use tower::Layer;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::support::body::empty;
use crate::support::origin::{Origin, close, status};
use crate::support::transport::{HTTP1, HTTP2, Port};
use crate::support::{create_layer, send};

#[tokio::test]
async fn a_secret_is_in_no_log_error_or_label() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let writer =
        tracing_subscriber::fmt::layer().with_writer(Arc::<File>::new(log.reopen().unwrap()));
    let ours = Targets::new().with_target("tower_ballast", Level::TRACE);
    // Global, since a test thread with no subscriber would switch the call sites off for all.
    tracing_subscriber::registry().with(writer).with(ours).init();

    let (layer, shown) = (create_layer().named("vault"), Arc::new(Mutex::new(String::new())));
    let events = shown.clone();
    layer.subscribe(move |event| *events.lock().unwrap() += &format!("{event:?}"));
    let dead = Port::reserve(HTTP1);
    let failing = Origin::new([status(503).header("set-cookie", "hunter2"), close()]);
    for (transport, url) in [
        (HTTP1, dead.url()),
        (HTTP1, dead.url().replace("http", "ftp")),
        (HTTP1, HTTP1.serve(&failing)),
        (HTTP2, HTTP2.serve(&failing)),
    ] {
        let url = url.replace("://", "://hunter2:hunter2@") + "/prices?key=hunter2";
        let secret =
            || Request::get(&url).header("authorization", "hunter2").body(empty()).unwrap();
        for _ in 0..4 {
            let error = send(&layer, &transport.client(), secret()).await.unwrap_err();
            *shown.lock().unwrap() += &format!("{error} {error:?}");
        }
        let future = tower::Service::call(&mut layer.layer(transport.client()), secret());
        *shown.lock().unwrap() +=
            &format!("{future:?} {layer:?} {:?}", layer.breakers().snapshots());
    }

    for text in [shown.lock().unwrap().clone(), fs::read_to_string(log.path()).unwrap()] {
        assert!(text.contains("vault") && text.contains(&dead.url()), "{text}");
        assert!(!text.contains("hunter2"), "{text}");
    }
}
