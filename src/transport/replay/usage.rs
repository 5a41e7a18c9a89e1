//! Tracking of the client's calls on the request body of one attempt.

use crate::transport::upload::Flag;

/// Records which `Body` methods were called. That shows how much of the request hyper has sent,
/// which hyper's errors do not report.
#[derive(Debug, Default)]
pub(crate) struct BodyUsage {
    pub(super) size_requested: Flag,
    pub(super) reported_empty: Flag,
    pub(super) polled: Flag,
}

impl BodyUsage {
    /// hyper inspects a body just before it writes the request head. Other layers may do so earlier.
    pub(crate) fn was_inspected(&self) -> bool {
        self.size_requested.get() || self.was_consumed()
    }

    /// True for every request that hyper has sent and that got a response.
    pub(crate) fn was_consumed(&self) -> bool {
        self.reported_empty.get() || self.was_polled()
    }

    /// hyper polls a body only after it has opened the stream.
    pub(crate) fn was_polled(&self) -> bool {
        self.polled.get()
    }
}
