//! Settings for the gRPC layer, which makes breakers and stores for each channel.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use tower::{Layer, ServiceExt};
use tower_ballast::CircuitState;
use tower_ballast::grpc::{BreakerScope, GrpcLayer, GrpcService, LastGood};
use tower_ballast::testing::{Script, Step};

use crate::common::secs;
use crate::support::{apply_toml, count_failures_to_open, create_registry_with};

type Channel = Script<Response<Empty<Bytes>>>;

fn unavailable() -> Channel {
    let head = Response::builder().header("content-type", "application/grpc");
    Script::new([Step::ok(head.header("grpc-status", "14").body(Empty::new()).unwrap())])
}

async fn call(client: &GrpcService<Channel>) {
    let request = Request::post("/shop.Prices/Get").body(tonic::body::Body::empty()).unwrap();
    drop(client.clone().oneshot(request).await);
}

#[tokio::test(start_paused = true)]
async fn a_running_channel_takes_settings_and_keeps_its_state() {
    let (layer, channel) = (GrpcLayer::new().idempotent("shop.Prices"), unavailable());
    let (registry, client) = (create_registry_with(&layer), layer.layer(channel.clone()));
    drop(layer);
    apply_toml(&registry, "retry.grpc.max_attempts = 5\nbreaker.grpc.failure_threshold = 1")
        .unwrap();
    call(&client).await;
    apply_toml(&registry, "breaker.grpc.failure_threshold = 2").unwrap();
    assert_eq!((channel.calls(), client.breakers().state(&String::new())), (5, CircuitState::Open));
}

#[tokio::test(start_paused = true)]
async fn channels_that_are_wrapped_later_get_the_settings() {
    let layer = GrpcLayer::new().breaker_scope(BreakerScope::Method);
    let layer = layer.last_good("shop.Prices/Get", LastGood::public(secs(1)));
    let registry = create_registry_with(&layer);
    let toml = "last_good.grpc.ttl = '1h'\n[breaker.grpc]\nfailure_threshold = 3\n\
                keys.'/shop.Prices/Get'.failure_threshold = 2";
    apply_toml(&registry, toml).unwrap();
    let client = layer.layer(unavailable());
    let thresholds = ["/shop.Prices/Get", "/shop.Prices/Put"]
        .map(|key| count_failures_to_open(client.breakers(), key));
    assert_eq!((thresholds, registry.snapshot().stores[0].status.ttl), ([2, 3], secs(3600)));
}

#[tokio::test(start_paused = true)]
async fn the_service_config_takes_precedence() {
    let config = r#"{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2,
        "initialBackoff": "0.1s", "maxBackoff": "1s", "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE"]}}]}"#;
    let (layer, channel) = (GrpcLayer::from_service_config(config).unwrap(), unavailable());
    apply_toml(&create_registry_with(&layer), "retry.grpc.max_attempts = 5").unwrap();
    call(&layer.layer(channel.clone())).await;
    assert_eq!(channel.calls(), 2);
}

#[test]
fn a_key_must_match_the_scope() {
    let keys = ["shop.Prices", "/shop.Prices/Get", "shop.Prices/Get", "/shop.Prices/"];
    for (scope, fitting) in [
        (BreakerScope::Channel, None),
        (BreakerScope::Service, Some(keys[0])),
        (BreakerScope::Method, Some(keys[1])),
    ] {
        let layer = GrpcLayer::new().breaker_scope(scope);
        for key in keys {
            let outcome = apply_toml(
                &create_registry_with(&layer),
                &format!("breaker.grpc.keys.'{key}' = {{}}"),
            );
            assert_eq!(outcome.is_ok(), fitting == Some(key), "{scope:?} {key}");
        }
    }
}
