//! The breaker's state machine. It takes the current time as a parameter and performs no I/O.
//!
//! The [module documentation](crate::breaker) has the state diagram. The states are stored as:
//!
//! | State | `Machine::open` | `OpenState::half_open` |
//! |---|---|---|
//! | closed | `None` | |
//! | open | `Some` | `None` |
//! | half-open | `Some` | `Some` |
//!
//! No timer runs: the first call after the cooldown makes the transition to half-open. A snapshot
//! reports half-open as soon as the cooldown has elapsed.

#[cfg(feature = "redis")]
mod lease;
pub(super) mod open_state;
mod outage;
#[cfg(any(feature = "persist", feature = "redis"))]
pub(super) mod replication;

use std::sync::Arc;
use std::time::Duration;

use self::open_state::{OpenState, ProbeId, ProbeSlot};
use super::config::BreakerConfig;
use super::outage::{FailureSite, Outage};
use super::pacing::ProbePacer;
use super::route::Route;
use super::rules::FailureStats;
use super::snapshot::{BreakerSnapshot, CircuitState};
use crate::error::class::{Class, Verdict};
use crate::event::EventKind;
use crate::time::Timestamp;

/// An open breaker whose probe has been due for this long is unused, and may be evicted.
const UNUSED_AFTER: Duration = Duration::from_mins(1);
/// The longest time for which the latency of a probe keeps the `network()` preset from tripping.
const MAX_GRACE_PERIOD: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Machine {
    pub(super) config: Arc<BreakerConfig>,
    stats: FailureStats,
    /// `None` while the breaker is closed.
    open: Option<Box<OpenState>>,
    /// The current streak or outage. Only the `network()` preset tracks it.
    outage: Option<Box<Outage>>,
    /// The number of cooldowns since the last stable period. It sets the next cooldown's length.
    cooldown_count: u32,
    /// The total number of admitted probes, which is also the latest [`ProbeId`].
    probe_count: u32,
    /// The start of the stable period. The breaker does not trip before this time.
    stable_since: Timestamp,
    /// When a failed call, a slow call or a probe was last recorded.
    last_activity_at: Timestamp,
}

/// What asks for admission.
#[derive(Clone, Copy)]
pub(super) enum Applicant<'a> {
    /// `try_acquire`, which is admitted only while the breaker is closed or as a probe.
    Permit,
    /// A call that has just arrived at a layer.
    Call(Option<Route<'a>>),
    /// A call that is waiting for a recovery.
    Waiter(Option<Route<'a>>),
}

/// The decision about one call.
pub(super) enum Admission {
    /// The breaker is closed.
    Call,
    /// The call is admitted as a probe.
    Probe(ProbeId),
    /// The call is admitted only because `observe_only` is set.
    ObserveOnly,
    /// The breaker is open, but no recent failure predicts that this call fails.
    Exempt { may_retry: bool },
    /// The call is rejected. `retry_after` is `None` if only a reset can end the cooldown.
    Rejected { retry_after: Option<Duration> },
}

/// The result of a completed call.
#[derive(Clone, Copy)]
pub(super) struct Outcome<'a> {
    pub(super) verdict: Verdict,
    /// The duration of the call, if it was measured.
    pub(super) latency: Option<Duration>,
    pub(super) probe_id: Option<ProbeId>,
    /// True if the state has changed since the call was admitted.
    pub(super) is_stale: bool,
    /// True if the call was admitted as [`Admission::Exempt`].
    pub(super) is_exempt: bool,
    /// True if the call waited for its admission.
    pub(super) has_waited: bool,
    pub(super) route: Option<Route<'a>>,
    pub(super) site: FailureSite,
    /// The mean latency of a success, or zero if it is unknown or not needed.
    pub(super) success_latency: Duration,
}

/// The event for a state change, or `None` if the state did not change.
pub(super) type Transition = Option<EventKind>;

/// Keys with a lower value are evicted first: those without failures, then the least recent.
pub(super) type EvictionPriority = (bool, Timestamp);

impl Machine {
    pub(super) fn new(config: Arc<BreakerConfig>) -> Self {
        Self {
            config,
            stats: FailureStats::default(),
            open: None,
            outage: None,
            cooldown_count: 0,
            probe_count: 0,
            stable_since: Timestamp::MIN,
            last_activity_at: Timestamp::MIN,
        }
    }

