//! The cause of an event, and its text.

use std::fmt;

use crate::error::Error;
use crate::error::text::truncate_text;
use crate::sync::unwind;

/// A cause that is not an [`Error`]. It is formatted only on demand.
#[derive(Clone, Copy, Debug)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub enum Cause<'a> {
    /// The status of an HTTP response.
    #[cfg(feature = "http")]
    HttpStatus(http::StatusCode),
    /// The status of a gRPC response.
    #[cfg(feature = "grpc")]
    GrpcStatus(tonic::Code),
    /// A description that contains no secrets.
    Text(&'a str),
}

impl fmt::Display for Cause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            #[cfg(feature = "http")]
            Self::HttpStatus(status) => {
                write!(f, "HTTP status {}", status.as_u16())?;
                status.canonical_reason().map_or(Ok(()), |reason| write!(f, " {reason}"))
            }
            #[cfg(feature = "grpc")]
            Self::GrpcStatus(code) => write!(f, "gRPC status {} {code:?}", i32::from(*code)),
            Self::Text(text) => f.write_str(text),
        }
    }
}

/// Returns the text of `cause`, or else the redacted source chain of `error`, truncated to 1 KiB.
/// It runs the `Display` of user types, so the caller must hold no lock.
pub(crate) fn format_cause(error: Option<&Error>, cause: Option<Cause<'_>>) -> Option<String> {
    let text = match cause {
        Some(cause) => cause.to_string(),
        None => unwind::catch(|| error.map(Error::format_chain)).ok()??,
    };
    Some(truncate_text(&text))
}
