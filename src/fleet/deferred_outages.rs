//! The fleet outages that an instance does not follow yet, because its own calls succeed.

use std::collections::HashMap;
use std::time::Duration;

use super::protocol::BreakerId;
use crate::time::Timestamp;

/// The interval between checks of the local breakers, which need no round trip.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// The interval between reports, which detect an outage whose record has expired.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct DeferredOutages {
    /// The time of the next report of each breaker.
    report_times: HashMap<BreakerId, Timestamp>,
    next_check_at: Timestamp,
}

impl DeferredOutages {
    pub(super) fn insert(&mut self, id: BreakerId, now: Timestamp) {
        self.report_times.insert(id, now + REFRESH_INTERVAL);
    }

    pub(super) fn remove(&mut self, id: &BreakerId) {
        self.report_times.remove(id);
    }

    pub(super) fn get_next_check_time(&self) -> Option<Timestamp> {
        (!self.report_times.is_empty()).then_some(self.next_check_at)
    }

    /// Removes and returns the breakers that must fetch the fleet's state again.
    pub(super) fn take_due(
        &mut self,
        now: Timestamp,
        is_succeeding: impl Fn(&BreakerId) -> bool,
    ) -> Vec<BreakerId> {
        if now < self.next_check_at {
            return Vec::new();
        }
        self.next_check_at = now + CHECK_INTERVAL;
        let due = self.report_times.extract_if(|id, time| *time <= now || !is_succeeding(id));
        due.map(|(id, _)| id).collect()
    }
}
