//! Turns a failing HTTP status into a node's error.

use std::any::Any;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::{Empty, Full};

use super::interface::NodeResult;
use crate::error::Error;
use crate::http::{ResponseBody, TimeoutBody, status};

/// Returns an error if the status of `response` is 5xx, a timeout (408) or a rate limit (425, 429,
/// or 403 with `Retry-After`). Any other 4xx is a valid response, which the node must interpret.
///
/// # Errors
///
/// The error has the class of the status. The scheduler does not retry it, because the request may
/// be a write, and an `HttpLayer` has already made the retries that are safe.
pub fn check_status<B>(response: &Response<B>) -> NodeResult {
    check_head(response.status(), response.headers())
}

fn check_head(status: StatusCode, headers: &HeaderMap) -> NodeResult {
    let class = status::class(status, headers);
    if class.is_healthy() && !status.is_server_error() {
        return Ok(());
    }
    let mut error = Error::from_inner(format!("HTTP status {status}"));
    error.set_class(class.into());
    error.mark_retries_exhausted();
    Err(error.into())
}

/// Applies [`check_status`] if `response` has one of the common response types. A generic function
/// cannot match `Response<B>` for every `B`.
pub(super) fn check_any_response(response: &dyn Any) -> NodeResult {
    #[cfg(feature = "reqwest")]
    if let Some(response) = response.downcast_ref::<reqwest::Response>() {
        return check_head(response.status(), response.headers());
    }
    #[cfg(feature = "axum")]
    check_body_type::<axum::body::Body>(response)?;
    check_body_type::<hyper::body::Incoming>(response)?;
    check_body_type::<Full<Bytes>>(response)?;
    check_body_type::<Empty<Bytes>>(response)?;
    check_body_type::<String>(response)
}

/// Checks a response with the body `B`, bare or as an `HttpLayer` wraps it.
fn check_body_type<B: 'static>(response: &dyn Any) -> NodeResult {
    response.downcast_ref().map_or(Ok(()), check_status::<B>)?;
    response.downcast_ref().map_or(Ok(()), check_status::<ResponseBody<B>>)?;
    response.downcast_ref().map_or(Ok(()), check_status::<ResponseBody<TimeoutBody<B>>>)
}