    /// Decides whether a call may start, and assigns a slot if the call is a probe.
    pub(super) fn admit_call(
        &mut self,
        applicant: Applicant<'_>,
        now: Timestamp,
    ) -> (Admission, Transition) {
        if let Some(admission) = self.admit_exempt_call(applicant, now) {
            return (admission, None);
        }
        #[cfg(feature = "redis")]
        self.request_lease(now);
        let next_probe_at = self.next_probe_at();
        let is_rejecting = self.is_rejecting();
        let Some(open) = &mut self.open else { return (Admission::Call, None) };
        if now < next_probe_at {
            if !is_rejecting {
                return (Admission::ObserveOnly, None);
            }
            // A running probe usually completes long before its timeout, so limit the estimate to
            // one cooldown.
            let probe_delay = open.cooldown.min(next_probe_at - now);
            let cooldown_left = open.cooldown_ends_at.remaining(now);
            let retry_after = cooldown_left.map(|remaining| remaining.max(probe_delay));
            return (Admission::Rejected { retry_after }, None);
        }

        let transition = open.half_open.is_none().then(|| {
            open.half_open_count = open.half_open_count.saturating_add(1);
            EventKind::Probing { downtime: now - open.opened_at, attempt: open.half_open_count }
        });
        let slots = &mut open.half_open.get_or_insert_default().slots;
        // A probe whose slot has expired is still running, so the new probe overlaps it.
        let is_overlapping = slots.extract_if(.., |slot| now >= slot.expires_at).count() > 0;
        let mut slot_timeout = self.config.probe_timeout;
        if let Some(max_interval) = self.config.pace_probes {
            // A waiter is present whenever a probe is due, so it says nothing about the call rate.
            let is_waiter = matches!(applicant, Applicant::Waiter(_));
            if !is_waiter && (is_overlapping || transition.is_some()) {
                open.pacer.record_interval(now - next_probe_at, max_interval);
            }
            // A hanging probe fails too late to increase the cooldown, so each overlap does.
            if is_overlapping {
                open.pacer.are_probes_hanging = true;
                self.cooldown_count = self.cooldown_count.saturating_add(1);
                open.cooldown = compute_cooldown(&self.config, self.cooldown_count, &open.pacer);
            }
            slot_timeout = slot_timeout.min(open.cooldown);
        }
        self.probe_count = self.probe_count.wrapping_add(1);
        let probe_id = ProbeId::new(self.probe_count.into()).unwrap_or(ProbeId::MAX);
        slots.push(ProbeSlot { probe_id, expires_at: now + slot_timeout });
        (Admission::Probe(probe_id), transition)
    }

    /// Records a completed call. `now` is a function, so that the clock is read only if needed.
    pub(super) fn record_outcome(
        &mut self,
        outcome: Outcome<'_>,
        now: impl Fn() -> Timestamp,
    ) -> Transition {
        let Outcome { verdict, latency, probe_id, is_stale, .. } = outcome;
        let is_slow = latency.is_some_and(|latency| self.config.rules.is_slow(latency));
        if self.config.is_adaptive && verdict.class.is_failure() {
            self.record_outage_failure(&outcome, now());
        } else if outcome.has_waited && !verdict.class.is_healthy() {
            self.record_release(now());
        }
        let transition = match probe_id {
            Some(id) if is_stale => self.record_stale_probe(id, verdict.class, is_slow, now()),
            Some(id) => self.record_probe(id, verdict, is_slow, now()),
            None if !is_stale && self.is_closed() => self.record_call(&outcome, is_slow, &now),
            None if outcome.is_exempt && verdict.class.is_healthy() => {
                self.record_exempt_success(outcome.route, now())
            }
            None => None,
        };
        if let Some(EventKind::Closed { .. }) = transition
            && let Some(latency) = latency
            && self.config.pace_probes.is_some()
        {
            // Failures complete sooner than successes, so disable tripping for 1.5 times the
            // probe's latency.
            let limit = if self.config.is_adaptive { MAX_GRACE_PERIOD } else { Duration::MAX };
            self.stable_since = now() + limit.min(latency + latency / 2);
        }
        transition
    }

    /// Records a call in the closed state.
    fn record_call(
        &mut self,
        outcome: &Outcome<'_>,
        is_slow: bool,
        now: impl Fn() -> Timestamp,
    ) -> Transition {
        let class = outcome.verdict.class;
        if !class.is_failure() && !class.is_healthy() {
            self.stats.calls_during_streak = self.stats.calls_during_streak.saturating_sub(1);
            return None;
        }
        if class.is_failure() || is_slow {
            self.last_activity_at = now();
        }
        if class.is_healthy() {
            self.outage = None;
        }
        let mut should_trip =
            self.stats.record_call(&self.config.rules, class.is_failure(), is_slow, &now);
        if self.config.is_adaptive && class.is_failure() {
            // Calls that started with this one need that much more time to succeed.
            let min_duration = (outcome.success_latency * 3 / 2)
                .saturating_sub(outcome.latency.unwrap_or_default());
            should_trip = self.stats.is_outage(&self.config.rules, min_duration, now());
        }
        (should_trip && now() >= self.stable_since).then(|| self.trip_breaker(now()))
    }

