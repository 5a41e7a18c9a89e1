//! Wakes a scheduler that is waiting for a node or for its next tick.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use futures_util::task::AtomicWaker;

/// A flag that tells the scheduler to check for a stop or an emergency. Any thread may raise it.
#[derive(Debug, Default)]
pub(super) struct Interrupt {
    is_raised: AtomicBool,
    waker: AtomicWaker,
}

impl Interrupt {
    pub(super) fn raise(&self) {
        self.is_raised.store(true, Ordering::Release);
        self.waker.wake();
    }

    /// Clears the flag, and returns whether it was raised.
    #[inline]
    pub(super) fn take(&self) -> bool {
        self.is_raised.load(Ordering::Relaxed) && self.is_raised.swap(false, Ordering::AcqRel)
    }

    /// Returns the output of `future`, or `None` as soon as the flag is raised. The flag stays set.
    pub(super) async fn run_until_raised<F: Future>(&self, future: F) -> Option<F::Output> {
        let mut future = std::pin::pin!(future);
        poll_fn(|cx| {
            if let Poll::Ready(output) = future.as_mut().poll(cx) {
                return Poll::Ready(Some(output));
            }
            self.waker.register(cx.waker());
            if self.is_raised.load(Ordering::Acquire) { Poll::Ready(None) } else { Poll::Pending }
        })
        .await
    }
}
