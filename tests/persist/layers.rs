//! The protocol layers across a restart.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{Empty, Full};
use tower::{Layer, ServiceExt};
use tower_ballast::CircuitState::Open;
use tower_ballast::ErrorKind;
use tower_ballast::http::HttpLayer;
use tower_ballast::testing::{Script, Step};

use crate::support::*;

fn http() -> HttpLayer {
    HttpLayer::new().named("api").breaker_config(hour_cooldown_config().build().unwrap())
}

/// How a call to a dead origin ends, and whether it got there.
async fn get(layer: &HttpLayer, uri: &str) -> (ErrorKind, bool) {
    let dead = Script::<()>::new([Step::fail()]);
    let origin =
        tower::util::MapResponse::new(dead.clone(), |()| Response::<Full<Bytes>>::default());
    let request = Request::get(uri).body(Empty::<Bytes>::new()).unwrap();
    let error = layer.layer(origin).oneshot(request).await.map(drop).unwrap_err();
    (error.kind(), dead.calls() > 0)
}

#[tokio::test(start_paused = true)]
async fn a_dead_origin_gets_no_request_from_the_next_process() {
    let storage = TempStateFile::new();
    assert!(get(&storage.restore(http()), "http://user:secret@a.test/path?token").await.1);
    let saved = String::from_utf8(storage.bytes()).unwrap();
    assert!(["secret", "path", "token"].iter().all(|part| !saved.contains(part)), "{saved}");

    let layer = storage.restore(http());
    assert_eq!(get(&layer, "http://a.test/other").await, (ErrorKind::CircuitOpen, false));
    assert!(get(&layer, "http://b.test/").await.1);
}

#[test]
fn breakers_that_a_setter_makes_after_keep_are_kept() {
    let (storage, origin) = (TempStateFile::new(), "http://a.test".to_owned());
    let late = || storage.restore(http()).breaker_config(hour_cooldown_config().build().unwrap());
    late().breakers().force_open(&origin);
    assert_eq!(late().breakers().state(&origin), Open);
}

#[test]
fn breakers_that_two_layers_share_are_kept_under_their_own_name() {
    let (storage, origin) = (TempStateFile::new(), "http://a.test".to_owned());
    let (file, hosts) = (storage.open(), create_keyed_breakers());
    let layers = ["one", "two"].map(|name| http().named(name).with_breakers(hosts.clone()));
    file.keep(&layers[0]).unwrap().keep(&layers[1]).unwrap();
    hosts.force_open(&origin);
    drop((file, layers, hosts));
    assert_eq!(storage.restore(create_keyed_breakers()).state(&origin), Open);
}

#[cfg(feature = "reqwest")]
#[test]
fn a_reqwest_layer_persists_its_breakers() {
    let (storage, origin) = (TempStateFile::new(), "http://a.test".to_owned());
    storage.restore(http()).breakers().force_open(&origin);
    let inner = http();
    let _layer = storage.restore(tower_ballast::http::ReqwestLayer::from(inner.clone()));
    assert_eq!(inner.breakers().state(&origin), Open);
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn an_axum_route_stays_shut() {
    use http::StatusCode;

    let storage = TempStateFile::new();
    for expected in [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE] {
        let layer = storage.restore(tower_ballast::http::AxumLayer::from(http()));
        let route = axum::routing::get(async || StatusCode::BAD_GATEWAY);
        let app = axum::Router::new().route("/prices/{symbol}", route).layer(layer);
        let request = Request::get("/prices/x").body(axum::body::Body::empty()).unwrap();
        assert_eq!(app.oneshot(request).await.unwrap().status(), expected);
    }
}

#[cfg(feature = "grpc")]
#[tokio::test(start_paused = true)]
async fn a_grpc_channel_is_kept_whether_it_is_wrapped_before_keep_or_after() {
    use tonic::body::Body;
    use tower_ballast::grpc::{BreakerScope, GrpcLayer};

    for scope in [BreakerScope::Channel, BreakerScope::Service, BreakerScope::Method] {
        for wraps_first in [[true, false], [false, true]] {
            let (storage, server) = (TempStateFile::new(), Script::new([Step::ok(())]));
            for wraps_first in wraps_first {
                let layer = GrpcLayer::new()
                    .breaker_config(hour_cooldown_config().build().unwrap())
                    .breaker_scope(scope);
                let down = |()| tonic::Status::unavailable("down").into_http::<Body>();
                let wrap = || layer.layer(tower::util::MapResponse::new(server.clone(), down));
                let early = wraps_first.then(wrap);
                storage.open().keep(&layer).unwrap();
                let request = Request::post("/p.S/M").body(Body::empty()).unwrap();
                let _ = early.unwrap_or_else(wrap).oneshot(request).await;
                assert_eq!(server.calls(), 1, "{scope:?}");
            }
        }
    }
}

#[cfg(feature = "grpc")]
#[test]
fn a_channel_that_replaces_another_takes_over_its_state() {
    use tower_ballast::grpc::GrpcLayer;

    let (storage, layer, channel) = (TempStateFile::new(), GrpcLayer::new(), String::new());
    let file = storage.open();
    file.keep(&layer).unwrap();
    let old = layer.layer(());
    old.breakers().force_open(&channel);
    let new = layer.layer(());
    drop(old);
    assert_eq!(new.breakers().state(&channel), tower_ballast::CircuitState::Open);
    new.breakers().reset(&channel);
    file.flush().unwrap();
    assert_eq!(storage.json()["breakers"], serde_json::json!({}));
}
