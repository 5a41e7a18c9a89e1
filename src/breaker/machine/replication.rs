//! The state that a state file or a fleet reads from the state machine, and the commands that they
//! apply to it.

#![cfg_attr(not(all(feature = "persist", feature = "redis")), expect(dead_code))]

use std::time::Duration;

#[cfg(feature = "redis")]
use super::lease::ProbeLease;
use super::{Machine, Transition};
use crate::event::EventKind;
use crate::time::Timestamp;

/// The state of an open breaker, with relative times so that it is valid in another process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SavedOpenState {
    pub(crate) downtime: Duration,
    /// The remaining cooldown, or `None` if only a reset can end it.
    pub(crate) hold: Option<Duration>,
    /// The full length of the current cooldown.
    pub(crate) cooldown: Duration,
    /// The number of cooldowns since the last stable period.
    pub(crate) cooldowns: u32,
    /// The number of consecutive failures.
    pub(crate) failures: u32,
    pub(crate) forced: Option<Forced>,
}

/// The source of a `force_open`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Forced {
    Locally,
    ByFleet,
}

/// The status of a breaker that is open or half-open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReplicationStatus {
    pub(crate) open_state: SavedOpenState,
    /// The time since the breaker opened or was last forced. An older fleet reset does not apply.
    #[cfg(feature = "redis")]
    pub(crate) age: Duration,
    /// True if `observe_only` is set.
    #[cfg(feature = "redis")]
    pub(crate) is_observe_only: bool,
    /// The time of the trip or of the last failed probe. `None` if this instance has not observed
    /// the outage itself.
    #[cfg(feature = "redis")]
    pub(crate) failed_at: Option<Timestamp>,
    /// When the last occupied probe slot expires.
    #[cfg(feature = "redis")]
    pub(crate) probe_expires_at: Option<Timestamp>,
    /// True if a probe has succeeded since the last failure.
    #[cfg(feature = "redis")]
    pub(crate) has_succeeded: bool,
    /// True if the breaker requests the probe lease.
    #[cfg(feature = "redis")]
    pub(crate) requests_lease: bool,
    /// The maximum cooldown that the configuration allows.
    #[cfg(feature = "redis")]
    pub(crate) longest_cooldown: Duration,
}

/// A command from a state file or a fleet.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ReplicationCommand {
    /// Restores the open state that an earlier process saved.
    Resume(SavedOpenState),
    /// Applies the fleet's open state.
    #[cfg(feature = "redis")]
    Follow {
        /// The fleet's remaining cooldown.
        hold: Duration,
        /// The fleet's cooldown count.
        cooldowns: u32,
        /// True if this instance holds the probe lease.
        has_lease: bool,
        /// If false, a closed breaker stays closed: it may have closed since it sent its report.
        opens: bool,
    },
    /// Allows probes without the lease.
    #[cfg(feature = "redis")]
    UseLocalState,
    /// Closes the breaker, because the probes of another instance succeeded.
    Recover,
    /// Applies `Fleet::force_open`.
    Force,
    /// Applies `Fleet::reset`.
    Reset,
}

impl ReplicationCommand {
    /// Returns true if the command can open a closed breaker.
    pub(in crate::breaker) fn can_open(self) -> bool {
        match self {
            Self::Resume(_) | Self::Force => true,
            #[cfg(feature = "redis")]
            Self::Follow { opens, .. } => opens,
            _ => false,
        }
    }

    /// Returns the cause that an `Opened` event reports, or `None` if the command never opens.
    pub(in crate::breaker) fn describe_source(self) -> Option<&'static str> {
        match self {
            Self::Resume(SavedOpenState { forced: Some(_), .. }) => {
                Some("forced open, restored from the state file")
            }
            Self::Resume(_) => Some("tripped in an earlier process, restored from the state file"),
            #[cfg(feature = "redis")]
            Self::Follow { .. } => Some("tripped on another instance of the fleet"),
            Self::Force => Some("forced open by the fleet"),
            _ => None,
        }
    }

    /// Returns true if the command opens the breaker until an operator resets it. Such a command
    /// must take effect even if the map of circuits is full.
    pub(in crate::breaker) fn can_exceed_capacity(self) -> bool {
        matches!(self, Self::Resume(SavedOpenState { hold: None, .. }) | Self::Force)
    }
}

impl Machine {
    /// Returns `None` while the breaker is closed, or open for only some routes. The stored formats
    /// have no routes, so another process would reject the healthy routes too.
    pub(in crate::breaker) fn replication_status(
        &self,
        now: Timestamp,
    ) -> Option<ReplicationStatus> {
        let open = self.open.as_ref().filter(|_| !self.is_outage_partial())?;
        let force_source = if open.is_forced_by_fleet { Forced::ByFleet } else { Forced::Locally };
        Some(ReplicationStatus {
            open_state: SavedOpenState {
                downtime: now - open.opened_at,
                hold: open.cooldown_ends_at.remaining(now),
                cooldown: open.cooldown,
                cooldowns: self.cooldown_count,
                failures: self.stats.streak_length,
                forced: open.is_forced.then_some(force_source),
            },
            #[cfg(feature = "redis")]
            age: now - open.opened_at.max(open.latched_at),
            #[cfg(feature = "redis")]
            is_observe_only: self.config.observe_only,
            #[cfg(feature = "redis")]
            failed_at: open.failed_at,
            #[cfg(feature = "redis")]
            probe_expires_at: open
                .half_open
                .as_ref()
                .and_then(|half_open| half_open.slots.iter().map(|slot| slot.expires_at).max()),
            #[cfg(feature = "redis")]
            has_succeeded: open.success_count > 0,
            #[cfg(feature = "redis")]
            requests_lease: open.lease.is_requested() && !open.requires_reset(),
            #[cfg(feature = "redis")]
            longest_cooldown: self.config.max_cooldown(),
        })
    }

