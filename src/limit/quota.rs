//! Decides whether `Throttled` outcomes reveal a quota, and spaces the calls of one key.
//!
//! ```text
//!        a Throttled outcome            many of them, or a delay in each
//! inert ─────────────────────▶ observing ────────────────────────────────▶ pacing
//!   ▲                            │                                           │
//!   └────────────────────────────┴────────── they have ended ────────────────┘
//! ```
//!
//! Some servers throttle a share of all calls, whatever their rate. Observing first keeps such a
//! server from slowing the calls down.

use std::time::Duration;

use super::algorithm::{Algorithm, Demand, Ticket, Tracking};
use super::config::{QueueConfig, RateConfig};
use super::pacing::Pacing;
use super::trial::Trial;
use crate::error::class::{Class, Verdict};
use crate::event::Count;
use crate::time::Timestamp;

/// The number of consecutive throttled calls that reveals a quota.
const REVEALING_RUN: u32 = 4;
/// The number of throttled calls among the last 64 that reveals a quota.
const REVEALING_COUNT: u32 = 20;
/// The number of throttled calls that reveals a quota if few calls have succeeded.
const REVEALING_UNTRACKED_COUNT: u32 = 6;
/// The number of calls after which a share of throttled calls that revealed no quota is noise.
const NOISE_SAMPLE_SIZE: u64 = 100;
const MAX_OBSERVED_NOISE: f64 = 0.3;
/// The rate of a trial, as a share of the rate that the server has accepted.
const TRIAL_RATE_FACTOR: f64 = 0.9;
/// The longest delay from a server that is shared. A longer one is probably an error.
const MAX_PAUSE: Duration = Duration::from_mins(5);
/// The state expires if no call is throttled for this long, and for `EXPIRY_INTERVALS` calls.
const EXPIRY_PERIOD: Duration = Duration::from_secs(15);
const EXPIRY_INTERVALS: u32 = 50;
/// The lateness of a timer that later calls make up for.
const TIMER_TOLERANCE: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(super) struct Quota {
    created_at: Timestamp,
    admitted_count: u64,
    /// The time at which the next call would start if all calls were spaced evenly.
    scheduled_at: Timestamp,
    /// The time between calls when a call last asked for admission.
    interval: Duration,
    /// How much earlier than `scheduled_at` a call may start, for a burst.
    burst_allowance: Duration,
    paused_until: Timestamp,
    /// When a call was last throttled.
    throttled_at: Timestamp,
    throttled_count: u32,
    healthy_count: u32,
    history: History,
    pacing: Option<Pacing>,
    /// True while `pacing` rests only on the first few throttled calls.
    is_provisional: bool,
    trial: Trial,
}

/// Which of 64 consecutive calls were throttled, in the order in which they started. The order of
/// the outcomes would mislead, because a rejection is often faster than a success.
#[derive(Debug, Default)]
struct History {
    /// Bit 0 is the call with `last_sequence`.
    bits: u64,
    last_sequence: u64,
}

impl History {
    fn record_throttled(&mut self, sequence: u64) {
        let to_shift = |distance: u64| distance.try_into().unwrap_or(u32::MAX);
        self.bits = self.bits.unbounded_shl(to_shift(sequence.saturating_sub(self.last_sequence)));
        self.last_sequence = self.last_sequence.max(sequence);
        self.bits |= 1_u64.unbounded_shl(to_shift(self.last_sequence - sequence));
    }

    /// Returns true if the throttled calls are too many for a `noise_share` to explain.
    fn reveals_quota(&self, noise_share: f64) -> bool {
        self.has_run(noise_share)
            || self.bits.count_ones() >= REVEALING_COUNT + (48.0 * noise_share) as u32
    }

    /// Returns true if too many consecutive calls were throttled for a `noise_share` to explain.
    fn has_run(&self, noise_share: f64) -> bool {
        self.bits.trailing_ones() >= REVEALING_RUN + (30.0 * noise_share) as u32
    }
}

