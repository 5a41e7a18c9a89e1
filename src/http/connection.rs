//! The pooled hyper-util connection of an attempt.
//!
//! An unresponsive HTTP/2 connection stays in the pool and stalls every later call, unless it is
//! captured and poisoned. hyper closes an HTTP/1 connection when its request is dropped, so a layer
//! that sees only HTTP/1 skips the capture, which costs five allocations.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use http::{Request, Version};
use hyper_util::client::legacy::connect::{CaptureConnection, capture_connection};

use crate::sync::sharded_arc::ShardedArc;

/// What the responses so far show about the connections of one layer. The value only increases.
#[derive(Clone, Debug)]
pub(super) struct ProtocolHistory(ShardedArc<Arc<AtomicU8>>);

impl ProtocolHistory {
    const NO_RESPONSE: u8 = 0;
    const ONLY_HTTP_1: u8 = 1;
    const MAY_MULTIPLEX: u8 = 2;

    pub(super) fn new() -> Self {
        Self(ShardedArc::new(Arc::new(AtomicU8::new(Self::NO_RESPONSE))))
    }

    #[inline]
    fn raise_to(&self, state: u8) {
        // A redundant write would invalidate the cache line for every other core.
        if self.0.load(Relaxed) < state {
            self.0.fetch_max(state, Relaxed);
        }
    }
}

/// A handle to the connection of an attempt.
#[derive(Clone, Debug)]
pub(super) struct Connection {
    /// Empty until the attempt is assigned a connection. `None` if the capture was skipped.
    capture: Option<CaptureConnection>,
    history: ProtocolHistory,
}

impl Connection {
    /// With `must_capture`, [`is_established`](Self::is_established) works for any protocol.
    #[inline]
    pub(super) fn track<B>(
        request: &mut Request<B>,
        history: ProtocolHistory,
        must_capture: bool,
    ) -> Self {
        let is_needed = must_capture || history.0.load(Relaxed) != ProtocolHistory::ONLY_HTTP_1;
        Self { capture: is_needed.then(|| try_capture(request)).flatten(), history }
    }

    #[inline]
    pub(super) fn record_version(&self, version: Version) {
        self.history.raise_to(match version < Version::HTTP_2 {
            true => ProtocolHistory::ONLY_HTTP_1,
            false => ProtocolHistory::MAY_MULTIPLEX,
        });
    }

    pub(super) fn is_established(&self) -> bool {
        self.capture.as_ref().is_some_and(|capture| capture.connection_metadata().is_some())
    }

    /// Prevents the pool from reusing the connection. In-flight requests on the connection
    /// continue.
    pub(super) fn poison(&self) {
        match self.capture.as_ref().map(CaptureConnection::connection_metadata) {
            Some(metadata) => metadata.iter().for_each(|connected| connected.poison()),
            // It may be an HTTP/2 connection that has never responded, so capture the next one.
            None => self.history.raise_to(ProtocolHistory::MAY_MULTIPLEX),
        }
    }
}

/// Returns `None` if the caller captures the connection itself, since only one capture works.
fn try_capture<B>(request: &mut Request<B>) -> Option<CaptureConnection> {
    if request.extensions().is_empty() {
        return Some(capture_connection(request));
    }
    let existing = std::mem::take(request.extensions_mut());
    let existing_count = existing.len();
    let capture = capture_connection(request);
    request.extensions_mut().extend(existing);
    (request.extensions().len() > existing_count).then_some(capture)
}
