//! The state that all services and calls of one retry layer share.

use std::sync::Arc;

use super::budget::RetryBudget;
use super::throttle::{Bucket, DynBuckets};
use crate::classify::Classifier;
use crate::event::Emitter;
use crate::sync::reloadable::Reloadable;

/// The state and hooks that all calls through one layer share.
pub(super) struct Shared<R: ?Sized, Q> {
    pub(super) core: Arc<RetryCore>,
    pub(super) classifier: Classifier<R>,
    pub(super) clone_strategy: Q,
}

impl<R: ?Sized, Q: Clone> Clone for Shared<R, Q> {
    fn clone(&self) -> Self {
        let Self { core, classifier, clone_strategy } = self;
        Self {
            core: core.clone(),
            classifier: classifier.clone(),
            clone_strategy: clone_strategy.clone(),
        }
    }
}

/// The part of [`Shared`] that does not depend on the request and response types.
#[derive(Clone)]
pub(crate) struct RetryCore {
    pub(crate) budget: Arc<Reloadable<RetryBudget>>,
    /// The token bucket for requests that have no per-key bucket.
    pub(crate) bucket: Arc<Bucket>,
    /// The per-key buckets, which a registry lists in its snapshot.
    pub(crate) keyed: Option<Arc<dyn DynBuckets>>,
    pub(super) events: Emitter,
}

impl RetryCore {
    /// Moves the core into an `Arc` and attaches it to its emitter, so that registries find it.
    pub(super) fn attach(self) -> Arc<Self> {
        let core = Arc::new(self);
        core.events.attach(Arc::downgrade(&core));
        core
    }
}
