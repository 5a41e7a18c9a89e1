//! The queue of breakers that the worker thread must synchronize.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::error::FleetError;
use super::protocol::BreakerId;

/// The maximum number of queued breakers. At this limit, the queue requests a full sync instead.
const MAX_QUEUED_BREAKERS: usize = 100_000;

/// Receives the result of a full sync, for a caller of `Fleet::synced`.
pub(super) type SyncWaiter = oneshot::Sender<Result<(), FleetError>>;

/// Why a breaker is queued. `Remote` overrides `Local`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ChangeSource {
    /// The local breaker has changed. A report is sent only if the change affects the fleet.
    Local,
    /// The breaker's record in Redis may have changed, so a report is always sent.
    Remote,
}

#[derive(Default)]
pub(super) struct WorkQueue {
    pending: Mutex<PendingWork>,
    work_added: Notify,
}

#[derive(Default)]
pub(super) struct PendingWork {
    pub(super) breakers: HashMap<BreakerId, ChangeSource>,
    /// True if every breaker that is open locally or in Redis must be synchronized.
    pub(super) needs_full_sync: bool,
    pub(super) waiters: Vec<SyncWaiter>,
}

impl WorkQueue {
    pub(super) fn push(&self, id: BreakerId, source: ChangeSource) {
        let mut pending = self.pending.lock();
        if pending.breakers.len() < MAX_QUEUED_BREAKERS {
            pending.add_breaker(id, source);
        } else {
            pending.needs_full_sync = true;
        }
        self.work_added.notify_one();
    }

    pub(super) fn request_full_sync(&self, waiter: Option<SyncWaiter>) {
        let mut pending = self.pending.lock();
        pending.needs_full_sync = true;
        pending.waiters.extend(waiter);
        self.work_added.notify_one();
    }

    pub(super) fn take_pending(&self) -> PendingWork {
        std::mem::take(&mut self.pending.lock())
    }

    pub(super) async fn wait_for_work(&self) {
        self.work_added.notified().await;
    }
}

impl PendingWork {
    pub(super) fn add_breaker(&mut self, id: BreakerId, source: ChangeSource) {
        let queued_source = self.breakers.entry(id).or_insert(source);
        *queued_source = source.max(*queued_source);
    }
}