impl Quota {
    /// Returns the time between calls, which is zero if there is no limit.
    fn get_interval(&self, config: &RateConfig) -> Duration {
        let learned_rate = self.get_learned_limit().filter(|_| config.is_adaptive);
        let rate = learned_rate.into_iter().chain(config.max_rate).reduce(f64::min);
        rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rate.recip()))
    }

    fn record_throttled(
        &mut self,
        ticket: Option<Ticket>,
        delay: Option<Duration>,
        now: Timestamp,
    ) {
        self.throttled_at = now;
        self.throttled_count = self.throttled_count.saturating_add(1);
        if let Some(ticket) = ticket {
            self.history.record_throttled(ticket.sequence);
        }
        if let Some(ticket) = ticket.filter(|ticket| self.trial.covers(ticket.sequence)) {
            if self.trial.record_throttled(ticket) {
                self.pacing = None;
            }
            return;
        }
        let noise_share = self.estimate_noise_share();
        // The first calls have no tickets, so only their counts can reveal a quota.
        let is_dominant = |min_count| {
            self.throttled_count >= min_count
                && self.throttled_count / 2 > self.healthy_count
                && u64::from(self.throttled_count) > self.admitted_count
        };
        let is_revealed =
            self.history.reveals_quota(noise_share) || is_dominant(REVEALING_UNTRACKED_COUNT);
        let pause =
            delay.filter(|_| is_dominant(REVEALING_RUN) || self.history.has_run(noise_share));
        if let Some(pause) = pause {
            self.pause_until(now + pause.min(MAX_PAUSE));
        }
        self.is_provisional &= !is_revealed && pause.is_none();
        let Some(pacing) = &mut self.pacing else {
            if is_revealed || pause.is_some() {
                self.start_pacing(1.0, now);
            } else if delay.is_some() && self.healthy_count == 0 {
                // Until a call succeeds, a few calls are enough to show whether the delay is for all.
                self.start_pacing(0.0, now);
                self.is_provisional = true;
            } else if self.trial.try_start(noise_share, self.admitted_count) {
                self.start_pacing(TRIAL_RATE_FACTOR, now);
            }
            return;
        };
        let Some(ticket) = ticket.filter(|_| !self.is_provisional) else {
            return pacing.raise_initial_rate(self.throttled_count.into());
        };
        if let Some(pause) = pacing.record_throttled(ticket, self.admitted_count, now) {
            self.pause_until(now + pause);
        }
    }

    /// Returns the share of calls that the server throttles whatever their rate.
    fn estimate_noise_share(&self) -> f64 {
        match &self.pacing {
            Some(pacing) => pacing.noise_share(),
            None if self.admitted_count < NOISE_SAMPLE_SIZE => 0.0,
            None => (f64::from(self.throttled_count) / self.admitted_count as f64)
                .min(MAX_OBSERVED_NOISE),
        }
    }

    /// Starts at `factor` times the rate that the server has accepted so far. If that is lower, the calls that were
    /// throttled are spread over one second.
    fn start_pacing(&mut self, factor: f64, now: Timestamp) {
        let throttled_count = f64::from(self.throttled_count);
        let seconds = (now - self.created_at).as_secs_f64();
        let accepted_rate = (self.admitted_count as f64 - throttled_count) / seconds.max(0.05);
        let rate = (factor * accepted_rate).max(throttled_count / seconds.max(1.0));
        self.pacing = Some(Pacing::new(rate, self.admitted_count, now));
    }

    fn pause_until(&mut self, time: Timestamp) {
        self.paused_until = self.paused_until.max(time);
        self.scheduled_at = self.scheduled_at.max(time);
    }

    /// Lifts a pause that the first outcomes caused if the later ones show that it was by chance.
    fn record_healthy(&mut self, ticket: Option<Ticket>) {
        if let Some((pacing, ticket)) = self.pacing.as_mut().zip(ticket) {
            pacing.record_accepted(ticket);
        }
        self.healthy_count = self.healthy_count.saturating_add(1);
        let is_by_chance = ticket.is_none()
            && self.healthy_count / 2 > self.throttled_count
            && !self.history.reveals_quota(0.0);
        if (is_by_chance || std::mem::take(&mut self.is_provisional))
            && self.pacing.take_if(|pacing| !pacing.is_measured()).is_some()
        {
            self.paused_until = Timestamp::MIN;
            self.scheduled_at = Timestamp::MIN;
        }
    }
}

