//! The status code of an outcome, its class, and the `Status` that the caller sees.

use std::error::Error as StdError;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use h2::Reason;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tonic::{Code, Status};

use crate::classify::Classifier;
use crate::error::class::{Class, Verdict};
use crate::error::redact::Redacted;
use crate::error::{Error, ErrorKind, chain};
use crate::event::Cause;
use crate::time::PackedDuration;
use crate::transport::config::{ClassOverrides, ResponseHook};
use crate::transport::failure;
use crate::transport::status::{self, Head};

// These messages identify the trailers that a `DeadlineBody` generates.
pub(super) const DEADLINE_MESSAGE: &str = "timed out: deadline exceeded during the response";
pub(super) const IDLE_MESSAGE: &str =
    "timed out: the response was idle for its `body_idle_timeout`";

/// Returns the `grpc-status` in headers or trailers. `Status::from_header_map` is not used, because
/// it panics on malformed details.
pub(super) fn parse_code(fields: &HeaderMap) -> Option<Code> {
    fields.get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

/// Returns the `grpc-status` in the headers of `response`, or else its HTTP status.
pub(super) fn get_response_status<B>(response: &Response<B>) -> Cause<'static> {
    parse_code(response.headers()).map_or(Cause::HttpStatus(response.status()), Cause::GrpcStatus)
}

/// Returns the final status code of the call, or `None` if the status will follow in the trailers.
pub(super) fn get_outcome_code<B>(outcome: &Result<Response<B>, Error>) -> Option<Code> {
    match outcome {
        Ok(response)
            if get_foreign_content_type(response.status(), response.headers()).is_some() =>
        {
            Some(Code::Unavailable)
        }
        Ok(response) => {
            parse_code(response.headers()).or_else(|| map_http_status(response.status()))
        }
        Err(error) => Some(get_error_code(error)),
    }
}

/// Returns the `content-type` of a 200 response that is not gRPC, such as the page of a captive
/// portal or a proxy.
pub(super) fn get_foreign_content_type(
    status: StatusCode,
    headers: &HeaderMap,
) -> Option<&HeaderValue> {
    const GRPC: &[u8] = b"application/grpc";
    let content_type = headers.get(CONTENT_TYPE)?;
    let is_grpc = content_type
        .as_bytes()
        .get(..GRPC.len())
        .is_some_and(|prefix| prefix.eq_ignore_ascii_case(GRPC));
    (!is_grpc && status == StatusCode::OK && parse_code(headers).is_none()).then_some(content_type)
}

/// Maps the HTTP status of a response without `grpc-status` to a code, as the gRPC specification
/// defines.
fn map_http_status(status: StatusCode) -> Option<Code> {
    Some(match status.as_u16() {
        200 => return None,
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    })
}

fn get_error_code(error: &Error) -> Code {
    let is_transport = |cause: &(dyn StdError + 'static)| {
        cause.is::<hyper::Error>()
            || cause.is::<h2::Error>()
            || cause.is::<io::Error>()
            || cause.is::<tonic::ConnectError>()
    };
    // tonic wraps the transport error of a response body in a `Status`, whose code may be UNKNOWN.
    let is_original = |status: &&Status| !chain(*status).any(<dyn StdError>::is::<hyper::Error>);
    let status = error.downcast_ref().filter(is_original);
    match (error.kind(), status, error.downcast_ref().and_then(get_reset_code)) {
        _ if error.is_layer_timeout() => Code::DeadlineExceeded,
        (
            ErrorKind::CircuitOpen
            | ErrorKind::Suppressed
            | ErrorKind::Stopped
            | ErrorKind::NoEndpoint,
            ..,
        ) => Code::Unavailable,
        (_, Some(status), _) => status.code(),
        _ if error.is_load_shed() => Code::ResourceExhausted,
        (.., Some(code)) => code,
        _ if is_tonic_timeout(error) => Code::Cancelled,
        // An error without a source replaces a failed response that was dropped before the next
        // attempt.
        _ if error.source().is_none() && error.class() == Class::Throttled => {
            Code::ResourceExhausted
        }
        _ if error.source().is_none() => Code::Unavailable,
        _ if error.causes().any(is_transport) => Code::Unavailable,
        _ => Code::Unknown,
    }
}

/// Maps the reason of an HTTP/2 stream reset to a code, as the gRPC specification defines.
fn get_reset_code(error: &h2::Error) -> Option<Code> {
    Some(match error.reason().filter(|_| error.is_reset())? {
        Reason::REFUSED_STREAM => Code::Unavailable,
        Reason::CANCEL => Code::Cancelled,
        Reason::ENHANCE_YOUR_CALM => Code::ResourceExhausted,
        Reason::INADEQUATE_SECURITY => Code::PermissionDenied,
        _ => Code::Internal,
    })
}

