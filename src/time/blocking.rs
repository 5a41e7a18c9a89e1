//! Runs a future of this crate on the current thread, without a runtime.
//!
//! While the future is polled, each [`Timer`](super::Timer) only reports its deadline here, and the
//! thread then sleeps until the earliest one.

use std::cell::Cell;
use std::mem::DropGuard;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use super::timestamp::Timestamp;

#[derive(Clone, Copy)]
struct Deadlines {
    /// The earliest deadline that a timer has reported during this poll.
    earliest: Timestamp,
    /// The last deadline that the thread has slept until. It is later than `Timestamp::now` if
    /// Tokio's clock is paused.
    slept_until: Timestamp,
}

thread_local! {
    /// `Some` while `block_on` polls its future.
    static DEADLINES: Cell<Option<Deadlines>> = const { Cell::new(None) };
    static WAKER: Waker = Arc::new(Unparker(thread::current())).into();
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls `future` to completion, and parks the thread while it is pending.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let _scope = DropGuard::new(DEADLINES.get(), |previous| DEADLINES.set(previous));
    let mut future = pin!(future);
    let mut slept_until = Timestamp::MIN;
    loop {
        DEADLINES.set(Some(Deadlines { earliest: Timestamp::MAX, slept_until }));
        let poll = WAKER.with(|waker| future.as_mut().poll(&mut Context::from_waker(waker)));
        if let Poll::Ready(output) = poll {
            return output;
        }
        let deadline = DEADLINES.get().map_or(Timestamp::MAX, |deadlines| deadlines.earliest);
        let timeout = deadline - Timestamp::now();
        #[expect(clippy::disallowed_methods, reason = "a thread sleeps in real time")]
        let parked_at = std::time::Instant::now();
        thread::park_timeout(timeout);
        if parked_at.elapsed() >= timeout {
            slept_until = deadline;
        }
    }
}

/// Calls the user's `operation`, in which timers work as they do outside `block_on`.
pub(crate) fn suspend<T>(operation: impl FnOnce() -> T) -> T {
    let _scope = DropGuard::new(DEADLINES.take(), |previous| DEADLINES.set(previous));
    operation()
}

/// Returns true while `block_on` polls its future.
#[inline]
pub(crate) fn is_active() -> bool {
    DEADLINES.get().is_some()
}

/// Returns `Ready` if `deadline` has passed, and otherwise schedules a poll at `deadline`.
#[cold]
pub(super) fn poll_until(deadline: Timestamp) -> Poll<()> {
    let Some(deadlines) = DEADLINES.get() else { return Poll::Pending };
    if deadline <= deadlines.slept_until.max(Timestamp::now()) {
        return Poll::Ready(());
    }
    DEADLINES.set(Some(Deadlines { earliest: deadlines.earliest.min(deadline), ..deadlines }));
    Poll::Pending
}
