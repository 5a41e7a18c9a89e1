//! The result of a node's successful tick.

use std::sync::Arc;

use crate::cycle::blackboard::{Data, Key, KeyName};

/// The values that a node wrote in a successful tick, and its veto.
#[derive(Clone, Debug, Default)]
// One word, because each layer moves it.
pub struct Outputs(Option<Arc<Contents>>);

#[derive(Debug)]
struct Contents {
    /// In the order of writing.
    values: Vec<(KeyName, Data)>,
    veto: Option<String>,
}

impl Outputs {
    #[inline]
    pub(super) fn new(values: Vec<(KeyName, Data)>, veto: Option<String>) -> Self {
        let is_empty = values.is_empty() && veto.is_none();
        Self((!is_empty).then(|| Arc::new(Contents { values, veto })))
    }

    /// Returns the last value that the node wrote under `key`.
    pub fn get<T: 'static>(&self, key: &Key<T>) -> Option<&T> {
        self.get_data(key.name())?.downcast_ref()
    }

    /// Returns the reason of the node's veto.
    #[inline]
    pub fn veto(&self) -> Option<&str> {
        self.0.as_ref()?.veto.as_deref()
    }

    pub(super) fn get_data(&self, key: &str) -> Option<&Data> {
        self.values().iter().rfind(|(name, _)| **name == *key).map(|(_, data)| data)
    }

    pub(super) fn values(&self) -> &[(KeyName, Data)] {
        self.0.as_ref().map_or(&[], |contents| &contents.values)
    }
}
