//! Catches panics in user code.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The payload of a caught panic.
pub(crate) type Payload = Box<dyn Any + Send>;

/// Runs `operation`, and returns the payload if it panics.
///
/// `AssertUnwindSafe` is justified because the crate's state is never partially updated while user
/// code runs, and a future that panicked is not polled again.
#[inline]
pub(crate) fn catch<T>(operation: impl FnOnce() -> T) -> Result<T, Payload> {
    catch_unwind(AssertUnwindSafe(operation))
}

/// Returns the message that was passed to `panic!`, or a placeholder if `payload` is not a string.
pub(crate) fn message(payload: &Payload) -> &str {
    let formatted = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("no message")
}
