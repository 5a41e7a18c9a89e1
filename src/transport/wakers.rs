//! The wakers of the attempts that are waiting for the next frame of a request body.

use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;

/// One waker for each waiting attempt, by attempt number.
#[derive(Debug, Default)]
pub(crate) struct AttemptWakers(Mutex<Vec<(u32, Waker)>>);

impl AttemptWakers {
    pub(crate) fn insert(&self, attempt: u32, waker: &Waker) {
        self.0.lock().push((attempt, waker.clone()));
    }

    pub(crate) fn remove(&self, attempt: u32) {
        self.0.lock().retain(|(waiting, _)| *waiting != attempt);
    }

    /// Wakes and removes the attempts for which `predicate` is true.
    pub(crate) fn wake_if(&self, predicate: impl Fn(u32) -> bool) {
        let woken: Vec<_> =
            self.0.lock().extract_if(.., |(attempt, _)| predicate(*attempt)).collect();
        woken.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Returns a waker that wakes `waker` and all waiting attempts, or `None` if none is waiting.
    pub(crate) fn combine_with(&self, waker: &Waker) -> Option<Waker> {
        let waiting = self.0.lock();
        let wakers = waiting.iter().map(|(_, waker)| waker).chain([waker]);
        (!waiting.is_empty()).then(|| Arc::new(WakeAll(wakers.cloned().collect())).into())
    }
}

struct WakeAll(Vec<Waker>);

impl Wake for WakeAll {
    fn wake(self: Arc<Self>) {
        self.0.iter().for_each(Waker::wake_by_ref);
    }
}
