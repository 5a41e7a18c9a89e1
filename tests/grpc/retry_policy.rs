//! A service config's `retryPolicy` and `retryThrottling`.

use tonic::Code::{self, Aborted, Internal, NotFound};
use tower_ballast::BreakerConfig;
use tower_ballast::grpc::GrpcLayer;

use crate::support::*;

const POLICY: &str = r#""retryPolicy": {"maxAttempts": 4, "initialBackoff": "1s",
    "maxBackoff": "3s", "backoffMultiplier": 2, "retryableStatusCodes": ["aBorted", 13]}"#;

/// Retries stop when 3 of its 6 tokens are left.
fn throttled() -> GrpcLayer {
    let never_opens = BreakerConfig::builder().failure_threshold(1000).build().unwrap();
    create_configured_layer(POLICY, r#", "retryThrottling": {"maxTokens": 6, "tokenRatio": 0.5}"#)
        .breaker_config(never_opens)
}

/// How many attempts each of `calls` calls makes.
async fn attempts(layer: &GrpcLayer, script: &[Step], calls: usize) -> Vec<usize> {
    let ((server, client), mut attempts) = (Server::in_memory(layer, script), Vec::new());
    for _ in 0..calls {
        client.code(Kind::Unary).await;
        attempts.push(server.calls() - attempts.iter().sum::<usize>());
    }
    attempts
}

#[tokio::test(start_paused = true)]
async fn only_the_listed_codes_are_retried() {
    let layer = create_configured_layer(POLICY, "").idempotent(GET);
    for code in (1..=16).map(Code::from) {
        let expected = if matches!(code, Aborted | Internal) { 4 } else { 1 };
        assert_eq!(attempts(&layer, &[fail(code)], 1).await, [expected], "{code:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn delays_are_scaled_by_a_fifth_either_way_and_may_pass_the_cap() {
    let mut shares = Vec::new();
    for _ in 0..60 {
        let (server, client) =
            Server::in_memory(&create_configured_layer(POLICY, ""), &[fail(Aborted)]);
        client.code(Kind::Unary).await;
        let start_time = server.start_times();
        shares.push(
            [0, 1, 2].map(|step| (start_time[step + 1] - start_time[step]) / (step as u128 + 1)),
        );
    }
    for step in 0..3 {
        let shares = || shares.iter().map(|call| call[step]);
        let (least, most) = (shares().min().unwrap(), shares().max().unwrap());
        assert!((800..1000).contains(&least) && (1002..=1201).contains(&most), "{least} {most}");
    }
}

#[tokio::test(start_paused = true)]
async fn pushback_is_not_scaled() {
    let script = [pushback(Aborted, "250"), respond()];
    let (_, client) = Server::in_memory(&create_configured_layer(POLICY, ""), &script);
    assert_eq!(client.time_unary_call().await, (Code::Ok, 250));
}

#[tokio::test(start_paused = true)]
async fn the_throttle_stops_retries_at_half_on_each_channel() {
    let layer = throttled();
    for _channel in 0..2 {
        assert_eq!(attempts(&layer, &[fail(Aborted)], 3).await, [3, 1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_successes_refill_the_throttle() {
    for (between, calls, last) in [(respond(), 2, 1), (respond(), 3, 2), (fail(NotFound), 9, 1)] {
        let script = [vec![fail(Aborted); 3], vec![between; calls], vec![fail(Aborted)]].concat();
        assert_eq!(attempts(&throttled(), &script, calls + 2).await.last(), Some(&last));
    }
}

#[tokio::test(start_paused = true)]
async fn only_listed_codes_drain_the_throttle_as_in_grpcio() {
    for (name, first, retried) in [
        ("in trailers", Step::FailInTrailers(Aborted), 2),
        ("listed, stop", pushback(Aborted, "-1"), 2),
        ("unlisted, stop", pushback(NotFound, "-1"), 3),
        ("unlisted", fail(NotFound), 3),
    ] {
        assert_eq!(
            attempts(&throttled(), &[first, fail(Aborted)], 2).await,
            [1, retried],
            "{name}"
        );
    }
}