    pub(in crate::breaker) fn apply_command(
        &mut self,
        command: ReplicationCommand,
        now: Timestamp,
    ) -> Transition {
        let requires_reset = self.open.as_ref().is_some_and(|open| open.requires_reset());
        match command {
            ReplicationCommand::Resume(saved) => self.restore_state(saved, now),
            // A partial outage is local, so the state of the fleet does not apply to it.
            #[cfg(feature = "redis")]
            ReplicationCommand::Follow { .. } if self.is_outage_partial() => {
                self.apply_command(ReplicationCommand::UseLocalState, now)
            }
            ReplicationCommand::Recover if self.is_outage_partial() => None,
            #[cfg(feature = "redis")]
            ReplicationCommand::Follow { hold, cooldowns, has_lease, opens } => {
                if requires_reset || (self.is_closed() && !opens) {
                    return None;
                }
                self.apply_fleet_state(hold, cooldowns, has_lease, now)
            }
            #[cfg(feature = "redis")]
            ReplicationCommand::UseLocalState => {
                self.open.as_mut()?.lease = ProbeLease::default();
                None
            }
            ReplicationCommand::Recover if requires_reset || self.is_closed() => None,
            ReplicationCommand::Recover => self.close_breaker(0, now),
            // A local `force_open` stays local, so that the state file keeps it.
            ReplicationCommand::Force if self.open.as_ref().is_some_and(|open| open.is_forced) => {
                None
            }
            ReplicationCommand::Force => {
                let transition = self.force_open(now);
                self.ensure_open(now).is_forced_by_fleet = true;
                transition
            }
            ReplicationCommand::Reset => self.reset(now),
        }
    }

    /// Applies `saved`, unless the current state takes precedence. A locally forced state ranks
    /// first, and then the state whose cooldown ends later.
    fn restore_state(&mut self, saved: SavedOpenState, now: Timestamp) -> Transition {
        let max_cooldown = self.config.max_cooldown();
        let remaining = saved.hold.map_or(Duration::MAX, |remaining| remaining.min(max_cooldown));
        if let Some(open) = &self.open {
            let current_rank = (open.is_forced && !open.is_forced_by_fleet, open.cooldown_ends_at);
            let saved_rank = (saved.forced.is_some(), now + remaining);
            if current_rank >= saved_rank {
                return None;
            }
        }
        self.cooldown_count = self.cooldown_count.max(saved.cooldowns);
        let open = self.ensure_open(now);
        open.start_cooldown(remaining, now);
        open.cooldown = saved.cooldown.min(max_cooldown).max(remaining);
        open.opened_at = open.opened_at.min(now.earlier_by(saved.downtime));
        // `saved.downtime` comes from the system clock, and a clock error must not make an old
        // fleet reset apply to this state.
        #[cfg(feature = "redis")]
        if saved.hold.is_none() {
            open.latched_at = now;
        }
        if saved.forced.is_some() {
            open.set_forced_locally();
        }
        let cooldown = open.cooldown_ends_at.remaining(now);
        self.stats.streak_length = self.stats.streak_length.max(saved.failures);
        Some(EventKind::Opened { failures: self.stats.streak_length, cooldown })
    }

    /// Opens the breaker or extends its cooldown to match the fleet, and updates the probe lease.
    #[cfg(feature = "redis")]
    fn apply_fleet_state(
        &mut self,
        remaining_cooldown: Duration,
        cooldown_count: u32,
        has_lease: bool,
        now: Timestamp,
    ) -> Transition {
        let was_closed = self.is_closed();
        let config = self.config.clone();
        let failures = self.stats.streak_length;
        self.cooldown_count =
            if was_closed { cooldown_count } else { self.cooldown_count.max(cooldown_count) };
        let cooldown = config.cooldown.delay(self.cooldown_count.max(1));
        let remaining = remaining_cooldown.min(config.max_cooldown());

        let open = self.ensure_open(now);
        if was_closed {
            open.start_cooldown(if config.manual_reset { Duration::MAX } else { remaining }, now);
        }
        open.cooldown_ends_at = open.cooldown_ends_at.max(now + remaining);
        open.cooldown = open.cooldown.max(cooldown);
        open.lease = if has_lease || config.observe_only || open.requires_reset() {
            ProbeLease::default()
        } else {
            ProbeLease::not_granted(open.cooldown_ends_at, now)
        };
        let cooldown = open.cooldown_ends_at.remaining(now);
        was_closed.then_some(EventKind::Opened { failures, cooldown })
    }
}
