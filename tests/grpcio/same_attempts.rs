//! Under one service config and one script, the server sees the same from both clients.

use serde_json::{Value, json};
use tonic::Code::{self, Aborted, Internal, InvalidArgument, ResourceExhausted, Unavailable};
use tower_ballast::grpc::GrpcLayer;

use crate::support::{Client, Port, Server, await_with_timeout, create_python_command};

/// A script for `server.py`, the `grpc-previous-rpc-attempts` of each attempt, and the final code.
type Call = (&'static str, &'static str, Code);

fn config(max_attempts: u32, backoff: &str) -> Value {
    json!({ "methodConfig": [{
        "name": [{ "service": "grpc.health.v1.Health" }],
        "timeout": "20s",
        "retryPolicy": {
            "maxAttempts": max_attempts,
            "initialBackoff": backoff,
            "maxBackoff": backoff,
            "backoffMultiplier": 1,
            "retryableStatusCodes": ["UNAVAILABLE", "ABORTED"],
        },
    }]})
}

fn create_fast_policy(max_attempts: u32) -> Value {
    config(max_attempts, "0.01s")
}

fn retrying(codes: &[&str]) -> Value {
    let mut config = create_fast_policy(5);
    config["methodConfig"][0]["retryPolicy"]["retryableStatusCodes"] = codes.into();
    config
}

fn throttled(max_tokens: u32, token_ratio: f64) -> Value {
    let mut config = create_fast_policy(3);
    config["retryThrottling"] = json!({ "maxTokens": max_tokens, "tokenRatio": token_ratio });
    config
}

async fn run_tonic_client(port: &Port, config: &str, calls: &[Call]) -> Vec<Code> {
    let mut client = Client::new(&GrpcLayer::from_service_config(config).unwrap(), port);
    let mut codes = Vec::new();
    for (number, (script, ..)) in calls.iter().enumerate() {
        codes.push(client.call(number, script).await);
    }
    codes
}

