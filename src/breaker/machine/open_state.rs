//! The state of a breaker that is open or half-open.

use std::num::NonZeroU64;
use std::time::Duration;

#[cfg(feature = "redis")]
use super::lease::ProbeLease;
use crate::breaker::pacing::ProbePacer;
use crate::time::Timestamp;

/// Identifies a probe, so that a probe that has timed out cannot release another probe's slot.
///
/// The ID is 64 bits wide because admission tokens are copied in whole words, and loading a
/// partially written word stalls store forwarding.
pub(in crate::breaker) type ProbeId = NonZeroU64;

/// The state of one outage, from the trip until the breaker closes.
#[derive(Debug, Default)]
pub(super) struct OpenState {
    pub(super) opened_at: Timestamp,
    /// No probe is admitted before this time. [`Timestamp::MAX`] if only a reset ends the cooldown.
    pub(super) cooldown_ends_at: Timestamp,
    /// The length of the current cooldown.
    pub(super) cooldown: Duration,
    pub(super) is_forced: bool,
    pub(super) pacer: ProbePacer,
    /// The number of probes before this outage. Probes of this outage have greater IDs.
    pub(super) earlier_probe_count: u32,
    /// The number of times that the breaker became half-open during this outage.
    pub(super) half_open_count: u32,
    /// The number of consecutive successful probes.
    pub(super) success_count: u32,
    /// `None` until the first probe after a cooldown is admitted.
    pub(super) half_open: Option<Box<HalfOpenState>>,
    /// True if `Fleet::force_open` set `is_forced`; `Fleet::reset` clears it.
    #[cfg(any(feature = "persist", feature = "redis"))]
    pub(super) is_forced_by_fleet: bool,
    /// The time of the trip or of the last failed probe. `None` if this instance has not observed
    /// the outage itself.
    #[cfg(feature = "redis")]
    pub(super) failed_at: Option<Timestamp>,
    /// When the breaker was last forced open, or restored with an unlimited cooldown. A fleet
    /// reset that was issued earlier does not close the breaker.
    #[cfg(feature = "redis")]
    pub(super) latched_at: Timestamp,
    #[cfg(feature = "redis")]
    pub(super) lease: ProbeLease,
}

#[derive(Debug, Default)]
pub(super) struct HalfOpenState {
    /// The occupied probe slots, in order of admission.
    pub(super) slots: Vec<ProbeSlot>,
}

#[derive(Debug)]
pub(super) struct ProbeSlot {
    pub(super) probe_id: ProbeId,
    pub(super) expires_at: Timestamp,
}

impl OpenState {
    /// Starts a cooldown, which ends the half-open state.
    pub(super) fn start_cooldown(&mut self, cooldown: Duration, now: Timestamp) {
        self.cooldown_ends_at = now + cooldown;
        self.cooldown = cooldown;
        self.success_count = 0;
        self.half_open = None;
    }

    /// Marks the breaker as forced open by this instance.
    pub(super) fn set_forced_locally(&mut self) {
        self.is_forced = true;
        #[cfg(any(feature = "persist", feature = "redis"))]
        {
            self.is_forced_by_fleet = false;
        }
    }

    /// Returns true if only a reset can end the cooldown.
    pub(super) fn requires_reset(&self) -> bool {
        self.cooldown_ends_at == Timestamp::MAX
    }

    /// Returns true if the next call must reach the state machine to request the probe lease.
    pub(super) fn is_lease_idle(&self) -> bool {
        cfg_select! {
            feature = "redis" => { self.lease.is_idle }
            _ => { false }
        }
    }

    /// Returns when the next probe is admitted, unless a running probe completes earlier.
    pub(super) fn next_probe_at(&self, max_probes: u32) -> Timestamp {
        let slot_free_at = self.half_open.as_deref().and_then(|HalfOpenState { slots }| {
            let index = slots.len().checked_sub(max_probes as usize)?;
            Some(slots[index].expires_at)
        });
        self.probe_due_at().max(slot_free_at.unwrap_or_default())
    }

    /// Returns when the next probe is admitted if a slot is free.
    pub(super) fn probe_due_at(&self) -> Timestamp {
        cfg_select! {
            feature = "redis" => { self.cooldown_ends_at.max(self.lease.blocked_until) }
            _ => { self.cooldown_ends_at }
        }
    }
}
