//! Reading a service config.

use serde_json::{Value, json};
use tonic::Code;
use tower_ballast::grpc::GrpcLayer;

use crate::support::*;

fn policy(attempts: u32) -> Value {
    json!({
        "maxAttempts": attempts, "initialBackoff": "0.1s", "maxBackoff": "1s",
        "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"],
    })
}

async fn attempts(json: &str, path: &'static str) -> usize {
    let layer = GrpcLayer::from_service_config(json).unwrap();
    let (server, client) = Server::in_memory(&layer, &[fail(Code::Unavailable)]);
    assert_eq!(client.call_unary(path, "a").await, Err(Code::Unavailable));
    server.calls()
}

#[test]
fn each_invalid_field_is_named() {
    let valid = json!({
        "methodConfig": [
            {"name": [{"service": "a.A", "method": "M"}], "timeout": "1s", "retryPolicy": policy(2)},
            {"name": [{"service": "a.B"}], "hedgingPolicy":
                {"maxAttempts": 2, "hedgingDelay": "0s", "nonFatalStatusCodes": [14]}},
        ],
        "retryThrottling": {"maxTokens": 10, "tokenRatio": 0.1},
    });
    GrpcLayer::from_service_config(valid.to_string()).map(drop).unwrap();
    for (field, values) in [
        ("methodConfig", json!([{}, "all"])),
        ("methodConfig[0]", json!([null, 1])),
        ("methodConfig[0].name", json!([{}, "a.A"])),
        ("methodConfig[0].name[0].service", json!([null, "", 1])),
        ("methodConfig[0].name[0].method", json!([1])),
        ("methodConfig[0].timeout", json!([1, "1", "1ms", "-1s", "s", "1e3s", "infs"])),
        ("methodConfig[0].retryPolicy", json!([[], true])),
        ("methodConfig[0].retryPolicy.maxAttempts", json!([null, 1, -2, 2.5, "many"])),
        ("methodConfig[0].retryPolicy.initialBackoff", json!([null, "0s", 0.1])),
        ("methodConfig[0].retryPolicy.maxBackoff", json!([null, "0s"])),
        ("methodConfig[0].retryPolicy.backoffMultiplier", json!([null, 0, -1, "NaN"])),
        ("methodConfig[0].retryPolicy.retryableStatusCodes", json!([null, [], "UNAVAILABLE"])),
        ("methodConfig[0].retryPolicy.retryableStatusCodes[0]", json!(["BUSY", 17, -1, null])),
        ("methodConfig[1].name[0]", json!([{"service": "a.A", "method": "M"}])),
        ("methodConfig[1].hedgingPolicy.maxAttempts", json!([null, 1])),
        ("methodConfig[1].hedgingPolicy.hedgingDelay", json!(["-1s", 5])),
        ("methodConfig[1].hedgingPolicy.nonFatalStatusCodes[0]", json!(["BUSY"])),
        ("retryThrottling.maxTokens", json!([null, 0, 1001])),
        ("retryThrottling.tokenRatio", json!([null, 0, -0.1, 0.0005])),
    ] {
        for value in values.as_array().unwrap() {
            let (mut config, pointer) =
                (valid.clone(), field.replace(['.', '['], "/").replace(']', ""));
            *config.pointer_mut(&format!("/{pointer}")).unwrap() = value.clone();
            let error = GrpcLayer::from_service_config(config.to_string()).unwrap_err();
            assert_eq!(error.field(), field, "{value}");
        }
    }
}

#[test]
fn two_policies_and_text_that_is_no_object_are_refused() {
    let both =
        json!({"methodConfig": [{"retryPolicy": policy(2), "hedgingPolicy": {"maxAttempts": 2}}]});
    let field = |json: &str| GrpcLayer::from_service_config(json).unwrap_err().field().to_owned();
    assert_eq!(field(&both.to_string()), "methodConfig[0].hedgingPolicy");
    assert_eq!(["", "{", "[]", "null"].map(field), ["service config"; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_windows_file_with_fields_for_other_purposes_is_read() {
    let config = json!({
        "loadBalancingConfig": [{"round_robin": {}}],
        "methodConfig": [{"name": [{}], "waitForReady": true, "retryPolicy": policy(2)}],
    });
    let text = format!("\u{feff}{config:#}\n").replace('\n', "\r\n");
    assert_eq!(attempts(&text, GET).await, 2);
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_name_wins_whole() {
    let name = |method: &str| json!([{"service": "test.Echo", "method": method}]);
    let config = json!({"methodConfig": [
        {"name": name(""), "retryPolicy": policy(3)},
        {"name": name("Get"), "retryPolicy": policy(4)},
        {"name": name("Put"), "timeout": "9s"},
        {"name": [{}], "retryPolicy": policy(2)},
    ]});
    for (path, expected) in
        [(GET, 4), ("/test.Echo/List", 3), ("/test.Other/Get", 2), ("/test.Echo/Put", 1)]
    {
        assert_eq!(attempts(&config.to_string(), path).await, expected, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn attempts_are_clamped_to_five() {
    let hedging = json!({"maxAttempts": u32::MAX, "nonFatalStatusCodes": [14]});
    for (name, policy) in [("retryPolicy", policy(6)), ("hedgingPolicy", hedging)] {
        let config = json!({"methodConfig": [{"name": [{}], name: policy}]});
        assert_eq!(attempts(&config.to_string(), GET).await, 5, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_of_zero_is_no_timeout() {
    let layer = create_configured_layer(r#""timeout": "0s""#, "");
    let (server, client) = Server::in_memory(&layer, &[respond().after(100_000)]);
    assert_eq!(
        (client.time_unary_call().await, server.header("grpc-timeout")),
        ((Code::Ok, 100_000), vec!["-".into()])
    );
}
