//! The rules for which responses may be cached and for how long. A response is not cached if any
//! rule is ambiguous.

use std::time::Duration;

use http::header::*;
use http::{HeaderMap, Method, Response, StatusCode, Version, request};
use http_body::Body;

use super::cache_control::CacheControl;
use crate::transport::headers::copy_headers;
use crate::transport::retry_after::{parse_seconds, parse_time_until};

/// Returns whether `request` is a GET that a cache may serve.
pub(super) fn is_cacheable_request(request: &request::Parts) -> bool {
    let headers = &request.headers;
    request.method == Method::GET
        && !headers.contains_key(UPGRADE)
        && !split_field(headers, PRAGMA).any(|item| item.eq_ignore_ascii_case(b"no-cache"))
        && !CacheControl::parse(headers).forbidden
}

/// Returns whether `request` is a range or conditional request. Such a request can evict a cached
/// response, but never stores or receives one.
pub(super) fn is_conditional(request: &HeaderMap) -> bool {
    [RANGE, IF_RANGE, IF_MATCH, IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_UNMODIFIED_SINCE]
        .iter()
        .any(|name| request.contains_key(name))
}

/// Returns whether `status` means that the resource has a different representation from a cached
/// 200, has moved, is gone, or is forbidden to this caller.
pub(super) fn invalidates_cache(status: StatusCode) -> bool {
    matches!(status.as_u16(), 201..=205 | 207..=303 | 305..=399 | 401 | 403 | 404 | 410)
}

/// Returns whether the body is delimited only by the connection closing, so that a truncated body
/// appears complete (RFC 9112, section 6.3).
pub(super) fn is_close_delimited(response: &Response<impl Body>) -> bool {
    let headers = response.headers();
    let has_framing = match split_field(headers, TRANSFER_ENCODING).last() {
        Some(coding) => coding.eq_ignore_ascii_case(b"chunked"),
        None => headers.contains_key(CONTENT_LENGTH),
    };
    response.version() <= Version::HTTP_11
        && !has_framing
        && response.body().size_hint().exact().is_none()
}

/// Returns whether the response can change the cookies that a client sends with later requests.
pub(super) fn changes_cookies(headers: &HeaderMap) -> bool {
    headers.contains_key(SET_COOKIE) || headers.contains_key("clear-site-data")
}

/// Returns whether `trailers` has a field that could restrict caching if it were a header.
pub(super) fn restricts_caching(trailers: &HeaderMap) -> bool {
    [SET_COOKIE, CACHE_CONTROL, VARY].iter().any(|name| trailers.contains_key(name))
}

/// The age of a response and its age limits, measured from its creation at the origin.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ages {
    pub(super) on_arrival: Duration,
    /// The age at which the response becomes stale.
    fresh_until: Duration,
    /// The age from which the response must not be served.
    usable_until: Duration,
}

impl Ages {
    /// Returns whether a response of this `age` may be served for a request with the headers
    /// `request`.
    pub(super) fn allows_serving(&self, age: Duration, request: &HeaderMap) -> bool {
        let request_directives = CacheControl::parse(request);
        let request_limit =
            request_directives.stale_if_error.map(|grace| self.fresh_until.saturating_add(grace));
        age < self.usable_until
            && request_limit.or(request_directives.max_age).is_none_or(|limit| age < limit)
    }
}

/// Returns the age limits and the `Vary` names of a 200 response with `headers`, or `None` if the
/// response must not be stored.
pub(super) fn get_storage_rules(
    headers: &HeaderMap,
    partitioned: bool,
) -> Option<(Ages, Vec<HeaderName>)> {
    let control = CacheControl::parse(headers);
    if control.forbidden || (control.private && !partitioned) || headers.contains_key(SET_COOKIE) {
        return None;
    }
    let name = |item: &[u8]| HeaderName::from_bytes(item).ok().filter(|_| item != b"*");
    let mut vary = split_field(headers, VARY).map(name).collect::<Option<Vec<_>>>()?;
    vary.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    vary.dedup();

    let on_arrival = split_field(headers, AGE)
        .try_fold(Duration::ZERO, |age, item| Some(age.max(parse_seconds(item)?)))?;
    let expires = || parse_time_until(headers.get(EXPIRES)?, headers);
    let fresh_until = control.s_maxage.or(control.max_age).or_else(expires).unwrap_or_default();
    let grace = if control.revalidate {
        Duration::ZERO
    } else {
        control.stale_if_error.unwrap_or(Duration::MAX)
    };
    let usable_until = fresh_until.saturating_add(grace);
    (on_arrival < usable_until).then_some((Ages { on_arrival, fresh_until, usable_until }, vary))
}

/// Returns a copy of `headers` without the hop-by-hop fields.
pub(crate) fn copy_end_to_end_headers(headers: &HeaderMap) -> HeaderMap {
    let is_hop_by_hop = |name: &HeaderName| {
        let fixed =
            ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "te", "upgrade"];
        fixed.contains(&name.as_str())
            || split_field(headers, CONNECTION).any(|item| item.eq_ignore_ascii_case(name.as_ref()))
    };
    copy_headers(headers.iter().filter(|(name, _)| !is_hop_by_hop(name)))
}

/// Returns the comma-separated items in all values of the header `name`.
fn split_field(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}