pub(super) fn is_tonic_timeout(error: &Error) -> bool {
    error.downcast_ref::<tonic::TimeoutExpired>().is_some()
}

pub(super) fn classify_code(code: Code) -> Class {
    match code {
        Code::Ok => Class::Success,
        Code::Unavailable | Code::DeadlineExceeded => Class::Transient,
        Code::Internal | Code::Unknown | Code::DataLoss => Class::Permanent,
        Code::ResourceExhausted => Class::Throttled,
        Code::Cancelled => Class::Ignored,
        _ => Class::Declined,
    }
}

/// Returns the class of a response head.
pub(super) fn classify_head(status: StatusCode, headers: &HeaderMap) -> Class {
    match (parse_code(headers), status::class(status, headers)) {
        (Some(code), _) => classify_code(code),
        _ if get_foreign_content_type(status, headers).is_some() => Class::Transient,
        // For example, a redirect: the peer is healthy, but it is not the gRPC service.
        (None, Class::Success) if status != StatusCode::OK => Class::Declined,
        (None, class) => class,
    }
}

/// Returns the verdict of `hook` for the `grpc-status` in `fields`, if both exist.
pub(super) fn get_override(hook: &ResponseHook<Code>, fields: &HeaderMap) -> Option<Verdict> {
    hook.classify(parse_code(fields)?, fields)
}

/// Returns the class that `hook` gives `trailers`. The hook is not called for the trailers that a
/// `DeadlineBody` generates, because they are not the server's status.
pub(super) fn get_trailer_override(
    hook: &ResponseHook<Code>,
    trailers: &HeaderMap,
) -> Option<Class> {
    let message = trailers.get(Status::GRPC_MESSAGE);
    if message.is_some_and(|message| message == DEADLINE_MESSAGE || message == IDLE_MESSAGE) {
        return None;
    }
    get_override(hook, trailers).map(|verdict| verdict.class)
}

/// Returns the default class of a channel error, or `None` for `Transient`.
fn classify_error(error: &(dyn StdError + 'static)) -> Option<Class> {
    let status = chain(error).find_map(|cause| cause.downcast_ref::<Status>());
    // A reset that maps to INTERNAL is classified like any other transport failure.
    let reset = chain(error).find_map(|cause| get_reset_code(cause.downcast_ref()?));
    let code = status.map(Status::code).or(reset.filter(|&code| code != Code::Internal));
    code.map(classify_code).or_else(|| failure::classify_error(error))
}

/// Builds the classifier for gRPC outcomes. `overrides` take precedence over the default classes.
pub(super) fn build_classifier(overrides: &ClassOverrides<Code>) -> Classifier<dyn Head> {
    let overrides = overrides.clone();
    let hook = overrides.response.clone();
    Classifier::new()
        .any_error(move |error| {
            overrides.classify_error(error).or_else(|| classify_error(error).map(Into::into))
        })
        .response::<dyn Head, _>(move |head| {
            let headers = head.headers();
            let mut verdict = get_override(&hook, headers)
                .unwrap_or_else(|| classify_head(head.status(), headers).into());
            if verdict.class != Class::Success && verdict.delay().is_none() {
                verdict.delay =
                    PackedDuration::of(parse_pushback(headers).and_then(Pushback::delay));
            }
            verdict
        })
}

/// The server's instruction for the next attempt, from `grpc-retry-pushback-ms`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pushback {
    After(Duration),
    Never,
}

impl Pushback {
    fn delay(self) -> Option<Duration> {
        match self {
            Self::After(delay) => Some(delay),
            Self::Never => None,
        }
    }
}

pub(super) fn parse_pushback(fields: &HeaderMap) -> Option<Pushback> {
    let mut values = fields.get_all("grpc-retry-pushback-ms").iter();
    // Multiple values are treated as a malformed value.
    let text = values.next()?.to_str().ok().filter(|_| values.next().is_none());
    let millis = text.and_then(|text| u64::try_from(text.parse::<i32>().ok()?).ok());
    Some(millis.map_or(Pushback::Never, |millis| Pushback::After(Duration::from_millis(millis))))
}

/// Converts `error` to a `Status`. tonic would report an unrecognized error type as UNKNOWN.
pub(super) fn into_status(error: Error) -> Status {
    let code = get_error_code(&error);
    let mut status = match error.downcast_ref::<Status>().filter(|status| status.code() == code) {
        Some(original) => original.clone(),
        None => {
            // tonic's message is only "transport error", so append the root cause.
            let root = error.causes().skip(1).last().map(|root| format!(": {}", Redacted(root)));
            Status::new(code, format!("{error}{}", root.unwrap_or_default()))
        }
    };
    status.set_source(Arc::new(error));
    status
}