    /// Records a probe that was admitted before the last transition.
    ///
    /// Paced probes overlap, and the failure of one must not discard the success of another.
    /// Without pacing, or if the probe belongs to an earlier outage, the result is ignored.
    fn record_stale_probe(
        &mut self,
        probe_id: ProbeId,
        class: Class,
        is_slow: bool,
        now: Timestamp,
    ) -> Transition {
        let open = self.open.as_mut().filter(|open| {
            self.config.pace_probes.is_some()
                && probe_id.get() > open.earlier_probe_count.into()
                && !open.requires_reset()
        })?;
        if class.is_failure() || is_slow {
            open.success_count = 0;
            return None;
        }
        if class.is_healthy() { self.record_probe_success(now) } else { None }
    }

    /// Records a probe of the current half-open state, and releases its slot.
    fn record_probe(
        &mut self,
        probe_id: ProbeId,
        verdict: Verdict,
        is_slow: bool,
        now: Timestamp,
    ) -> Transition {
        let open = self.open.as_mut()?;
        let slots = &mut open.half_open.as_mut()?.slots;
        let slot = slots.extract_if(.., |slot| slot.probe_id == probe_id).next();
        open.pacer.are_probes_hanging = slot.is_none_or(|slot| now >= slot.expires_at);
        self.last_activity_at = now;
        match verdict.class {
            Class::Ignored => None,
            Class::Throttled => {
                let delay = verdict.delay().or(self.config.pace_probes).unwrap_or_default();
                open.cooldown_ends_at = open.cooldown_ends_at.max(now + delay.min(open.cooldown));
                None
            }
            Class::Success | Class::Declined if !is_slow => self.record_probe_success(now),
            class => {
                if class.is_failure() {
                    self.stats.streak_length = self.stats.streak_length.saturating_add(1);
                }
                Some(EventKind::Reopened { cooldown: self.start_next_cooldown(now) })
            }
        }
    }

    fn record_probe_success(&mut self, now: Timestamp) -> Transition {
        let open = self.open.as_mut()?;
        open.success_count += 1;
        let success_count = open.success_count;
        if success_count < self.config.success_threshold {
            return None;
        }
        self.stats.record_recovery();
        self.close_breaker(success_count, now)
    }

    /// Returns true if [`record_call_start`](Self::record_call_start) must be called for each call.
    pub(super) fn counts_call_starts(&self) -> bool {
        self.is_closed()
            && self.stats.streak_length > 0
            && self.config.rules.streak.is_some_and(|rule| rule.must_exceed_baseline)
    }

    pub(super) fn record_call_start(&mut self) {
        self.stats.calls_during_streak = self.stats.calls_during_streak.saturating_add(1);
    }

    fn trip_breaker(&mut self, now: Timestamp) -> EventKind {
        if now - self.stable_since >= self.config.forgive_after {
            self.cooldown_count = 0;
        }
        let failures = self.stats.streak_length;
        EventKind::Opened { failures, cooldown: self.start_next_cooldown(now) }
    }

    /// Opens the breaker for the next cooldown. Returns its length, or `None` if it is unlimited.
    fn start_next_cooldown(&mut self, now: Timestamp) -> Option<Duration> {
        self.cooldown_count = self.cooldown_count.saturating_add(1);
        let cooldown_count = self.cooldown_count;
        let config = self.config.clone();
        let open = self.ensure_open(now);
        let cooldown = if config.manual_reset {
            Duration::MAX
        } else {
            compute_cooldown(&config, cooldown_count, &open.pacer)
        };
        open.start_cooldown(cooldown, now);
        #[cfg(feature = "redis")]
        {
            open.failed_at = Some(now);
        }
        open.cooldown_ends_at.remaining(now)
    }

    /// Returns the open state. If the breaker is closed, an outage starts at `now`.
    fn ensure_open(&mut self, now: Timestamp) -> &mut OpenState {
        if self.config.is_adaptive && self.is_closed() {
            self.outage.get_or_insert_with(|| Box::new(Outage::new(now)));
        }
        self.open.get_or_insert_with(|| {
            let max_interval = self.config.pace_probes.unwrap_or_default();
            Box::new(OpenState {
                opened_at: now,
                earlier_probe_count: self.probe_count,
                pacer: ProbePacer::new(self.stats.mean_failure_interval(now), max_interval),
                ..OpenState::default()
            })
        })
    }

    fn close_breaker(&mut self, probe_successes: u32, now: Timestamp) -> Transition {
        self.stats.clear_counts();
        self.outage = None;
        let open = self.open.take()?;
        self.stable_since = now;
        Some(EventKind::Closed { downtime: now - open.opened_at, probe_successes })
    }

