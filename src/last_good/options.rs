//! The options that a last-good layer passes to each service that it wraps.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use crate::classify::Classifier;
use crate::error::Error;
use crate::event::Emitter;

pub(super) struct Options<Req, K, Res> {
    pub(super) extract_key: Arc<dyn Fn(&Req) -> K + Send + Sync>,
    /// The initial TTL. `StoreHandle::ttl` holds the current value, which settings can change.
    pub(super) ttl: Duration,
    pub(super) only_while_open: bool,
    pub(super) classifier: Classifier<Res>,
    pub(super) last_resort: Option<Arc<LastResort<Req, K, Res>>>,
    pub(super) events: Emitter,
}

pub(super) type LastResortFuture<Res> = Pin<Box<dyn Future<Output = Result<Res, Error>> + Send>>;

/// The fallback for a failed call whose key has no unexpired value in the store.
pub(super) enum LastResort<Req, K, Res> {
    /// Computes a response from the key.
    Function(Box<dyn Fn(&K) -> Res + Send + Sync>),
    /// Sends a clone of the request to another service.
    Service {
        clone_request: fn(&Req) -> Req,
        call: Box<dyn Fn(Req) -> LastResortFuture<Res> + Send + Sync>,
    },
}

impl<Req, K, Res> Clone for Options<Req, K, Res> {
    fn clone(&self) -> Self {
        Self {
            extract_key: self.extract_key.clone(),
            classifier: self.classifier.clone(),
            last_resort: self.last_resort.clone(),
            events: self.events.clone(),
            ..*self
        }
    }
}
