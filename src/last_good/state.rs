//! The state that a last-good service shares with its clones and its futures.

use std::sync::Arc;

use super::options::Options;
use super::store::LastGoodStore;
use super::store_handle::StoreHandle;

/// The state that all calls through one wrapped service share.
pub(super) struct SharedState<Req, K, Res> {
    pub(super) options: Options<Req, K, Res>,
    pub(super) store: LastGoodStore<K, Res>,
    /// The type-erased view of `store` for the registry, which also holds the current TTL.
    pub(super) store_handle: Arc<StoreHandle>,
}

impl<Req, K, Res> Clone for SharedState<Req, K, Res> {
    fn clone(&self) -> Self {
        Self {
            options: self.options.clone(),
            store: self.store.clone(),
            store_handle: self.store_handle.clone(),
        }
    }
}
