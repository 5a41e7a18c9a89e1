//! Checks that a service config is either rejected with an error that names a field, or applied to
//! calls to an unavailable server.
#![no_main]

use std::time::Duration;

use http::Request;
use serde_json::Value;
use tower::{BoxError, Layer, ServiceExt};
use tower_ballast::grpc::GrpcLayer;
use tower_ballast_fuzz::*;

const CALL_TIMEOUT: Duration = DAY.saturating_mul(365);

/// Returns the field `name` of `object`, in any spelling that gRPC clients accept.
fn get_field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut members = object.as_object().into_iter().flatten();
    members
        .find(|(key, _)| key.replace('_', "").eq_ignore_ascii_case(name))
        .map_or(&Value::Null, |(_, value)| value)
}

fn get_array<'a>(object: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    get_field(object, name).as_array().into_iter().flatten()
}

/// Returns the field `name` as a number. A duration is converted to seconds.
fn get_number(object: &Value, name: &str) -> Option<f64> {
    let value = get_field(object, name);
    value.as_f64().or_else(|| value.as_str()?.trim_end_matches('s').parse().ok())
}

fn find_method_config<'a>(config: &'a Value, service: &str, method: &str) -> &'a Value {
    let text = |name, part| get_field(name, part).as_str().unwrap_or_default();
    let find_by_name = |expected| {
        get_array(config, "methodConfig").find(|entry| {
            get_array(entry, "name")
                .any(|name| (text(name, "service"), text(name, "method")) == expected)
        })
    };
    [(service, method), (service, ""), ("", "")]
        .into_iter()
        .find_map(find_by_name)
        .unwrap_or(&Value::Null)
}

/// Returns the maximum number of attempts that `policy` allows for UNAVAILABLE.
fn get_max_attempts(policy: &Value, codes: &str) -> Option<usize> {
    let is_unavailable = |code: &Value| {
        code == 14 || code.as_str().is_some_and(|name| name.eq_ignore_ascii_case("unavailable"))
    };
    let max_attempts = get_number(policy, "maxAttempts")?.min(5.0) as usize;
    assert!(max_attempts >= 2);
    Some(if get_array(policy, codes).any(is_unavailable) { max_attempts } else { 1 })
}

/// Returns the backoff in seconds, without jitter. `retry` is a zero-based index.
fn compute_backoff(policy: &Value, retry: usize) -> Option<f64> {
    let growth = get_number(policy, "backoffMultiplier")?.powi(retry as i32);
    Some((get_number(policy, "initialBackoff")? * growth).min(get_number(policy, "maxBackoff")?))
}

async fn check_call(layer: &GrpcLayer, config: &Value, service: &str, method: &str) {
    let attempts = AttemptLog::start();
    let channel = layer.layer(tower::service_fn(async |request: Request<_>| {
        attempts.record(&request);
        Ok::<_, BoxError>(create_unavailable_response())
    }));
    let call = channel.oneshot(create_grpc_request(&format!("/{service}/{method}")));
    let _ = tokio::time::timeout(CALL_TIMEOUT, call).await;
    let starts: Vec<_> = attempts.entries().iter().map(|(start, _)| start.as_secs_f64()).collect();

    let entry = find_method_config(config, service, method);
    let (retry, hedging) = (get_field(entry, "retryPolicy"), get_field(entry, "hedgingPolicy"));
    let limit = get_number(entry, "timeout")
        .filter(|&seconds| seconds >= 0.5e-9)
        .unwrap_or(f64::MAX)
        .min(CALL_TIMEOUT.as_secs_f64());
    let (elapsed, slack) = (attempts.elapsed().as_secs_f64(), 2.0 * TIMER_RESOLUTION.as_secs_f64());
    assert!(elapsed <= limit + slack, "{elapsed} s of {limit} s");

    let allowed = get_max_attempts(retry, "retryableStatusCodes")
        .or(get_max_attempts(hedging, "nonFatalStatusCodes"));
    let mut expected = allowed.unwrap_or(1);
    if let Some(tokens) = get_number(get_field(config, "retryThrottling"), "maxTokens") {
        expected = expected.min((tokens / 2.0).ceil() as usize);
    }
    let delay = |number| compute_backoff(retry, number).unwrap_or(0.0);
    let timed_out =
        starts.last().is_none_or(|last| last + 1.2 * delay(starts.len() - 1) + slack >= limit);
    assert!(
        starts.len() == expected || (timed_out && starts.len() < expected),
        "{starts:?}, not {expected}"
    );
    for (number, pair) in starts.windows(2).enumerate() {
        let jittered = 0.8 * delay(number) - slack..=1.2 * delay(number) + slack;
        assert!(jittered.contains(&(pair[1] - pair[0])), "{starts:?}: {jittered:?}");
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let json = serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}'));
    match GrpcLayer::from_service_config(text) {
        Ok(layer) => run_with_paused_time(async {
            for (service, method) in [("s", "m"), ("s", "n"), ("t", "m")] {
                check_call(&layer, json.as_ref().expect("JSON"), service, method).await;
            }
        }),
        Err(error) if json.is_ok_and(|value| value.is_object()) => {
            let message = error.to_string();
            assert!(
                message.contains("methodConfig") || message.contains("retryThrottling"),
                "{message}"
            );
        }
        Err(_) => {}
    }
});
