//! Checks that a retry starts after the `Retry-After` delay, or after the backoff if that delay is
//! invalid or zero.
//!
//! Line tags: `r` is `Retry-After`, `d` is `Date`, and `t` sets the status to 429.
#![no_main]

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::Full;
use tower::{Layer, ServiceExt};
use tower_ballast::{RetryBudget, http::HttpLayer};
use tower_ballast_fuzz::*;

const BACKOFF: Duration = Duration::from_millis(100);
const DEADLINE: Duration = DAY.saturating_mul(365);

fn parse_date(value: &HeaderValue) -> Option<SystemTime> {
    httpdate::parse_http_date(value.to_str().ok()?).ok()
}

/// Returns the delay that `value` requests. `sent` is the time of the response.
fn parse_retry_after(value: &HeaderValue, sent: SystemTime) -> Duration {
    let parse_item = |item: &[u8]| {
        let item = item.trim_ascii();
        let digits: Vec<u8> = item.splitn(2, |&byte| byte == b'.').flatten().copied().collect();
        parse_number(&digits)?;
        let seconds = str::from_utf8(item).unwrap().parse().unwrap();
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    };
    let items: Option<Vec<_>> =
        value.as_bytes().split(|&byte| byte == b',').map(parse_item).collect();
    let seconds = items.into_iter().flatten().max();
    seconds.or_else(|| parse_date(value)?.duration_since(sent).ok()).unwrap_or_default()
}

async fn check(input: &[u8]) {
    let Some(value) = find_line(input, b'r') else { return };
    let status = if find_line(input, b't').is_some() { 429 } else { 503 };
    let mut failure = Response::builder().status(status).header("retry-after", &value);
    if let Some(date) = find_line(input, b'd') {
        failure = failure.header("date", date);
    }
    let failure = failure.body(Full::<Bytes>::default()).unwrap();

    let attempts = AttemptLog::start();
    let origin = tower::service_fn(async |request: Request<_>| {
        let is_first = attempts.record(&request) == 1;
        Ok::<_, tower::BoxError>(if is_first { failure.clone() } else { Response::default() })
    });
    let budget = RetryBudget::builder().deadline(DEADLINE).backoff(BACKOFF).build().unwrap();
    let client = HttpLayer::new().retry_budget(budget).layer(origin);
    let sent =
        || find_line(input, b'd').as_ref().and_then(parse_date).unwrap_or_else(SystemTime::now);
    let longest = parse_retry_after(&value, sent());
    let response = client.oneshot(create_get_request(HeaderMap::new())).await.unwrap();
    let (shortest, waited) = (parse_retry_after(&value, sent()), attempts.elapsed());

    if response.status() == status {
        assert!(longest >= DEADLINE, "no retry, although Retry-After was {longest:?}");
        assert_eq!((attempts.entries().len(), waited), (1, Duration::ZERO));
        assert_eq!(response.headers(), failure.headers());
    } else if longest.is_zero() {
        assert_eq!(waited, BACKOFF);
    } else if !shortest.is_zero() {
        assert!(
            shortest <= waited && waited < longest + TIMER_RESOLUTION,
            "{waited:?} for {longest:?}"
        );
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run_with_paused_time(check(input)));
