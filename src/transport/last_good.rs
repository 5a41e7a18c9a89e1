//! The last-good configuration, which determines the callers that share a cached response.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderName;
use http::header::{ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, HOST, USER_AGENT};
use http::request::Parts;

use super::extensions::are_all_known;
use crate::error::ErrorKind;
use crate::sync::bounded_map::DEFAULT_CAPACITY;

/// Enables stale responses and selects the callers that share them. There is no default, because
/// only the application knows whether a response depends on the caller.
///
/// The layer cannot see credentials that an inner service adds, such as a client's default headers.
/// That is safe if they are the same for all requests of that client. A cookie jar may switch
/// users, so a response that sets a cookie evicts all responses of its partition.
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::http::{HttpLayer, LastGood};
///
/// // When a GET fails, serve the same caller's last response, if it is at most 60 s old.
/// let last_good = LastGood::partitioned(Duration::from_secs(60), |request| {
///     request.headers.get("authorization").cloned()
/// });
/// let layer = HttpLayer::new().last_good(last_good);
/// ```
#[doc(alias("cache", "fallback", "stale-if-error"))]
#[derive(Clone)]
#[must_use]
pub struct LastGood {
    pub(crate) ttl: Duration,
    identity: Option<IdentityHook>,
    public_headers: Vec<HeaderName>,
    /// The type names of the extensions that `allow_extension` has allowed.
    public_extensions: Vec<&'static str>,
    pub(crate) capacity: usize,
    pub(crate) max_response_bytes: usize,
    pub(crate) max_total: usize,
}

type IdentityHook = Arc<dyn Fn(&Parts) -> Option<Bytes> + Send + Sync>;

/// The set of callers that share cached responses: `None` for all callers, or `Some(identity)`.
pub(crate) type Partition = Option<Bytes>;

impl LastGood {
    /// Shares cached responses among all callers, for up to `ttl`.
    ///
    /// Any header might be a credential. A request is therefore cacheable only if it has no user
    /// info, and no header except `Host`, `Accept`, `Accept-Encoding`, `Accept-Language`,
    /// `User-Agent`, `traceparent`, `tracestate` and those passed to
    /// [`allow_header`](Self::allow_header). It must also have no extension except those of this
    /// crate, the routing extensions of axum, tonic's `GrpcMethod`, and those passed to
    /// [`allow_extension`](Self::allow_extension).
    pub fn public(ttl: Duration) -> Self {
        let [parent, state] = ["traceparent", "tracestate"].map(HeaderName::from_static);
        Self {
            ttl,
            identity: None,
            public_headers: vec![
                HOST,
                ACCEPT,
                ACCEPT_ENCODING,
                ACCEPT_LANGUAGE,
                USER_AGENT,
                parent,
                state,
            ],
            public_extensions: Vec::new(),
            capacity: DEFAULT_CAPACITY,
            max_response_bytes: 1 << 20,
            max_total: 64 << 20,
        }
    }

    /// Shares cached responses, for up to `ttl`, only among callers with the same `identity`, such
    /// as a user ID or the `Authorization` header. If `identity` returns `None`, the request
    /// bypasses the cache.
    pub fn partitioned<I: AsRef<[u8]>>(
        ttl: Duration,
        identity: impl Fn(&Parts) -> Option<I> + Send + Sync + 'static,
    ) -> Self {
        let hook = move |parts: &Parts| Some(Bytes::copy_from_slice(identity(parts)?.as_ref()));
        Self { identity: Some(Arc::new(hook)), ..Self::public(ttl) }
    }

    /// Declares that the request header `name`, such as a request ID, does not affect who may
    /// receive the response.
    pub fn allow_header(mut self, name: HeaderName) -> Self {
        self.public_headers.push(name);
        self
    }

    /// Declares that a request extension of type `E`, such as shared state or a span, does not
    /// affect who may receive the response.
    pub fn allow_extension<E: Send + Sync + 'static>(mut self) -> Self {
        self.public_extensions.push(std::any::type_name::<E>());
        self
    }

    /// Sets the maximum number of cached responses. The default is 10,000. At the limit, old
    /// responses are evicted.
    pub fn capacity(self, response_count: usize) -> Self {
        Self { capacity: response_count, ..self }
    }

    /// Sets the maximum size of a cached body. The default is 1 MiB. A larger body is forwarded
    /// unchanged and is not cached.
    pub fn max_answer_bytes(self, bytes: usize) -> Self {
        Self { max_response_bytes: bytes, ..self }
    }

    /// Sets the maximum total size of cached responses. The default is 64 MiB. The same limit
    /// applies separately to the responses that are still being received, and to each of the
    /// cache's three indexes.
    pub fn max_total_bytes(self, bytes: usize) -> Self {
        Self { max_total: bytes, ..self }
    }

    /// Returns the partition of `request`, or `None` if the request bypasses the cache.
    pub(crate) fn get_partition(&self, request: &Parts) -> Option<Partition> {
        if let Some(identity) = &self.identity {
            return identity(request).map(Some);
        }
        let user_info =
            request.uri.authority().is_some_and(|authority| authority.as_str().contains('@'));
        let anonymous = request.headers.keys().all(|name| self.public_headers.contains(name));
        (anonymous && !user_info && are_all_known(&request.extensions, &self.public_extensions))
            .then_some(None)
    }

    /// Returns the partition to evict if the response to `request` changes cookies. A login request
    /// bypasses a public cache because of its headers, but it still changes the user of that cache.
    pub(crate) fn get_cookie_partition(&self, request: &Parts) -> Option<Partition> {
        self.identity.as_ref().map_or(Some(None), |identity| identity(request).map(Some))
    }
}

impl fmt::Debug for LastGood {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scope = if self.identity.is_some() { "partitioned" } else { "public" };
        f.debug_struct("LastGood")
            .field("scope", &scope)
            .field("ttl", &self.ttl)
            .finish_non_exhaustive()
    }
}

/// A response extension that marks a cached response, served because the request failed.
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::http::Stale;
///
/// fn get_stale_age<B>(response: &http::Response<B>) -> Option<Duration> {
///     response.extensions().get::<Stale>().map(|stale| stale.age)
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stale {
    /// The age of the response, including the `Age` header that it was received with.
    pub age: Duration,
    /// The kind of the failure. It is `Inner` if the failure was a response status.
    pub cause: ErrorKind,
}

/// The bytes that a cache entry uses in addition to its data: its structs and its hash table slot,
/// including unused table capacity.
pub(crate) const ENTRY_OVERHEAD: usize = 512;
