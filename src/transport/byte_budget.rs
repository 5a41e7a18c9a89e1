//! A limit on the total bytes that concurrent calls buffer.

use std::sync::Arc;

use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sync::sharded_arc::ShardedArc;

/// A counter of available bytes. Clones share the counter.
#[derive(Clone, Debug)]
pub(crate) struct ByteBudget(ShardedArc<Arc<AtomicUsize>>);

impl ByteBudget {
    pub(crate) fn new(bytes: usize) -> Self {
        Self(ShardedArc::new(Arc::new(AtomicUsize::new(bytes))))
    }

    pub(crate) fn lease(&self) -> Lease {
        Lease { budget: self.clone(), bytes: 0 }
    }
}

/// The bytes that one call has reserved from a [`ByteBudget`]. Dropping the lease releases them.
#[derive(Debug)]
pub(crate) struct Lease {
    budget: ByteBudget,
    bytes: usize,
}

impl Lease {
    pub(crate) fn try_grow(&mut self, bytes: usize) -> bool {
        let granted =
            self.budget.0.try_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).is_ok();
        self.bytes += if granted { bytes } else { 0 };
        granted
    }

    pub(crate) fn release(&mut self) {
        if self.bytes > 0 {
            self.budget.0.fetch_add(std::mem::take(&mut self.bytes), Relaxed);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}

/// A copy of body data whose whole capacity is charged to a [`Lease`].
pub(crate) struct LeasedBuffer {
    data: Vec<u8>,
    max_length: usize,
    lease: Lease,
}

impl LeasedBuffer {
    pub(crate) fn new(max_length: usize, lease: Lease) -> Self {
        Self { data: Vec::new(), max_length, lease }
    }

    pub(crate) fn as_slice(&self) -> &[u8] {
        &self.data
    }

    /// Returns `false`, and appends nothing, if `more` would exceed `max_length` or the budget.
    pub(crate) fn try_append(&mut self, more: &[u8]) -> bool {
        let new_length = self.data.len() + more.len();
        if new_length > self.data.capacity() {
            let capacity = new_length.max(2 * self.data.capacity()).min(self.max_length);
            if new_length > capacity || !self.lease.try_grow(capacity - self.data.capacity()) {
                return false;
            }
            self.data.reserve_exact(capacity - self.data.len());
        }
        self.data.extend_from_slice(more);
        true
    }

    /// Reserves `bytes` for memory that the owner holds outside the buffer. Returns `false` if the
    /// budget is exhausted.
    pub(crate) fn try_charge(&mut self, bytes: usize) -> bool {
        self.lease.try_grow(bytes)
    }

    /// Returns the buffered data and releases the lease.
    pub(crate) fn take(&mut self) -> Vec<u8> {
        self.lease.release();
        std::mem::take(&mut self.data)
    }
}
