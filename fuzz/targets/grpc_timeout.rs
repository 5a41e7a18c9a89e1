//! Checks that a call ends at its `grpc-timeout`, and that each attempt sends the remaining time.
//!
//! Line tags: `t` is the caller's `grpc-timeout`, and `p` is a `grpc-retry-pushback-ms` with which
//! the first attempt fails. All other attempts hang.
#![no_main]

use std::time::Duration;

use http::{HeaderValue, Request};
use tonic::Code;
use tower::{BoxError, Layer, ServiceExt};
use tower_ballast::{RetryBudget, grpc::GrpcLayer};
use tower_ballast_fuzz::*;

const DEADLINE: Duration = DAY.saturating_mul(365);

/// Returns the timeout and the duration of its unit.
fn parse_timeout(value: &HeaderValue) -> Option<(Duration, Duration)> {
    let (unit, digits) = value.as_bytes().split_last().filter(|(_, digits)| digits.len() <= 8)?;
    let nanos = [1, 1_000, 1_000_000, 1_000_000_000, 60_000_000_000, 3_600_000_000_000];
    let unit = Duration::from_nanos(nanos[b"numSMH".iter().position(|symbol| symbol == unit)?]);
    Some((unit * parse_number(digits)? as u32, unit))
}

/// Parses a pushback, which is a signed integer. A negative value forbids the retry.
fn parse_pushback(value: &HeaderValue) -> Option<Duration> {
    let millis = match value.as_bytes() {
        [b'-', digits @ ..] => parse_number(digits).filter(|&millis| millis == 0),
        [b'+', digits @ ..] | digits => parse_number(digits),
    };
    millis.map(Duration::from_millis)
}

async fn check(input: &[u8]) {
    let (Some(timeout), pushback) = (find_line(input, b't'), find_line(input, b'p')) else {
        return;
    };
    let limit = parse_timeout(&timeout).map_or(DEADLINE, |(time, _)| time.min(DEADLINE));

    let attempts = AttemptLog::start();
    let channel = tower::service_fn(async |request: Request<_>| {
        let (1, Some(pushback)) = (attempts.record(&request), &pushback) else {
            return std::future::pending().await;
        };
        let mut failure = create_unavailable_response();
        failure.headers_mut().insert("grpc-retry-pushback-ms", pushback.clone());
        Ok::<_, BoxError>(failure)
    });
    let budget = RetryBudget::builder().deadline(DEADLINE).build().unwrap();
    let channel = GrpcLayer::new().idempotent("/s/m").retry_budget(budget).layer(channel);
    let mut call = create_grpc_request("/s/m");
    call.headers_mut().insert("grpc-timeout", timeout);
    let outcome = channel.oneshot(call).await;

    let (elapsed, attempts) = (attempts.elapsed(), attempts.entries());
    for (start, headers) in &attempts {
        let (announced, unit) = parse_timeout(&headers["grpc-timeout"]).expect("well formed");
        let left = limit.saturating_sub(*start);
        assert!(announced <= left && left < announced + unit, "{announced:?} of {left:?}");
    }
    match outcome {
        Ok(_) => assert_eq!((attempts.len(), elapsed), (1, Duration::ZERO)),
        Err(status) => {
            assert_eq!(status.code(), Code::DeadlineExceeded);
            assert!(
                limit <= elapsed && elapsed < limit + TIMER_RESOLUTION,
                "{elapsed:?} for {limit:?}"
            );
        }
    }
    let retried_at = attempts.get(1).map(|attempt| attempt.0);
    match pushback.as_ref().and_then(parse_pushback) {
        Some(delay) if delay + TIMER_RESOLUTION < limit.min(DAY) => {
            assert_eq!(retried_at, Some(delay))
        }
        Some(delay) => assert!(retried_at.is_none_or(|time| time == delay)),
        None => assert_eq!(retried_at, None),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run_with_paused_time(check(input)));
