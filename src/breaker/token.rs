//! The data that an admitted call keeps until its outcome is recorded.

use std::time::Duration;

use super::circuit::Summary;
use super::machine::open_state::ProbeId;
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug)]
pub(super) struct AdmissionToken {
    /// The circuit's summary at admission, with the flags of this call.
    pub(super) summary: Summary,
    pub(super) probe_id: Option<ProbeId>,
    /// [`Timestamp::MAX`] while the call is not timed.
    pub(super) started_at: Timestamp,
}

impl AdmissionToken {
    #[inline]
    pub(super) fn new(summary: Summary, probe_id: Option<ProbeId>) -> Self {
        let is_timed = summary.has_flag(Summary::TIMED) || probe_id.is_some();
        let started_at = if is_timed { Timestamp::now() } else { Timestamp::MAX };
        Self { summary, probe_id, started_at }
    }

    /// Returns the time since the call started, or `None` if the call is not timed.
    pub(super) fn elapsed(&self, now: impl FnOnce() -> Timestamp) -> Option<Duration> {
        (self.started_at != Timestamp::MAX).then(|| now() - self.started_at)
    }
}
