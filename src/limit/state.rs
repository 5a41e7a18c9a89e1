//! The state that a layer shares with its services and their response futures.

use std::sync::Arc;

use super::set::LimiterSet;
use crate::classify::Classifier;

pub(crate) struct LayerState<R: ?Sized, K> {
    pub(crate) limiters: Arc<LimiterSet>,
    pub(crate) classifier: Classifier<R>,
    pub(crate) selector: K,
}

impl<R: ?Sized, K: Clone> Clone for LayerState<R, K> {
    fn clone(&self) -> Self {
        Self {
            limiters: self.limiters.clone(),
            classifier: self.classifier.clone(),
            selector: self.selector.clone(),
        }
    }
}
