//! The state that a layer shares with its services and their response futures.

use super::group::{Group, HasGroup};
use crate::classify::Classifier;

pub(super) struct LayerState<R: ?Sized, B> {
    /// Selects the breaker for a request.
    pub(super) scope: B,
    pub(super) classifier: Classifier<R>,
    pub(super) mode: OpenMode,
}

/// What a layer does with a call that the breaker does not admit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OpenMode {
    /// The call waits for a recovery if the breaker asks for that, and is otherwise rejected.
    WaitOrReject,
    /// The call is rejected.
    #[cfg(feature = "cycle")]
    Reject,
    /// `poll_ready` returns `Pending` until the breaker would admit a call.
    Gate,
}

impl<R: ?Sized, B: Clone> Clone for LayerState<R, B> {
    fn clone(&self) -> Self {
        Self { scope: self.scope.clone(), classifier: self.classifier.clone(), ..*self }
    }
}

impl<R: ?Sized, B: HasGroup> HasGroup for LayerState<R, B> {
    type Key = B::Key;
    type Route = B::Route;

    #[inline]
    fn group(&self) -> &Group<B::Key> {
        self.scope.group()
    }
}
