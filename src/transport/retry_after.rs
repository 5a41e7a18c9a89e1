//! Parsers for durations and dates in header fields.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue};

/// Returns the longest valid delay in the `Retry-After` headers. A date in the past yields zero.
pub(crate) fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let parse_value = |value: &HeaderValue| {
        // A proxy may join repeated fields with commas. A date contains a comma too.
        let numbers = value.to_str().ok()?.split(',').map(parse_decimal_seconds);
        let longest = numbers.reduce(|a, b| Some(a?.max(b?))).flatten();
        longest.or_else(|| parse_time_until(value, headers))
    };
    headers.get_all(RETRY_AFTER).iter().filter_map(parse_value).max()
}

/// RFC 9110 allows only whole seconds, but some servers send a fraction, such as `0.503`.
fn parse_decimal_seconds(text: &str) -> Option<Duration> {
    let text = text.trim_ascii();
    let is_decimal = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let number = text.parse().ok().filter(|_| is_decimal)?;
    Some(Duration::try_from_secs_f64(number).unwrap_or(Duration::MAX))
}

/// Parses decimal digits as seconds. A value that overflows saturates instead of being rejected.
pub(crate) fn parse_seconds(text: &[u8]) -> Option<Duration> {
    let digits = Some(text.trim_ascii()).filter(|digits| !digits.is_empty())?;
    let append = |sum: u64, digit: &u8| {
        Some(sum.saturating_mul(10).saturating_add(char::from(*digit).to_digit(10)?.into()))
    };
    digits.iter().try_fold(0, append).map(Duration::from_secs)
}

/// Returns the time from the response's `Date` header to `date`, which makes the result independent
/// of clock skew. Without a valid `Date`, the local clock is used.
pub(crate) fn parse_time_until(date: &HeaderValue, headers: &HeaderMap) -> Option<Duration> {
    let parse = |value: &HeaderValue| httpdate::parse_http_date(value.to_str().ok()?).ok();
    let sent = headers.get(DATE).and_then(parse).unwrap_or_else(SystemTime::now);
    Some(parse(date)?.duration_since(sent).unwrap_or_default())
}
