//! The classes of HTTP outcomes.

use http::{HeaderMap, Response, StatusCode};

use super::config::ClassOverrides;
use super::failure;
use super::retry_after::parse_retry_after;
use crate::classify::{AsResponse, Classifier};
use crate::error::class::Class;
use crate::time::PackedDuration;

/// The status and headers of a response. Classifiers use this trait because the body type is
/// unknown when a layer is built.
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait Head {
    /// Returns the response status.
    fn status(&self) -> StatusCode;
    /// Returns the response headers.
    fn headers(&self) -> &HeaderMap;
}

impl<B> Head for Response<B> {
    fn status(&self) -> StatusCode {
        self.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }
}

impl<B: 'static> AsResponse<Response<B>> for dyn Head {
    #[inline]
    fn as_response(response: &Response<B>) -> Option<&Self> {
        Some(response)
    }
}

/// Builds the classifier for HTTP outcomes. `overrides` take precedence over the default classes.
pub(crate) fn build_classifier(overrides: &ClassOverrides<StatusCode>) -> Classifier<dyn Head> {
    let overrides = overrides.clone();
    let hook = overrides.response.clone();
    Classifier::new()
        .any_error(move |error| {
            overrides
                .classify_error(error)
                .or_else(|| failure::classify_error(error).map(Into::into))
        })
        .response::<dyn Head, _>(move |head| {
            let status = head.status();
            let headers = head.headers();
            let mut verdict =
                hook.classify(status, headers).unwrap_or_else(|| class(status, headers).into());
            if verdict.class.is_retryable() && verdict.delay().is_none() {
                verdict.delay =
                    PackedDuration::of(parse_retry_after(headers).filter(|delay| !delay.is_zero()));
            }
            verdict
        })
}

/// Returns the default class of a response with this `status` and these `headers`.
pub(crate) fn class(status: StatusCode, headers: &HeaderMap) -> Class {
    match status.as_u16() {
        ..400 => Class::Success,
        408 => Class::Transient,
        425 | 429 => Class::Throttled,
        // Some APIs report a rate limit this way.
        403 if parse_retry_after(headers).is_some() => Class::Throttled,
        400..=499 | 501 | 505 => Class::Declined,
        506..=508 | 510 | 511 | 600.. => Class::Permanent,
        // An unregistered 5xx counts as a 500 (RFC 9110, section 15).
        _ => Class::Transient,
    }
}
