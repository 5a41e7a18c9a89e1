//! The cache operations of one GET: copying its response as it streams, or looking up a cached
//! response.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AGE, CONTENT_LENGTH, COOKIE};
use http::{HeaderMap, HeaderName, Response, StatusCode};
use http_body::{Body, Frame};

use super::cache::{Cache, CacheKey, CachedResponse, OriginKind};
use super::rules::{
    copy_end_to_end_headers, get_storage_rules, invalidates_cache, is_close_delimited,
    is_conditional, restricts_caching,
};
use crate::error::ErrorKind;
use crate::last_good::SequenceNumber;
use crate::time::Timestamp;
use crate::transport::body::{BodyObserver, BufferedBody};
use crate::transport::byte_budget::{Lease, LeasedBuffer};
use crate::transport::last_good::Stale;

/// A response extension that marks a response that the client reached through a redirect.
#[derive(Clone, Copy)]
pub(crate) struct Redirected;

/// The cache state of one cacheable GET.
pub(super) struct CacheRead {
    pub(super) cache: Arc<Cache>,
    pub(super) cache_key: Arc<CacheKey>,
    pub(super) headers: HeaderMap,
    pub(super) call: SequenceNumber,
}

impl CacheRead {
    pub(super) fn evict(&self) {
        self.cache.evict_cache_key(&self.cache_key, self.call);
    }

    /// Returns the cached response with a [`Stale`] extension, and the time since it was stored.
    pub(super) fn get_stale_response(
        &self,
        cause: ErrorKind,
    ) -> Option<(Response<BufferedBody>, Duration)> {
        if is_conditional(&self.headers) {
            return None;
        }
        let (cached_response, stored_for) =
            self.cache.get(&self.cache_key, &self.headers, Timestamp::now())?;
        let age = cached_response.ages.on_arrival.saturating_add(stored_for);
        cached_response.ages.allows_serving(age, &self.headers).then(|| {
            let mut response = Response::new(cached_response.body.clone());
            *response.version_mut() = cached_response.version;
            *response.headers_mut() = cached_response.headers.clone();
            // If the header map is full, serve the response without `Age` instead of failing.
            let _ = response.headers_mut().try_insert(AGE, age.as_secs().into());
            response.extensions_mut().insert(Stale { age, cause });
            (response, stored_for)
        })
    }

    /// Updates the cache for an outcome of class `Declined`.
    pub(super) fn on_declined(&self, status: Option<StatusCode>) {
        // These two statuses describe the request's precondition or range, not the resource.
        let unmet = [StatusCode::PRECONDITION_FAILED, StatusCode::RANGE_NOT_SATISFIABLE];
        if !(is_conditional(&self.headers) && status.is_some_and(|status| unmet.contains(&status)))
        {
            self.evict();
        }
    }

    /// Updates the cache for a response of class `Success`. Returns the observer for its body if
    /// the status is 200.
    pub(super) fn on_success(self, response: &Response<impl Body>) -> Option<Capture> {
        let status = response.status();
        let headers = response.headers();
        if invalidates_cache(status) {
            self.evict();
        }
        if status != StatusCode::OK {
            return None;
        }
        let length =
            headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        let is_client = self.cache.origin_kind != OriginKind::Handler;
        let may_be_truncated = is_client && is_close_delimited(response);
        // The cookie comes from a jar in the inner service, so it is not in the key.
        let may_have_implicit_cookie =
            is_client && self.cache_key.partition.is_none() && !self.headers.contains_key(COOKIE);
        let storage_rules = get_storage_rules(headers, self.cache_key.partition.is_some())
            .filter(|_| !is_conditional(&self.headers) && !may_be_truncated)
            .filter(|(_, vary)| !(may_have_implicit_cookie && vary.contains(&COOKIE)));
        let copy = storage_rules.map(|(ages, vary)| {
            let version = response.version();
            let headers = copy_end_to_end_headers(headers);
            let cached_response = CachedResponse {
                call: self.call,
                version,
                headers,
                body: BufferedBody::default(),
                ages,
            };
            (cached_response, vary)
        });
        let body = BodyCollector::new(
            self.cache.settings.max_response_bytes,
            length,
            self.cache.capture_budget.lease(),
        );
        Some(Capture(Box::new(CaptureState {
            read: self,
            copy,
            body,
            received_at: Timestamp::now(),
            is_finished: false,
        })))
    }
}

