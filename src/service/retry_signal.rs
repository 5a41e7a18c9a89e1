//! Thread-local signals between the layers of one stack.
//!
//! Arbitrary middleware can separate two layers, and `Service` passes nothing but the request
//! between them. Each flag is therefore thread-local, and is set for the duration of one `poll` or
//! `call`. It follows the task across threads and reaches only the code that runs in that scope.
//!
//! | Signal | Written by | Read by | Purpose |
//! |---|---|---|---|
//! | `HALTED` | breaker, failure policy | retry, breaker | stops further attempts |
//! | `IN_DISPATCH` | `dispatch` | breaker | limits `HALTED` to one stack |
//! | `DEFERS_READINESS` | `dispatch` | retry | lets the deadline cover the wait for readiness |
//! | `RETRY_COUNT` | inner retry | outer retry | keeps nested retries from multiplying |

use std::cell::Cell;

const HALTED: u8 = 1;
const IN_DISPATCH: u8 = 2;
const DEFERS_READINESS: u8 = 4;

thread_local! {
    static FLAGS: Cell<u8> = const { Cell::new(0) };
    static RETRY_COUNT: Cell<u32> = const { Cell::new(0) };
}

/// Returns the number of retries and hedged attempts started on this thread. An increase while a
/// retry layer polls its attempts is caused by inner retry layers.
#[inline]
pub(crate) fn get_retry_count() -> u32 {
    RETRY_COUNT.get()
}

pub(crate) fn increment_retry_count() {
    RETRY_COUNT.set(RETRY_COUNT.get().wrapping_add(1));
}

/// Returns whether the call that is being polled must start no further attempt.
#[inline]
pub(crate) fn is_halted() -> bool {
    FLAGS.get() & HALTED != 0
}

/// Sets `HALTED` to `is_halted` and clears the other flags until the guard is dropped.
#[inline]
pub(crate) fn set_halted(is_halted: bool) -> FlagGuard {
    FlagGuard(FLAGS.replace(if is_halted { HALTED } else { 0 }))
}

/// Returns whether an outer layer is passing an admitted call to its inner service, in which case
/// the current `call` belongs to the same stack. This flag has no effect on readiness.
///
/// A breaker reads the flag in `call`. In the same stack (`policy → breaker → retry`), it must
/// forward the outer layer's `HALTED` to the retry layer. In a separate stack that a response
/// future calls, it must not, so that this stack keeps its retries. Both breakers are polled with
/// `HALTED` set, so only the context of `call` distinguishes them.
#[inline]
pub(crate) fn is_dispatching() -> bool {
    FLAGS.get() & IN_DISPATCH != 0
}

/// Makes [`is_dispatching`] return `true` until the guard is dropped.
#[inline]
pub(crate) fn enter_dispatch() -> FlagGuard {
    FlagGuard(FLAGS.replace(FLAGS.get() | IN_DISPATCH))
}

/// Returns whether an outer layer has admitted a call and its inner service returned `Pending`. A
/// retry layer then reports `Ready`, and waits for readiness in its future, under its deadline.
///
/// A keyed breaker needs the request to select a breaker, so it is always ready and polls its inner
/// service only after `call`. Without this flag, that wait would have no timeout, because the retry
/// deadline starts at the retry layer's `call`. The retry layer cannot always report `Ready`, which
/// would disable backpressure. Nor can it start the deadline in `poll_ready`, which a caller may
/// poll long before it has a request.
///
/// The flag is set only for a second poll. A `load_shed` between the two layers receives `Pending`
/// from the first poll and reports `Ready`, so there is no second poll, and it sheds.
#[inline]
pub(crate) fn is_readiness_deferred() -> bool {
    FLAGS.get() & DEFERS_READINESS != 0
}

/// Makes [`is_readiness_deferred`] return `true` until the guard is dropped.
pub(crate) fn defer_readiness() -> FlagGuard {
    FlagGuard(FLAGS.replace(FLAGS.get() | DEFERS_READINESS))
}

/// Restores the previous flags when dropped, including during a panic.
pub(crate) struct FlagGuard(u8);

impl Drop for FlagGuard {
    #[inline]
    fn drop(&mut self) {
        FLAGS.set(self.0);
    }
}