impl Algorithm for Quota {
    type Config = RateConfig;
    const REJECTIONS: Count = Count::RejectedByRate;

    #[inline]
    fn get_tracking(config: &RateConfig) -> Tracking {
        match config {
            RateConfig { max_rate: Some(_), .. } => Tracking::Always,
            RateConfig { is_adaptive: true, .. } => Tracking::AfterThrottle,
            _ => Tracking::Never,
        }
    }

    fn get_queue_config(config: &RateConfig) -> QueueConfig {
        config.queue
    }

    fn new(now: Timestamp) -> Self {
        Self {
            created_at: now,
            admitted_count: 0,
            scheduled_at: Timestamp::MIN,
            interval: Duration::ZERO,
            burst_allowance: Duration::ZERO,
            paused_until: Timestamp::MIN,
            throttled_at: Timestamp::MIN,
            throttled_count: 0,
            healthy_count: 0,
            history: History::default(),
            pacing: None,
            is_provisional: false,
            trial: Trial::default(),
        }
    }

    fn try_admit(&mut self, config: &RateConfig, demand: Demand, now: Timestamp) -> Option<Ticket> {
        if !config.is_adaptive {
            self.pacing = None;
            self.paused_until = Timestamp::MIN;
        }
        let interval = self.get_interval(config);
        // A higher rate also shortens the interval that is running.
        self.scheduled_at = self.scheduled_at.earlier_by(self.interval.saturating_sub(interval));
        self.interval = interval;
        // After a pause or a learned quota, a burst would only be throttled.
        let extra_call_count = if self.pacing.is_some() { 0 } else { config.burst - 1 };
        self.burst_allowance = interval.saturating_mul(extra_call_count);
        if interval.is_zero() {
            self.scheduled_at = now;
        }
        if self.next_admission_at().is_some_and(|time| now < time) {
            return None;
        }
        let has_waited = demand != Demand::Met;
        let earliest_start = if has_waited { now.earlier_by(TIMER_TOLERANCE) } else { now };
        self.scheduled_at = self.scheduled_at.max(earliest_start) + interval;
        // A rate that delays no call is not being tested, so it must not rise.
        if let Some(pacing) =
            self.pacing.as_mut().filter(|_| has_waited && !self.trial.covers(self.admitted_count))
        {
            pacing.raise_rate(demand, config.max_rate);
        }
        self.admitted_count += 1;
        Some(Ticket { sequence: self.admitted_count - 1, admitted_at: now })
    }

    fn refund(&mut self, config: &RateConfig) {
        self.scheduled_at = self.scheduled_at.earlier_by(self.get_interval(config));
    }

    fn record_outcome(
        &mut self,
        config: &RateConfig,
        ticket: Option<Ticket>,
        verdict: Option<Verdict>,
        now: Timestamp,
    ) {
        // The state may have expired and been replaced since the call started.
        let ticket = ticket.filter(|ticket| ticket.admitted_at >= self.created_at);
        match verdict.filter(|_| config.is_adaptive) {
            Some(verdict) if verdict.class == Class::Throttled => {
                self.record_throttled(ticket, verdict.delay(), now);
            }
            Some(verdict) if verdict.class.is_healthy() => self.record_healthy(ticket),
            _ => {}
        }
    }

    /// Successes are compared with throttled calls, so they are counted from the first such call.
    /// Before it, one success is enough to rule out provisional pacing.
    fn needs_outcomes(&self, config: &RateConfig) -> bool {
        self.throttled_count > 0 || (config.is_adaptive && self.healthy_count == 0)
    }

    fn next_admission_at(&self) -> Option<Timestamp> {
        Some(self.paused_until.max(self.scheduled_at.earlier_by(self.burst_allowance)))
    }

