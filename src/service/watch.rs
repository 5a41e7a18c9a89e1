//! Wakes a task that waits in `poll_ready` when a breaker or a failure policy changes state.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

/// One service's subscription to a [`Notify`]. It allocates only while the service is pending.
#[derive(Default)]
pub(crate) struct Watch(Option<Pin<Box<OwnedNotified>>>);

impl Watch {
    /// Returns `Ready` when the caller must read the state again: after a notification, and
    /// immediately after subscribing, because the state may have changed before the subscription.
    pub(crate) fn poll(&mut self, changes: &Arc<Notify>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(notified) = &mut self.0 {
            ready!(notified.as_mut().poll(cx));
        }
        self.0 = Some(Box::pin(changes.clone().notified_owned()));
        Poll::Ready(())
    }

    /// Ends the subscription, if there is one.
    #[inline(always)]
    pub(crate) fn stop(&mut self) {
        if self.0.is_some() {
            self.unsubscribe();
        }
    }

    #[cold]
    fn unsubscribe(&mut self) {
        self.0 = None;
    }
}