    pub(super) fn force_open(&mut self, now: Timestamp) -> Transition {
        let failures = self.stats.streak_length;
        let open = self.ensure_open(now);
        let was_forced = open.is_forced;
        open.start_cooldown(Duration::MAX, now);
        open.set_forced_locally();
        #[cfg(feature = "redis")]
        {
            open.latched_at = now;
        }
        (!was_forced).then_some(EventKind::Opened { failures, cooldown: None })
    }

    pub(super) fn reset(&mut self, now: Timestamp) -> Transition {
        self.cooldown_count = 0;
        self.stats = FailureStats::default();
        self.stable_since = self.stable_since.min(now);
        self.close_breaker(0, now)
    }

    /// Replaces the configuration and keeps the state. Limits a running cooldown to the new
    /// maximum, unless the breaker is forced open or `manual_reset` is set.
    pub(super) fn set_config(&mut self, config: Arc<BreakerConfig>, now: Timestamp) {
        self.stats.discard_incompatible_windows(&self.config.rules, &config.rules);
        if let Some(open) = &mut self.open
            && !open.is_forced
            && !config.manual_reset
        {
            open.cooldown_ends_at = open.cooldown_ends_at.min(now + config.max_cooldown());
            open.cooldown = open.cooldown.min(config.max_cooldown());
        }
        if !config.is_adaptive {
            self.outage = None;
        }
        self.config = config;
    }

    /// Requests the probe lease from the fleet, because a call is available to probe with.
    #[cfg(feature = "redis")]
    pub(super) fn request_lease(&mut self, now: Timestamp) {
        if let Some(open) = &mut self.open {
            open.lease.request_if_idle(open.cooldown_ends_at, now);
        }
    }

    /// Returns true if the fleet blocks probes and the lease has not been requested yet.
    #[cfg(feature = "redis")]
    pub(super) fn is_lease_idle(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_lease_idle())
    }

    pub(super) fn is_closed(&self) -> bool {
        self.open.is_none()
    }

    /// Returns true if recording a success that is not slow would not change the state.
    pub(super) fn can_skip_success(&self) -> bool {
        self.is_closed() && self.stats.can_skip_success(&self.config.rules)
    }

    /// Returns true if calls other than probes are rejected.
    pub(super) fn is_rejecting(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_forced || !self.config.observe_only)
    }

    /// Returns the time until which calls can be rejected without locking the state machine.
    pub(super) fn rejects_until(&self) -> Timestamp {
        match &self.open {
            // The decision depends on the call.
            Some(_) if self.get_open_outage().is_some() => Timestamp::MIN,
            Some(open) if self.is_rejecting() && !open.is_lease_idle() => open.cooldown_ends_at,
            _ => Timestamp::MIN,
        }
    }

    /// Returns when the next call is admitted, unless a running probe completes earlier.
    pub(super) fn next_probe_at(&self) -> Timestamp {
        self.open.as_ref().map_or(Timestamp::MIN, |open| open.next_probe_at(self.config.max_probes))
    }

    /// Returns a value that changes when state that is persisted or replicated changes without a
    /// transition.
    pub(super) fn replication_fingerprint(&self) -> impl PartialEq + use<> {
        self.open.as_ref().map(|open| {
            let slot_count = open.half_open.as_ref().map(|half_open| half_open.slots.len());
            let is_partial = self.is_outage_partial();
            (self.probe_count, slot_count, open.success_count, open.is_lease_idle(), is_partial)
        })
    }

    /// Returns `None` if the breaker must not be evicted, because it is open and still in use.
    pub(super) fn eviction_priority(&self, now: Timestamp) -> Option<EvictionPriority> {
        let is_in_use = !self.is_closed()
            && now < self.next_probe_at().max(self.last_activity_at) + UNUSED_AFTER;
        (!is_in_use).then(|| (self.stats.has_failures(), self.last_activity_at))
    }

    pub(super) fn snapshot(&self, now: Timestamp) -> BreakerSnapshot {
        let open = self.open.as_deref();
        let in_cooldown =
            open.filter(|open| open.half_open.is_none() && now < open.cooldown_ends_at);
        BreakerSnapshot {
            state: match (open, in_cooldown) {
                (None, _) => CircuitState::Closed,
                (Some(_), Some(_)) => CircuitState::Open,
                (Some(_), None) => CircuitState::HalfOpen,
            },
            failure_count: self.stats.streak_length,
            downtime: open.map(|open| now - open.opened_at),
            retry_after: in_cooldown.and_then(|open| open.cooldown_ends_at.remaining(now)),
            coverage: self.get_coverage(),
        }
    }
}

/// Returns the length of cooldown number `cooldown_count`, extended by pacing if that is enabled.
fn compute_cooldown(config: &BreakerConfig, cooldown_count: u32, pacer: &ProbePacer) -> Duration {
    let paced_cooldown = pacer.cooldown().min(config.pace_probes.unwrap_or_default());
    config.cooldown.delay(cooldown_count).max(paced_cooldown)
}