    fn get_learned_limit(&self) -> Option<f64> {
        self.pacing.as_ref().map(Pacing::rate)
    }

    fn is_expired(&self, now: Timestamp) -> bool {
        let interval = self.pacing.as_ref().map_or(Duration::ZERO, Pacing::interval);
        let period = EXPIRY_PERIOD.max(interval * EXPIRY_INTERVALS);
        now >= self.scheduled_at
            && now - self.throttled_at.max(self.paused_until).max(self.created_at) >= period
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::test_support::create_ticket;
    use crate::test_support::{assert_close, to_timestamp};

    const THROTTLED_WITH_DELAY: Verdict = Class::Throttled.after(Duration::from_secs(1));

    fn record_untracked(quota: &mut Quota, verdict: impl Into<Verdict>, count: usize) {
        let verdict = Some(verdict.into());
        for _ in 0..count {
            quota.record_outcome(&RateConfig::default(), None, verdict, to_timestamp(0));
        }
    }

    /// Makes `call_count` calls, 10 ms apart unless they are paced, and ends every `period`th with
    /// `verdict`. Returns the learned rate after each call.
    fn run_calls(call_count: u64, period: u64, verdict: Verdict) -> Vec<Option<f64>> {
        let (config, mut now) = (RateConfig::default(), to_timestamp(0));
        let mut quota = Quota::new(now);
        let run_call = |number: u64| {
            now = quota.next_admission_at().unwrap().max(now + Duration::from_millis(10));
            let ticket = quota.try_admit(&config, Demand::Met, now).unwrap();
            let verdict =
                if number.is_multiple_of(period) { verdict } else { Class::Success.into() };
            quota.record_outcome(&config, Some(ticket), Some(verdict), now);
            quota.get_learned_limit()
        };
        (1..=call_count).map(run_call).collect()
    }

    #[test]
    fn more_noise_needs_more_throttled_calls_to_reveal_a_quota() {
        for (step, noise_share, expected_count) in
            [(1, 0.0, 4), (1, 0.25, 11), (2, 0.0, 20), (2, 0.25, 32)]
        {
            let mut history = History::default();
            let count = (1..100).find(|number| {
                history.record_throttled(number * step);
                history.reveals_quota(noise_share)
            });
            assert_eq!(count, Some(expected_count), "step {step}, noise_share {noise_share}");
        }
    }

    #[test]
    fn a_small_share_of_throttled_calls_sets_no_rate() {
        for verdict in [Class::Throttled.into(), THROTTLED_WITH_DELAY] {
            assert_eq!(run_calls(500, 25, verdict), [None; 500]);
        }
    }

    #[test]
    fn a_moderate_share_starts_one_trial_after_100_calls() {
        let rates = run_calls(500, 10, Class::Throttled.into());
        assert_eq!(rates[..99], [None; 99]);
        rates[99..179].iter().for_each(|rate| assert_close(rate.unwrap(), 0.9 * 90.0));
        assert_eq!(rates[179..], [None; 321]);
    }

    #[test]
    fn the_initial_rate_is_the_higher_of_the_accepted_and_the_throttled_rate() {
        for (admitted_count, expected) in [(100, 40.0), (20, 10.0)] {
            let mut quota =
                Quota { admitted_count, throttled_count: 20, ..Quota::new(to_timestamp(0)) };
            quota.start_pacing(1.0, to_timestamp(2000));
            assert_close(quota.get_learned_limit().unwrap(), expected);
        }
    }

    #[test]
    fn one_success_lifts_a_provisional_rate() {
        let mut quota = Quota::new(to_timestamp(0));
        record_untracked(&mut quota, THROTTLED_WITH_DELAY, 2);
        record_untracked(&mut quota, Class::Transient, 1);
        assert!(quota.get_learned_limit().is_some());
        record_untracked(&mut quota, Class::Success, 1);
        assert_eq!(quota.get_learned_limit(), None);
    }

    #[test]
    fn a_pause_is_lifted_when_most_of_the_first_calls_succeed() {
        let mut quota = Quota::new(to_timestamp(0));
        record_untracked(&mut quota, THROTTLED_WITH_DELAY, 4);
        record_untracked(&mut quota, Class::Success, 9);
        assert_eq!(quota.next_admission_at(), Some(to_timestamp(1000)));
        record_untracked(&mut quota, Class::Success, 1);
        assert!(quota.try_admit(&RateConfig::default(), Demand::Met, to_timestamp(0)).is_some());
    }

    #[test]
    fn tickets_of_an_expired_state_do_not_form_a_run() {
        for (admitted_at_millis, is_revealed) in [(999, false), (1000, true)] {
            let mut quota = Quota::new(to_timestamp(1000));
            for sequence in 0..REVEALING_RUN.into() {
                let ticket = Some(create_ticket(sequence, admitted_at_millis));
                let verdict = Some(Class::Throttled.into());
                quota.record_outcome(&RateConfig::default(), ticket, verdict, to_timestamp(1000));
            }
            assert_eq!(quota.get_learned_limit().is_some(), is_revealed);
        }
    }

    #[test]
    fn the_state_expires_15_seconds_after_the_end_of_a_pause() {
        let mut quota = Quota::new(to_timestamp(0));
        record_untracked(&mut quota, THROTTLED_WITH_DELAY, 4);
        assert!(!quota.is_expired(to_timestamp(15_999)));
        assert!(quota.is_expired(to_timestamp(16_000)));
    }

    /// Returns a state with a rate of 10 calls per second.
    fn create_pacing_quota() -> Quota {
        Quota { pacing: Some(Pacing::new(10.0, 0, to_timestamp(0))), ..Quota::new(to_timestamp(0)) }
    }

    #[test]
    fn untracked_throttled_calls_reveal_a_quota_only_if_they_are_dominant() {
        for (healthy_count, admitted_count, expected) in [(0, 0, 6), (3, 0, 8), (0, 6, 7)] {
            let mut quota = Quota { healthy_count, admitted_count, ..Quota::new(to_timestamp(0)) };
            let count = (1..100).find(|_| {
                record_untracked(&mut quota, Class::Throttled, 1);
                quota.get_learned_limit().is_some()
            });
            assert_eq!(count, Some(expected));
        }
    }

    #[test]
    fn a_paced_call_that_is_throttled_pauses_the_next_one() {
        let mut quota = create_pacing_quota();
        let ticket = quota.try_admit(&RateConfig::default(), Demand::Met, to_timestamp(0));
        quota.record_throttled(ticket, None, to_timestamp(0));
        assert_eq!(quota.next_admission_at(), Some(to_timestamp(200)));
    }

    #[test]
    fn the_rate_rises_only_for_a_call_that_has_waited_outside_a_trial() {
        for (demand, is_in_trial, should_rise) in [
            (Demand::Waiting, false, true),
            (Demand::Waiting, true, false),
            (Demand::Met, false, false),
        ] {
            let mut quota = create_pacing_quota();
            if is_in_trial {
                quota.trial.try_start(0.1, 0);
            }
            quota.try_admit(&RateConfig::default(), demand, to_timestamp(0)).unwrap();
            assert_eq!(quota.get_learned_limit() > Some(10.0), should_rise);
        }
    }

    #[test]
    fn a_refund_passes_the_admission_to_the_next_call() {
        let (mut quota, config) = (create_pacing_quota(), RateConfig::default());
        quota.try_admit(&config, Demand::Met, to_timestamp(0)).unwrap();
        quota.refund(&config);
        assert_eq!(quota.next_admission_at(), Some(to_timestamp(0)));
    }

    #[test]
    fn a_low_rate_expires_after_50_intervals() {
        let mut quota = create_pacing_quota();
        quota.pacing.as_mut().unwrap().raise_rate(Demand::Waiting, Some(1.0));
        assert!(!quota.is_expired(to_timestamp(49_999)) && quota.is_expired(to_timestamp(50_000)));
    }
}
