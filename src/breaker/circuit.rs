//! One breaker's state machine behind a lock, and the summary that lets most calls skip the lock.

use std::sync::{Arc, OnceLock};

use super::config::BreakerConfig;
use super::machine::{EvictionPriority, Machine};
use crate::error::label::Label;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::time::{AtomicTimestamp, Timestamp};

/// The state that a call reads from a circuit, in one word: 13 bits of flags, and an epoch.
///
/// The circuits of a group share one transition counter. The epoch is the value of that counter
/// when the current state began. The result of a call from an earlier epoch is stale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Summary(u64);

impl Summary {
    pub(super) const CLOSED: u64 = 1;
    /// Recording a success that is not slow would not change the state.
    pub(super) const SKIP_SUCCESS: u64 = 1 << 1;
    /// New calls are rejected, and in-flight calls must not be retried.
    pub(super) const REJECTING: u64 = 1 << 2;
    /// Calls are timed from their start, for the slow-call rule.
    pub(super) const TIMED: u64 = 1 << 3;
    /// Calls are timed from their first `Pending`, for `blame_dropped_after`.
    pub(super) const TIMED_IF_PENDING: u64 = 1 << 4;
    /// The circuit behaves exactly like a key that has no circuit.
    pub(super) const IS_DEFAULT_STATE: u64 = 1 << 5;
    /// A failure streak is in progress, and `unusual_streak` counts the calls that start during it.
    pub(super) const COUNT_CALL_STARTS: u64 = 1 << 6;
    /// The breaker has the trip rule of `network()`, so it samples latencies and tracks outages.
    pub(super) const IS_ADAPTIVE: u64 = 1 << 7;
    /// Set only in an admission token: the latency of this call is sampled.
    pub(super) const IS_SAMPLED: u64 = 1 << 8;
    /// Set only in an admission token: the call was admitted as `Admission::Exempt`.
    pub(super) const IS_EXEMPT: u64 = 1 << 9;
    /// Set only in an admission token: the call is retried although the breaker is open.
    pub(super) const MAY_RETRY: u64 = 1 << 10;
    /// Set only in an admission token: the call has waited for its admission.
    pub(super) const HAS_WAITED: u64 = 1 << 11;
    /// Set only in an admission token: a rate or concurrency limit has delayed the call.
    pub(super) const WAS_DELAYED: u64 = 1 << 12;
    const EPOCH_SHIFT: u32 = 13;

    pub(super) fn new(machine: &Machine, epoch: u64, is_default_state: bool) -> Self {
        let config = &machine.config;
        let flags = [
            (Self::CLOSED, machine.is_closed()),
            (Self::SKIP_SUCCESS, machine.can_skip_success()),
            (Self::REJECTING, machine.is_rejecting()),
            (Self::TIMED, config.rules.slow_call_rate.is_some()),
            (Self::TIMED_IF_PENDING, config.blame_dropped_after.is_some() || config.is_adaptive),
            (Self::IS_ADAPTIVE, config.is_adaptive),
            (Self::COUNT_CALL_STARTS, machine.counts_call_starts()),
            (Self::IS_DEFAULT_STATE, is_default_state),
        ];
        let bits = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum();
        Self(bits).with_min_epoch(epoch)
    }

    #[inline]
    pub(super) fn has_flag(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// Returns the same summary with `flag` set to `is_set`.
    #[inline]
    pub(super) fn with_flag(self, flag: u64, is_set: bool) -> Self {
        Self(if is_set { self.0 | flag } else { self.0 & !flag })
    }

    #[inline]
    pub(super) fn epoch(self) -> u64 {
        self.0 >> Self::EPOCH_SHIFT
    }

    /// Returns the same flags with an epoch of at least `epoch`.
    #[inline]
    pub(super) fn with_min_epoch(self, epoch: u64) -> Self {
        let flags = self.0 & ((1 << Self::EPOCH_SHIFT) - 1);
        Self(flags | self.epoch().max(epoch) << Self::EPOCH_SHIFT)
    }
}

#[derive(Debug)]
pub(super) struct AtomicSummary(AtomicU64);

impl AtomicSummary {
    pub(super) fn new(summary: Summary) -> Self {
        Self(AtomicU64::new(summary.0))
    }

    #[inline]
    pub(super) fn load(&self) -> Summary {
        Summary(self.0.load(Ordering::Acquire))
    }

    pub(super) fn store(&self, summary: Summary) {
        self.0.store(summary.0, Ordering::Release);
    }
}

/// The breaker of one key.
#[derive(Debug)]
pub(super) struct Circuit {
    /// Written only while `state` is locked.
    pub(super) summary: AtomicSummary,
    /// A copy of [`Machine::rejects_until`]. Written only while `state` is locked.
    pub(super) rejects_until: AtomicTimestamp,
    pub(super) state: Mutex<LockedState>,
    /// The name and key of a keyed circuit, created for its first error or event.
    pub(super) label: OnceLock<Label>,
}

#[derive(Debug)]
pub(super) struct LockedState {
    pub(super) machine: Machine,
    /// The cause of the trip or of the last failed probe. `None` while the breaker is closed.
    pub(super) cause: Option<Arc<str>>,
    /// True if `override_config` set the configuration. Such a circuit is never evicted.
    pub(super) is_overridden: bool,
    /// True if the circuit was removed from the map, and no longer counts towards its group.
    pub(super) is_evicted: bool,
    /// True if probes, and not a reset, last closed the breaker. Only probes show that the
    /// dependency is healthy.
    #[cfg(feature = "redis")]
    pub(super) has_recovered: bool,
}

impl Circuit {
    pub(super) fn new(config: Arc<BreakerConfig>) -> Self {
        let machine = Machine::new(config);
        Self {
            summary: AtomicSummary::new(Summary::new(&machine, 0, true)),
            rejects_until: AtomicTimestamp::default(),
            state: Mutex::new(LockedState {
                machine,
                cause: None,
                is_overridden: false,
                is_evicted: false,
                #[cfg(feature = "redis")]
                has_recovered: false,
            }),
            label: OnceLock::new(),
        }
    }

    /// Copies `state` to the atomics. Returns the old summary and the new summary.
    pub(super) fn publish_state(
        &self,
        state: &LockedState,
        new_epoch: Option<u64>,
    ) -> (Summary, Summary) {
        let machine = &state.machine;
        // Under a rate rule a key without a circuit records its successes too.
        let behaves_like_new = machine.is_closed()
            && (machine.can_skip_success() || machine.config.rules.has_rate_rule())
            && !machine.counts_call_starts();
        let is_default_state = state.is_evicted || (behaves_like_new && !state.is_overridden);
        let old = self.summary.load();
        let new = Summary::new(machine, new_epoch.unwrap_or(old.epoch()), is_default_state);
        self.rejects_until.update(machine.rejects_until());
        if new != old {
            self.summary.store(new);
        }
        (old, new)
    }
}

impl LockedState {
    /// Returns `None` if the circuit must not be evicted.
    pub(super) fn eviction_priority(&self, now: Timestamp) -> Option<EvictionPriority> {
        self.machine.eviction_priority(now).filter(|_| !self.is_overridden)
    }
}
