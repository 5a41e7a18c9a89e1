//! The probe lease, which a fleet grants to one instance at a time.

use std::time::Duration;

use crate::time::Timestamp;

/// How long a breaker waits for the response to a lease request before it probes without a lease.
const LEASE_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// How long the fleet's state blocks the probes of a breaker that receives no calls.
const REMOTE_STATE_TTL: Duration = Duration::from_secs(30);

/// Blocks probes until the fleet grants the lease. The default value blocks nothing.
#[derive(Debug, Default)]
pub(super) struct ProbeLease {
    /// No probe is admitted before this time.
    pub(super) blocked_until: Timestamp,
    /// True if no call has arrived since probes were blocked, so the lease is not needed yet.
    pub(super) is_idle: bool,
}

impl ProbeLease {
    /// Creates the state of an instance that does not hold the lease.
    pub(super) fn not_granted(cooldown_ends_at: Timestamp, now: Timestamp) -> Self {
        Self { blocked_until: cooldown_ends_at.max(now) + REMOTE_STATE_TTL, is_idle: true }
    }

    /// Marks the lease as requested and starts [`LEASE_REQUEST_TIMEOUT`], if it was idle.
    pub(super) fn request_if_idle(&mut self, cooldown_ends_at: Timestamp, now: Timestamp) {
        if self.is_idle {
            let deadline = cooldown_ends_at.max(now) + LEASE_REQUEST_TIMEOUT;
            self.blocked_until = self.blocked_until.min(deadline);
            self.is_idle = false;
        }
    }

    /// Returns true if probes are blocked and a call has arrived that could be a probe.
    pub(super) fn is_requested(&self) -> bool {
        self.blocked_until != Timestamp::MIN && !self.is_idle
    }
}