async fn run_grpcio_client(port: &Port, config: &str, calls: &[Call]) -> Vec<Code> {
    let mut client = create_python_command("client.py");
    client.arg(port.address().to_string()).arg(config).args(calls.iter().map(|call| call.0));
    let output = await_with_timeout(client.output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let numbers = String::from_utf8(output.stdout).unwrap();
    numbers.lines().map(|number| Code::from_i32(number.parse().unwrap())).collect()
}

/// Makes `calls` sequentially with each client, on one channel to a separate server.
async fn assert_same_attempts(config: Value, calls: &[Call]) {
    let (config, port) = (config.to_string(), Port::reserve());
    for name in ["grpcio", "ours"] {
        let server = Server::start(&port).await;
        let codes = match name {
            "ours" => run_tonic_client(&port, &config, calls).await,
            _ => run_grpcio_client(&port, &config, calls).await,
        };
        let attempts = server.finish(calls.len()).await;
        let seen = calls.iter().zip(&attempts).zip(codes);
        let seen: Vec<_> = seen.map(|((call, seen), code)| (call.0, seen.as_str(), code)).collect();
        assert_eq!(seen, calls, "the client is {name}");
    }
}

macro_rules! cases {
    ($($name:ident: $config:expr => $calls:expr;)*) => {$(
        #[tokio::test]
        #[ignore = "needs Python's grpcio"]
        async fn $name() {
            assert_same_attempts($config, &$calls).await;
        }
    )*};
}

cases! {
    listed_codes_are_retried: create_fast_policy(4) => [
        ("OK", "-", Code::Ok),
        ("UNAVAILABLE OK", "- 1", Code::Ok),
        ("ABORTED UNAVAILABLE ABORTED OK", "- 1 2 3", Code::Ok),
    ];
    other_codes_end_the_call: create_fast_policy(4) => [
        ("INVALID_ARGUMENT OK", "-", InvalidArgument),
        ("RESOURCE_EXHAUSTED OK", "-", ResourceExhausted),
        ("UNAVAILABLE INTERNAL OK", "- 1", Internal),
    ];
    the_last_attempt_gives_the_code: create_fast_policy(3) => [
        ("UNAVAILABLE", "- 1 2", Unavailable),
        ("UNAVAILABLE UNAVAILABLE ABORTED OK", "- 1 2", Aborted),
    ];
    attempts_are_clamped_to_five: create_fast_policy(9) => [
        ("UNAVAILABLE", "- 1 2 3 4", Unavailable),
    ];
    pushback_replaces_a_backoff_that_would_outlast_the_call: config(3, "100000s") => [
        ("UNAVAILABLE+pushback=200 OK", "- 1", Code::Ok),
        ("UNAVAILABLE+pushback=0 ABORTED+pushback=100 OK", "- 1 2", Code::Ok),
    ];
    pushback_grants_no_further_attempt: create_fast_policy(2) => [
        ("UNAVAILABLE+pushback=1", "- 1", Unavailable),
        ("INTERNAL+pushback=1 OK", "-", Internal),
    ];
    negative_or_unreadable_pushback_ends_the_call: create_fast_policy(4) => [
        ("UNAVAILABLE+pushback=-1 OK", "-", Unavailable),
        ("UNAVAILABLE ABORTED+pushback=-1 OK", "- 1", Aborted),
        ("UNAVAILABLE+pushback=soon OK", "-", Unavailable),
    ];
    a_response_that_has_begun_commits_the_call: create_fast_policy(4) => [
        ("UNAVAILABLE+headers OK", "-", Unavailable),
        ("UNAVAILABLE+message OK", "-", Unavailable),
        ("UNAVAILABLE ABORTED+headers OK", "- 1", Aborted),
    ];
    the_throttle_stops_retries_at_half_and_successes_refill_it: throttled(4, 0.75) => [
        ("UNAVAILABLE", "- 1", Unavailable), // 2 tokens are left
        ("UNAVAILABLE OK", "-", Unavailable), // 1
        ("OK", "-", Code::Ok),
        ("OK", "-", Code::Ok), // 2.5
        ("UNAVAILABLE OK", "-", Unavailable), // 1.5
        ("OK", "-", Code::Ok),
        ("OK", "-", Code::Ok),
        ("OK", "-", Code::Ok), // 3.75
        ("UNAVAILABLE OK", "- 1", Code::Ok),
    ];
    other_codes_leave_the_throttle_alone: throttled(4, 1.0) => [
        ("INTERNAL", "-", Internal),
        ("INTERNAL", "-", Internal),
        ("UNAVAILABLE", "- 1", Unavailable), // 2 tokens are left
        ("INVALID_ARGUMENT", "-", InvalidArgument),
        ("INVALID_ARGUMENT", "-", InvalidArgument),
        ("UNAVAILABLE OK", "-", Unavailable),
    ];
    a_last_attempt_drains_the_throttle: throttled(8, 1.0) => [
        ("UNAVAILABLE", "- 1 2", Unavailable), // 5 tokens are left
        ("UNAVAILABLE OK", "-", Unavailable),
    ];
    negative_pushback_drains_the_throttle: throttled(4, 1.0) => [
        ("UNAVAILABLE+pushback=-1", "-", Unavailable), // 3 tokens are left
        ("UNAVAILABLE OK", "-", Unavailable),
    ];
    a_committed_failure_drains_the_throttle: throttled(4, 1.0) => [
        ("UNAVAILABLE+headers", "-", Unavailable), // 3 tokens are left
        ("UNAVAILABLE OK", "-", Unavailable),
    ];
    pushback_on_another_code_leaves_the_throttle_alone: throttled(4, 1.0) => [
        ("INTERNAL+pushback=-1", "-", Internal),
        ("UNAVAILABLE OK", "- 1", Code::Ok),
    ];
    pushback_does_not_override_the_throttle: throttled(2, 1.0) => [
        ("UNAVAILABLE+pushback=1 OK", "-", Unavailable),
    ];
    the_throttle_runs_up_no_debt: throttled(3, 1.0) => [
        ("UNAVAILABLE", "- 1", Unavailable),
        ("UNAVAILABLE", "-", Unavailable),
        ("UNAVAILABLE", "-", Unavailable),
        ("UNAVAILABLE", "-", Unavailable),
        ("OK", "-", Code::Ok),
        ("OK", "-", Code::Ok),
        ("OK", "-", Code::Ok),
        ("UNAVAILABLE OK", "- 1", Code::Ok),
    ];
    any_code_can_be_listed: retrying(&["CANCELLED", "DEADLINE_EXCEEDED", "NOT_FOUND"]) => [
        ("CANCELLED DEADLINE_EXCEEDED NOT_FOUND OK", "- 1 2 3", Code::Ok),
        ("UNAVAILABLE OK", "-", Unavailable),
    ];
}
