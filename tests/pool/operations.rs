//! A pool in the registry, the metrics, the health service and an axum handler.

use axum::extract::State;
use futures_util::future::join_all;
use http::Request;
use http_body_util::BodyExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};
use tower::{ServiceExt, service_fn};
use tower_ballast::EndpointPool;
use tower_ballast::health::{AdminService, HealthService};
use tower_ballast::metrics::Metrics;
use tower_ballast::pool::PoolService;

use crate::clients::PROTOCOLS;
use crate::common::assert_contains_all;
use crate::mock::Behavior::Dead;
use crate::mock::Fixture;

async fn send_command(fixture: &Fixture, command: &str, key: Option<&str>) -> http::StatusCode {
    let request = Request::post(format!("/{command}")).header("content-type", "application/json");
    let request = request.body(json!({ "name": "prices", "key": key }).to_string()).unwrap();
    AdminService::new(&fixture.registry).oneshot(request).await.unwrap().status()
}

#[tokio::test(start_paused = true)]
async fn an_operator_drains_and_undrains_an_endpoint() {
    for protocol in PROTOCOLS {
        let fixture = Fixture::new(protocol, 2);
        for key in [None, Some("unknown")] {
            assert!(send_command(&fixture, "drain", key).await.is_client_error(), "{key:?}");
        }
        for (command, expected_share) in [("drain", 0.0..=0.0), ("undrain", 0.2..=0.8)] {
            assert_eq!(send_command(&fixture, command, Some("0")).await, 200);
            fixture.set_members(&[0, 1], &[]);
            assert_eq!(fixture.run_load(2).await, 0);
            assert!(expected_share.contains(&fixture.replicas.take_share(0)), "{command}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_registry_the_status_and_the_metrics_show_each_endpoint() {
    for protocol in PROTOCOLS {
        let recorder = PrometheusBuilder::new().build_recorder();
        let _guard = metrics::set_default_local_recorder(&recorder);
        let fixture = Fixture::new(protocol, 3);
        let metrics = Metrics::start(&fixture.registry);
        metrics.flush();
        assert_contains_all(recorder.handle().render(), &[r#"event="endpoint_failing"} 0"#]);
        fixture.replicas.set_behavior(1, Dead);
        send_command(&fixture, "drain", Some("2")).await;
        join_all((0..30).map(|_| fixture.client.send_read())).await;

        let request = Request::get("/status").body(()).unwrap();
        let response = HealthService::new(&fixture.registry).oneshot(request).await.unwrap();
        let status: Value =
            serde_json::from_slice(&response.collect().await.unwrap().to_bytes()).unwrap();
        metrics.flush();
        for (key, state) in [("0", "healthy"), ("1", "failing"), ("2", "drained")] {
            let mut entries = fixture.registry.snapshot().components.into_iter();
            let entry = entries.find(|entry| entry.key.as_deref() == Some(key));
            assert_contains_all(format!("{entry:?}"), &["prices", &format!("{state:?}")]);
            let mut entries = status["components"]["items"].as_array().unwrap().iter();
            let entry =
                entries.find(|entry| entry["key"] == key).expect("an entry for each endpoint");
            assert_contains_all(entry, &["pool", &format!("{state:?}")]);
            let line = format!(r#"ballast_endpoints{{name="prices",state="{state}"}} 1"#);
            assert_contains_all(recorder.handle().render(), &[&line]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_endpoint_is_reported_as_failing_under_sequential_calls() {
    let fixture = Fixture::new(PROTOCOLS[0], 2);
    fixture.replicas.set_behavior(1, Dead);
    fixture.run_load(30).await;
    assert_contains_all(format!("{:?}", fixture.registry.snapshot().components), &["failing"]);
}

#[tokio::test]
async fn a_pool_service_is_the_state_of_an_axum_handler() {
    type Endpoint = tower::util::BoxCloneSyncService<String, String, std::io::Error>;
    async fn get_price(State(prices): State<PoolService<Endpoint>>) -> String {
        tokio::spawn(async move { prices.oneshot("acme".to_owned()).await }).await.unwrap().unwrap()
    }
    let endpoint = Endpoint::new(service_fn(async |symbol: String| Ok(symbol.to_uppercase())));
    let prices = EndpointPool::new("prices", [("a", endpoint)]).service();
    let app = axum::Router::new().route("/", axum::routing::get(get_price)).with_state(prices);
    let response = app.oneshot(Request::new(String::new())).await.unwrap();
    assert_eq!(response.collect().await.unwrap().to_bytes(), "ACME");
}
