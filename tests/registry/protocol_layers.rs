//! The components of the protocol layers, created before and after registration.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty, Full};
use tower::util::MapResponse;
use tower::{Layer, ServiceExt};
use tower_ballast::CircuitBreakers;
use tower_ballast::http::{HttpLayer, LastGood};
use tower_ballast::registry::Registry;
use tower_ballast::testing::{Script, Step};

use crate::common::secs;
use crate::common::threshold_1_config;
use crate::{count_components, drain_updates, format_paths, run_in_both_registration_orders};

fn configured(layer: HttpLayer) -> HttpLayer {
    layer
        .named("api")
        .breaker_config(threshold_1_config().build().unwrap())
        .last_good(LastGood::public(secs(60)))
}

/// The events of a failed call that is served from the store.
fn simulate_outage(key: &str) -> [String; 5] {
    let opened = format!("api{key} opened");
    ["api retrying", "api retrying", "api gave_up", &opened, "api served_stale"].map(Into::into)
}

#[tokio::test(start_paused = true)]
async fn an_http_layer_lists_its_origins_and_stores_under_its_last_name() {
    run_in_both_registration_orders(async |early, late, registry| {
        let layer = HttpLayer::new();
        early.register(&layer);
        let layer = configured(layer);
        let answer = |()| Response::new(Full::new(Bytes::from("42")));
        let origin = MapResponse::new(Script::new([Step::ok(()), Step::fail()]), answer);
        let client = layer.layer(origin);
        late.register(&layer);
        drop(layer);

        let mut events = registry.events();
        for _ in 0..2 {
            let request = Request::get("http://prices.test/").body(Empty::<Bytes>::new()).unwrap();
            client.clone().oneshot(request).await.unwrap().into_body().collect().await.unwrap();
        }
        let all = registry.snapshot();
        assert_eq!(drain_updates(&mut events), simulate_outage("/http://prices.test"));
        assert_eq!(format_paths(&all.breakers), ["api/http://prices.test"]);
        assert_eq!(format_paths(&all.throttles), ["api", "api/http://prices.test"]);
        assert_eq!(
            (format_paths(&all.stores), all.stores[0].status.entries),
            (vec!["api".into()], 1)
        );
    })
    .await;
}

#[tokio::test]
async fn breakers_that_two_layers_share_are_listed_and_reported_once() {
    run_in_both_registration_orders(async |early, late, registry| {
        let (hosts, layers) = (
            CircuitBreakers::new("hosts", threshold_1_config().build().unwrap()),
            [HttpLayer::new(), HttpLayer::new()],
        );
        let _layers = layers.map(|layer| {
            early.register(&layer);
            let layer = layer.with_breakers(hosts.clone());
            late.register(&layer);
            layer
        });

        let mut events = registry.events();
        hosts.force_open(&"a".to_owned());
        assert_eq!(format_paths(&registry.snapshot().breakers), ["hosts/a"]);
        assert_eq!(drain_updates(&mut events), ["hosts/a opened"]);
    })
    .await;
}

#[test]
fn a_dropped_client_takes_its_store_and_leaves_the_layer() {
    let (registry, layer) = (Registry::new(), configured(HttpLayer::new()));
    registry.register(&layer);
    let clients = [layer.layer(()), layer.layer(())];
    assert_eq!(count_components(&registry), [1, 1, 0, 2]);
    drop(clients);
    assert_eq!(count_components(&registry), [1, 1, 0, 0]);
}

#[cfg(feature = "reqwest")]
#[test]
fn a_reqwest_layer_registers_the_http_layer_inside_it() {
    let (registry, inner) = (Registry::new(), configured(HttpLayer::new()));
    let layer = tower_ballast::http::ReqwestLayer::from(inner.clone());
    let mut events = registry.register(&layer).events();
    inner.breakers().force_open(&"a".to_owned());
    assert_eq!(drain_updates(&mut events), ["api/a opened"]);
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn an_axum_layer_lists_its_routes_and_its_one_store() {
    use axum::body::Body;
    use http::StatusCode;

    run_in_both_registration_orders(async |early, late, registry| {
        let layer = tower_ballast::http::AxumLayer::from(
            configured(HttpLayer::new()).retry_budget(tower_ballast::RetryBudget::network()),
        );
        early.register(&layer);
        let script = Script::new([Step::ok(StatusCode::OK), Step::ok(StatusCode::BAD_GATEWAY)]);
        let handler = async move || (script.oneshot(()).await.unwrap(), "42");
        let app = axum::Router::new().route("/prices/{symbol}", axum::routing::get(handler));
        let app = app.layer(layer.clone());
        late.register(&layer);

        let mut events = registry.events();
        for _ in 0..2 {
            let request = Request::get("/prices/x").body(Body::empty()).unwrap();
            app.clone().oneshot(request).await.unwrap().into_body().collect().await.unwrap();
        }
        let all = registry.snapshot();
        assert_eq!(drain_updates(&mut events), simulate_outage("//prices/{symbol}"));
        assert_eq!(format_paths(&all.breakers), ["api//prices/{symbol}"]);
        assert_eq!(format_paths(&all.throttles), ["api", "api//prices/{symbol}"]);
        assert_eq!(format_paths(&all.stores), ["api"]);
    })
    .await;
}

#[cfg(feature = "grpc")]
#[tokio::test(start_paused = true)]
async fn a_grpc_layer_lists_the_parts_of_each_channel_while_it_lives() {
    use tonic::body::Body;
    use tower_ballast::CircuitState::{Closed, Open};

    run_in_both_registration_orders(async |early, late, registry| {
        let layer = tower_ballast::grpc::GrpcLayer::new()
            .named("api")
            .breaker_config(threshold_1_config().build().unwrap())
            .idempotent("/p.S/M")
            .last_good("/p.S/M", LastGood::public(secs(60)));
        early.register(&layer);
        let answer = |()| tonic::Status::unavailable("down").into_http::<Body>();
        let server = MapResponse::new(Script::new([Step::ok(())]), answer);
        let (down, _idle) = (layer.layer(server.clone()), layer.layer(server));
        late.register(&layer);

        let mut events = registry.events();
        let _ = down.clone().oneshot(Request::post("/p.S/M").body(Body::empty()).unwrap()).await;
        let all = registry.snapshot();
        assert_eq!(drain_updates(&mut events), simulate_outage("")[..4]);
        assert!(all.breakers.iter().map(|entry| entry.status.state).eq([Open, Closed]));
        assert_eq!(
            (count_components(registry), all.throttles[0].status.tokens),
            ([2, 1, 0, 2], 198.0)
        );

        drop(down);
        let tokens = registry.snapshot().throttles[0].status.tokens;
        assert_eq!((count_components(registry), tokens), ([1, 1, 0, 1], 200.0));
    })
    .await;
}
