//! The rules that derive from a request's method and headers whether it may be retried.

use http::header::{IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE};
use http::{HeaderMap, HeaderName, Method, StatusCode};

use crate::transport::status;

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// `If` is the precondition of WebDAV (RFC 4918, section 10.4).
static PRECONDITIONS: [HeaderName; 4] =
    [IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, HeaderName::from_static("if")];

/// The properties of a request that decide whether a second attempt is safe.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Repeatability {
    /// The method is not safe (RFC 9110, section 9.2.1).
    pub(super) is_write: bool,
    /// The request is a write with an `Idempotency-Key` header.
    pub(super) is_keyed: bool,
    /// The request is a write with a precondition, which its own first attempt can make false.
    pub(super) is_conditional: bool,
    is_idempotent: bool,
}

impl Repeatability {
    pub(super) fn new(method: &Method, headers: &HeaderMap) -> Self {
        if method.is_safe() {
            return Self { is_idempotent: true, ..Self::default() };
        }
        Self {
            is_write: true,
            is_keyed: headers.get(&IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty()),
            is_conditional: PRECONDITIONS.iter().any(|name| headers.contains_key(name)),
            is_idempotent: method.is_idempotent(),
        }
    }

    /// Returns whether the request may be sent again after the server may have processed it.
    pub(super) fn is_repeatable(self) -> bool {
        (self.is_idempotent || self.is_keyed) && !self.is_conditional
    }

    /// Returns whether a server can reject a later attempt of this write with `status` although it
    /// has applied an earlier attempt. Such a response is not the result of the write.
    pub(super) fn is_ambiguous_refusal(self, status: StatusCode, headers: &HeaderMap) -> bool {
        match status.as_u16() {
            // The precondition may be in a header that is specific to the server.
            412 => self.is_write,
            409 if self.is_keyed => true,
            404 | 409 if self.is_conditional => true,
            _ if !self.is_keyed && !self.is_conditional => false,
            // Servers check authentication and rate limits before they look up the idempotency key.
            401 | 403 | 407 => true,
            _ => status.is_client_error() && status::class(status, headers).is_retryable(),
        }
    }
}
