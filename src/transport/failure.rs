//! Classification of transport errors: which side caused the error, and whether the server may have
//! processed the request.

use std::error::Error as StdError;
use std::io;

use hyper_util::client::legacy::Error as ClientError;

use crate::breaker::FailureSite;
use crate::error::class::Class;
use crate::error::{Error, chain};

type Cause<'a> = &'a (dyn StdError + 'static);

/// The prefix of rustls's error message for an alert from the peer.
const ALERT_PREFIX: &str = "received fatal alert: ";

/// Returns the class of `error`, or `None` for the default class, `Transient`.
pub(crate) fn classify_error(error: Cause<'_>) -> Option<Class> {
    if chain(error).any(is_caller_error) {
        return Some(Class::Ignored);
    }
    let mut connecting = chain(error).skip_while(|&cause| !is_connect(cause));
    let while_connecting = connecting.find_map(|cause| match get_tls_error_text(cause) {
        Some(text) if is_transient_tls_error(&text) => None,
        // The certificate is invalid, the peers share no protocol version, or the peer does not
        // support TLS.
        Some(_) => Some(Class::Permanent),
        None => is_bad_url(cause).then_some(Class::Ignored),
    });
    while_connecting.or_else(|| chain(error).any(is_bad_certificate).then_some(Class::Permanent))
}

/// rustls reports its errors as `InvalidData`. Their text is used because the crate does not depend
/// on the application's version of rustls.
fn get_tls_error_text(cause: Cause<'_>) -> Option<String> {
    let error = cause.downcast_ref::<io::Error>()?;
    (error.kind() == io::ErrorKind::InvalidData).then(|| error.to_string())
}

/// Returns whether the handshake failed for a reason that is independent of the peers'
/// configuration.
fn is_transient_tls_error(text: &str) -> bool {
    let alerts = ["InternalError", "UserCanceled", "CloseNotify", "BadRecordMac"];
    text.strip_prefix(ALERT_PREFIX).is_some_and(|alert| alerts.contains(&alert))
        || text == "cannot decrypt peer's message"
}

/// Under TLS 1.3 the server rejects a client certificate after the connection is established.
/// OpenSSL reports a bad server certificate with an error type of its own.
fn is_bad_certificate(cause: Cause<'_>) -> bool {
    let text = cause.to_string();
    let alert = text.strip_prefix(ALERT_PREFIX);
    alert.is_some_and(|alert| alert.contains("Certificate") || alert == "UnknownCA")
        || text.contains("certificate verify failed")
}

fn is_caller_error(cause: Cause<'_>) -> bool {
    #[cfg(feature = "reqwest")]
    if cause
        .downcast_ref()
        .is_some_and(|error: &reqwest::Error| error.is_builder() || error.is_redirect())
    {
        return true;
    }
    // A `ClientError` has no source only if the request itself is invalid.
    cause.downcast_ref().is_some_and(|error: &ClientError| error.source().is_none())
        || cause.downcast_ref().is_some_and(is_misuse)
}

/// Returns whether `error` reports incorrect use of hyper. `is_user` is also true when a
/// connection's task is dropped, but a retry on another connection can then succeed.
fn is_misuse(error: &hyper::Error) -> bool {
    error.is_user() && !error.to_string().starts_with("dispatch task is gone")
}

/// Returns whether a connector rejected the URL. These errors have no distinct type, so the message
/// is matched.
fn is_bad_url(cause: Cause<'_>) -> bool {
    let texts = ["invalid URL", "unsupported scheme", "missing scheme"];
    cause.source().is_none() && texts.iter().any(|text| cause.to_string().starts_with(text))
}

pub(crate) fn is_connect(cause: Cause<'_>) -> bool {
    #[cfg(feature = "grpc")]
    if cause.is::<tonic::ConnectError>() {
        return true;
    }
    cause.downcast_ref().is_some_and(ClientError::is_connect)
}

/// Returns the part of the dependency that `error` is evidence against.
///
/// One handler can cause a timeout, or close its connection or stream by crashing. Every other error
/// means that the server could not be reached.
pub(crate) fn locate_failure(error: &Error) -> FailureSite {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let is_disconnect = |error: &io::Error| {
        matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
    };
    let is_of_exchange = |cause: Cause<'_>| {
        cause.is::<hyper::Error>()
            || cause.is::<h2::Error>()
            || cause.downcast_ref().is_some_and(is_disconnect)
    };
    let is_of_route =
        error.is_timeout() || error.causes().next().is_none() || error.causes().any(is_of_exchange);
    if is_of_route && !error.causes().any(is_connect) {
        FailureSite::Route
    } else {
        FailureSite::Dependency
    }
}

/// The transport failures after which a request may be unprocessed. Each variant needs further
/// proof that the failure belongs to this request, and not to a redirect of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TransportFailure {
    /// A breaker, a failure policy or `load_shed` rejected the request.
    LocalRejection,
    /// No connection was established.
    Connect,
    /// The server reset the stream with `REFUSED_STREAM` (RFC 9113, section 8.7).
    RefusedStream,
    /// The server sent `GOAWAY`. That is proof only if hyper has polled the request body, because it
    /// then reports the error only for a stream above the last stream ID. Before that, it also
    /// reports it for a stream whose HEADERS frame is queued and may be processed.
    GoAway,
    /// hyper cancelled the request because its connection closed. That is proof only if hyper has
    /// not inspected the request body, which it does before it opens the stream.
    Canceled,
    Other,
}

impl TransportFailure {
    pub(crate) fn from_error(error: &Error) -> Self {
        let remote = error.downcast_ref::<h2::Error>().filter(|error| error.is_remote());
        match remote {
            _ if error.is_layer_timeout() => Self::Other,
            _ if error.attempts() == 0 || error.is_load_shed() => Self::LocalRejection,
            _ if error.causes().any(is_connect) => Self::Connect,
            Some(remote) if remote.is_go_away() => Self::GoAway,
            Some(remote) if remote.reason() == Some(h2::Reason::REFUSED_STREAM) => {
                Self::RefusedStream
            }
            _ if error.downcast_ref().is_some_and(hyper::Error::is_canceled) => Self::Canceled,
            _ => Self::Other,
        }
    }
}
