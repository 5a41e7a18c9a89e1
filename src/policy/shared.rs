//! The state that all services and calls of one policy layer share.

use super::handler::FailureHandler;
use crate::classify::Classifier;

/// The handler and the classifier of one layer.
pub(super) struct Shared<R: ?Sized> {
    pub(super) handler: FailureHandler,
    pub(super) classifier: Classifier<R>,
}

impl<R: ?Sized> Clone for Shared<R> {
    fn clone(&self) -> Self {
        Self { handler: self.handler.clone(), classifier: self.classifier.clone() }
    }
}
