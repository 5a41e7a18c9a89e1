//! A last-good store that calls to different services share.

use std::hash::Hash;
use std::time::Duration;

use tower_service::Service;

use super::future::LastGoodFuture;
use super::layer::LastGoodLayer;
use super::state::SharedState;
use crate::error::Error;
use crate::event::Emitter;
use crate::sync::sharded_arc::ShardedArc;

/// The state of a last-good service whose request is its key, without the inner service.
pub(crate) struct SharedLastGood<K, T>(ShardedArc<SharedState<K, K, T>>);

impl<K: Hash + Eq, T> SharedLastGood<K, T> {
    pub(crate) fn new(events: Emitter, ttl: Duration) -> Self
    where
        K: Clone + 'static,
    {
        Self(LastGoodLayer::keyed(K::clone).ttl(ttl).with_emitter(events).create_state())
    }

    /// Calls `service`, which must be ready.
    pub(crate) fn call<S>(&self, service: &mut S, key: K) -> LastGoodFuture<S, K, K>
    where
        S: Service<K, Response = T, Error = Error>,
        T: Clone,
    {
        LastGoodFuture::new(self.0.clone(), service, key)
    }
}

impl<K, T> Clone for SharedLastGood<K, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
