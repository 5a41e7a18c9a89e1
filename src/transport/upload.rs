//! The progress of a request body, which determines whether a failure is attributed to the caller
//! or to the server.

use std::fmt;
use std::sync::{Arc, OnceLock};

use http::Request;
use http_body::Body;

use super::wakers::AttemptWakers;
use crate::error::class::{Class, MIN_COUNTED_TIMEOUT};
use crate::error::{BoxError, Error};
use crate::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use crate::time::{AtomicTimestamp, Timestamp};

/// The shared state of one request body. The body updates it, and the retry layer and the breaker
/// read it. An outer breaker creates it and passes it to the retry layer as a request extension.
#[derive(Debug, Default)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub struct Upload {
    /// Set when part of the body has been sent without being buffered.
    pub(crate) is_unreplayable: Flag,
    /// Set while the current attempt is waiting for the caller to produce the next frame.
    pub(crate) is_waiting_for_source: Flag,
    /// The time at which the client last received a frame.
    pub(crate) progressed_at: AtomicTimestamp,
    /// The number of the only attempt that may still read the body, or 0 if any attempt may.
    reader: AtomicU32,
    /// Set when one of several concurrent attempts has been selected as the result.
    has_winner: Flag,
    failure: OnceLock<BodyFailed>,
    pub(crate) wakers: AttemptWakers,
}

#[derive(Debug, Default)]
pub(crate) struct Flag(AtomicBool);

impl Flag {
    pub(crate) fn get(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    pub(crate) fn set(&self, value: bool) {
        self.0.store(value, Ordering::Release);
    }
}

impl Upload {
    /// Returns the `Upload` extension of `request`, inserting one if necessary, so that the inner
    /// retry layer updates it. Returns `None` if the body is empty.
    pub(crate) fn attach<B: Body>(request: &mut Request<B>) -> Option<Arc<Self>> {
        let has_body = !request.body().is_end_stream();
        has_body.then(|| request.extensions_mut().get_or_insert_default::<Arc<Self>>().clone())
    }

    /// Records the first `error` of the source body, and returns a shared copy of it.
    pub(crate) fn record_failure(&self, error: BoxError) -> BoxError {
        self.failure.get_or_init(|| BodyFailed(error.into())).clone().into()
    }

    pub(crate) fn failure(&self) -> Option<BoxError> {
        self.failure.get().map(|failure| failure.clone().into())
    }

    pub(crate) fn exclusive_reader(&self) -> Option<u32> {
        Some(self.reader.load(Ordering::Acquire)).filter(|&attempt| attempt != 0)
    }

    /// Makes `attempt` the only reader: the body of every other attempt fails at its next frame.
    /// Only the first call has an effect.
    pub(crate) fn set_exclusive_reader(&self, attempt: u32) {
        let _ = self.reader.compare_exchange(0, attempt, Ordering::AcqRel, Ordering::Acquire);
    }

    /// Fails the request bodies of all attempts except `attempt`. This is necessary because
    /// dropping a response does not reset its stream while the request is still being sent.
    pub(crate) fn declare_winner(&self, attempt: u32) {
        self.has_winner.set(true);
        self.set_exclusive_reader(attempt);
        self.wakers.wake_if(|waiting| waiting != attempt);
    }

    /// Fails the request bodies of all attempts.
    #[cfg(feature = "grpc")]
    pub(crate) fn cancel(&self) {
        self.reader.store(u32::MAX, Ordering::Release);
        self.wakers.wake_if(|_| true);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub(crate) fn is_replayable(&self) -> bool {
        !self.is_unreplayable.get() && !self.has_failed()
    }

    /// Returns whether the attempt cannot progress for a local reason: the source body failed or is
    /// pending, or another attempt has won.
    pub(crate) fn is_blocked_on_caller(&self) -> bool {
        self.has_failed() || self.has_winner.get() || self.is_waiting_for_source.get()
    }

    /// Returns whether dropping the call now is attributed to the caller: the attempt is blocked on
    /// the caller, or the upload progressed within `MIN_COUNTED_TIMEOUT`.
    pub(crate) fn is_caller_cancellation(&self) -> bool {
        self.is_blocked_on_caller()
            || Timestamp::now() - self.progressed_at.load() < MIN_COUNTED_TIMEOUT
    }

    /// Sets the class of `error` to `Ignored` if the request body failed, or if the call timed out
    /// while waiting for the request body.
    pub(crate) fn attribute_to_caller(&self, error: &mut Error) {
        if let Some(failure) = self.failure() {
            // Over HTTP/2 the client reports only that the stream was reset.
            error.set_source(failure);
        }
        if self.has_failed() || (self.is_waiting_for_source.get() && error.is_layer_timeout()) {
            error.set_class(Class::Ignored.into());
        }
    }
}

/// The error of a request body, shared between the client and the caller.
#[derive(Clone, Debug)]
struct BodyFailed(Arc<dyn std::error::Error + Send + Sync>);

impl fmt::Display for BodyFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the request body failed: {}", self.0)
    }
}

impl std::error::Error for BodyFailed {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0)
    }
}