/// Buffers a copy of a body, up to a size limit.
pub(crate) struct BodyCollector {
    /// `None` after the body has exceeded the size limit or the byte budget.
    data: Option<LeasedBuffer>,
    trailers: Option<HeaderMap>,
    content_length: Option<usize>,
}

impl BodyCollector {
    pub(crate) fn new(limit: usize, content_length: Option<usize>, lease: Lease) -> Self {
        let max_length = Some(content_length.unwrap_or(limit)).filter(|&length| length <= limit);
        Self {
            data: max_length.map(|length| LeasedBuffer::new(length, lease)),
            trailers: None,
            content_length,
        }
    }

    pub(crate) fn on_frame(&mut self, frame: &Frame<Bytes>) {
        match frame.data_ref() {
            Some(more) => drop(self.data.take_if(|data| !data.try_append(more))),
            None => self.trailers = frame.trailers_ref().map(copy_end_to_end_headers),
        }
    }

    fn get_length(&self) -> Option<usize> {
        self.data.as_ref().map(|data| data.as_slice().len())
    }

    /// Returns whether fewer than `content_length` bytes have been received.
    fn is_truncated(&self) -> bool {
        self.get_length().is_some_and(|length| Some(length) < self.content_length)
    }

    /// Returns whether exactly `content_length` bytes have been received, in which case a reader
    /// need not poll again.
    fn is_complete(&self) -> bool {
        self.content_length.is_some() && self.get_length() == self.content_length
    }

    pub(crate) fn finish(&mut self) -> Option<BufferedBody> {
        let is_truncated = self.is_truncated();
        let data = self.data.take().filter(|_| !is_truncated)?.take();
        Some(BufferedBody { data: data.into_boxed_slice().into(), trailers: self.trailers.take() })
    }
}

/// A body observer that caches a 200 response once its body is complete. If the response is not
/// storable, the previously cached response is evicted.
#[allow(
    unnameable_types,
    reason = "users name it through a public type alias or an associated type"
)]
pub struct Capture(Box<CaptureState>);

struct CaptureState {
    read: CacheRead,
    /// The response head and its `Vary` names, or `None` if the response must not be stored.
    copy: Option<(CachedResponse, Vec<HeaderName>)>,
    body: BodyCollector,
    received_at: Timestamp,
    is_finished: bool,
}

impl CaptureState {
    fn update_cache(&mut self) {
        let body = self
            .body
            .finish()
            .filter(|body| !body.trailers.as_ref().is_some_and(restricts_caching));
        match self.copy.take().zip(body) {
            Some(((cached_response, vary), body)) => {
                let CacheRead { cache, cache_key, headers, .. } = &self.read;
                cache.put(
                    cache_key,
                    &vary,
                    headers,
                    CachedResponse { body, ..cached_response },
                    self.received_at,
                );
            }
            None => self.read.evict(),
        }
    }
}

impl BodyObserver for Capture {
    fn on_frame(&mut self, frame: &Frame<Bytes>) {
        if self.0.copy.is_some() {
            self.0.body.on_frame(frame);
        }
    }

    fn on_end(mut self, is_complete: bool) {
        self.0.is_finished = true;
        // Some bodies end before their `Content-Length` without returning an error.
        let is_truncated = self.0.copy.is_some() && self.0.body.is_truncated();
        if is_complete && !is_truncated {
            self.0.update_cache();
        }
    }
}

impl Drop for CaptureState {
    fn drop(&mut self) {
        // The caller dropped the body early. Update the cache if the result is already determined:
        // the response is complete, or it cannot be stored.
        if !self.is_finished
            && (self.copy.is_none() || self.body.data.is_none() || self.body.is_complete())
        {
            self.update_cache();
        }
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Capture")
    }
}
