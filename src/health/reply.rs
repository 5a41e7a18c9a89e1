//! The responses of both services.

use std::convert::Infallible;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

/// The body of a response.
pub type HealthBody = UnsyncBoxBody<Bytes, Infallible>;

pub(super) type Reply = Response<HealthBody>;

pub(super) fn with_body(status: StatusCode, content_type: &'static str, body: HealthBody) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    let fields = [
        (CONTENT_TYPE, content_type),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    reply.headers_mut().extend(fields.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}

pub(super) fn to_body(data: impl Into<Bytes>) -> HealthBody {
    Full::new(data.into()).boxed_unsync()
}

pub(super) fn json(status: StatusCode, value: &Value) -> Reply {
    with_body(status, "application/json", to_body(value.to_string()))
}

pub(super) fn error(status: StatusCode, problem: impl ToString) -> Reply {
    json(status, &json!({ "error": problem.to_string() }))
}

pub(super) fn method_not_allowed(methods: &'static str) -> Reply {
    let mut reply = error(StatusCode::METHOD_NOT_ALLOWED, format_args!("use {methods}"));
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
    reply
}
