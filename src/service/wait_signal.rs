//! Thread-local signals between a call that waits inside one of our layers and the outer layers.
//!
//! | A call waits | Outer layer | Reaction |
//! |---|---|---|
//! | at an open breaker | last-good | ends the wait if it has a fallback |
//! | at a limiter | retry | suspends the attempt timeout, and ends the wait at the deadline |
//! | at a limiter, or after a `Throttled` outcome | breaker | does not count the time against the dependency |
//!
//! The waiting layer increments a counter whenever it returns `Pending`, and an outer layer compares
//! that counter before and after its poll. To end the wait, it polls again with a flag set. The
//! signals are thread-local for the reasons in `retry_signal`.

use std::cell::Cell;
use std::mem::DropGuard;
use std::task::Poll;
use std::thread::LocalKey;

use crate::time::Timestamp;

thread_local! {
    static RECOVERY_WAIT_COUNT: Cell<u32> = const { Cell::new(0) };
    static QUEUED_COUNT: Cell<u32> = const { Cell::new(0) };
    static DELAYED_COUNT: Cell<u32> = const { Cell::new(0) };
    /// The earliest admission of the call that last incremented `QUEUED_COUNT`.
    static READY_AT: Cell<Timestamp> = const { Cell::new(Timestamp::MIN) };
    static HAS_FALLBACK: Cell<bool> = const { Cell::new(false) };
    static IS_DEADLINE_TOO_CLOSE: Cell<bool> = const { Cell::new(false) };
}

fn increment(counter: &'static LocalKey<Cell<u32>>) {
    counter.set(counter.get().wrapping_add(1));
}

/// Calls `poll` with `flag` set.
#[cold]
fn poll_with_flag<T>(flag: &'static LocalKey<Cell<bool>>, poll: &mut dyn FnMut() -> T) -> T {
    let _scope = DropGuard::new(flag.replace(true), |previous| flag.set(previous));
    poll()
}

/// Tells the outer layers that the call is pending only because it waits for a recovery.
pub(crate) fn announce_wait() {
    increment(&RECOVERY_WAIT_COUNT);
}

/// Returns whether an outer layer would replace a rejection of the call with a fallback.
pub(crate) fn has_fallback() -> bool {
    HAS_FALLBACK.get()
}

/// Calls `poll`. If the call waits for a recovery and `find_fallback` returns true, calls `poll`
/// again, so that the call is rejected.
#[inline(always)]
pub(crate) fn poll_with_fallback<T>(
    mut poll: impl FnMut() -> Poll<T>,
    find_fallback: impl FnOnce() -> bool,
) -> Poll<T> {
    let wait_count = RECOVERY_WAIT_COUNT.get();
    match poll() {
        Poll::Pending if RECOVERY_WAIT_COUNT.get() != wait_count && find_fallback() => {
            poll_with_flag(&HAS_FALLBACK, &mut poll)
        }
        result => result,
    }
}

/// Tells the outer layers that the call waits at a limiter, at least until `ready_at`.
pub(crate) fn announce_queued(ready_at: Timestamp) {
    READY_AT.set(ready_at);
    increment(&QUEUED_COUNT);
    announce_delayed();
}

#[inline]
pub(crate) fn get_queued_count() -> u32 {
    QUEUED_COUNT.get()
}

/// Returns the earliest admission of a call that has been queued since `queued_count` was read.
#[inline]
pub(crate) fn find_queued_since(queued_count: u32) -> Option<Timestamp> {
    (QUEUED_COUNT.get() != queued_count).then(|| READY_AT.get())
}

/// Calls `poll`, in which a call that waits at a limiter is rejected.
pub(crate) fn reject_queued<T>(mut poll: impl FnMut() -> T) -> T {
    poll_with_flag(&IS_DEADLINE_TOO_CLOSE, &mut poll)
}

/// Returns whether the deadline of the call expires before a limiter can admit it.
pub(crate) fn is_deadline_too_close() -> bool {
    IS_DEADLINE_TOO_CLOSE.get()
}

/// Tells the outer layers that the call is pending because of a rate or concurrency limit.
pub(crate) fn announce_delayed() {
    increment(&DELAYED_COUNT);
}

/// Returns a number that changes with each [`announce_delayed`].
#[inline]
pub(crate) fn get_delayed_count() -> u32 {
    DELAYED_COUNT.get()
}
