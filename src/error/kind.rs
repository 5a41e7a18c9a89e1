//! The reasons for which a call fails.

/// The reason that a call failed. See [`Error::kind`](crate::Error::kind).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// `Result<T, Error>` stores its discriminant in the niche of this enum. With a one-byte
// discriminant, each move of a `Result` would copy the remaining bytes unaligned, and the resulting
// stall costs more than the entire breaker layer.
#[repr(u64)]
pub enum ErrorKind {
    /// The inner service failed, and its error was propagated unchanged.
    Inner,
    /// Retrying stopped because `max_attempts` was reached, the retry throttle had no tokens, or
    /// the breaker cancelled the retries.
    Exhausted,
    /// The deadline expired, or would have expired before the next attempt.
    DeadlineExceeded,
    /// A circuit breaker rejected the call.
    CircuitOpen,
    /// A failure policy has temporarily suspended the service.
    Suppressed,
    /// The service panicked, and a failure policy caught the panic.
    Panicked,
    /// A failure policy has permanently stopped the service.
    Stopped,
    /// A local limit, such as a concurrency or rate limit, rejected the call before any attempt.
    /// See [`Error::overloaded`](crate::Error::overloaded).
    Overloaded,
    /// An endpoint pool has no endpoint, or all of its endpoints are drained.
    NoEndpoint,
}
