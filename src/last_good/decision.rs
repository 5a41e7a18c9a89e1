//! Decides what a last-good layer does with the outcome of a call. The plain, HTTP and gRPC layers
//! share this decision, and differ only in how they store and look up a response.

use std::time::Duration;

use crate::error::class::Class;
use crate::error::{Error, ErrorKind};
use crate::event::{Emitter, EventKind};

/// The action that a last-good layer takes for an outcome.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decision {
    /// The call succeeded. Store the response, if there is one and the protocol allows it.
    Store,
    /// The service declined the request. Invalidate the stored value.
    Invalidate,
    /// The call failed. Serve the stored value, if there is one.
    FallBack(Fallback),
    /// Return the outcome, and leave the store unchanged.
    PassOn,
}

impl Decision {
    /// Returns the decision for an outcome of `class`. `error` is `None` for a response.
    #[inline(always)]
    pub(crate) fn from_outcome(class: Class, error: Option<&Error>) -> Self {
        let cause = get_cause(error);
        match class {
            Class::Success => Self::Store,
            Class::Declined => Self::Invalidate,
            _ if allows_fallback(class, cause) => Self::FallBack(Fallback { cause }),
            _ => Self::PassOn,
        }
    }
}

/// A failure that a stored value may replace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fallback {
    /// The kind of the failure.
    pub(crate) cause: ErrorKind,
}

impl Fallback {
    /// Returns the stale response that `look_up` creates, and emits `ServedStale` with `error`,
    /// or with the `status` of the failed response.
    /// `look_up` receives the cause, and returns the response and the time since it was stored.
    pub(crate) fn serve_stored<Res>(
        self,
        events: &Emitter,
        error: Option<&Error>,
        status: Option<crate::event::Cause<'static>>,
        look_up: impl FnOnce(ErrorKind) -> Option<(Res, Duration)>,
    ) -> Option<Res> {
        let (response, age) = look_up(self.cause)?;
        events.emit_with_cause(events.label(), EventKind::ServedStale { age }, error, status, None);
        Some(response)
    }
}

/// Returns whether a last good value may replace a failure of this `class` and `kind`.
#[inline]
pub(crate) fn allows_fallback(class: Class, kind: ErrorKind) -> bool {
    !class.is_healthy() && kind != ErrorKind::Stopped
}

/// Returns the kind of `error`, or `Inner` for a response that was classified as a failure.
#[inline]
pub(super) fn get_cause(error: Option<&Error>) -> ErrorKind {
    error.map_or(ErrorKind::Inner, Error::kind)
}
