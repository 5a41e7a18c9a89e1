//! Learns the rate of a quota from the calls that it throttles.
//!
//! The quota is used up whenever a call is throttled, so the calls that the server accepts between
//! two such events measure its rate. The calls then start just below that rate, which rises again,
//! slowly at first and faster the longer no call is throttled.

use std::time::Duration;

use super::algorithm::{Demand, Ticket};
use super::noise::Noise;
use crate::time::Timestamp;

/// The bounds on the rate, in calls per second.
const MIN_RATE: f64 = 0.05;
const MAX_RATE: f64 = 1e7;
const MIN_INITIAL_RATE: f64 = 5.0;
/// The share of the measured rate at which the calls start again.
const MARGIN: f64 = 0.96;
/// One cycle raises the rate by about 5%, which exhausts a constant quota again. It lasts this many
/// calls, within the two bounds on its duration.
const CYCLE_CALLS: f64 = 45.0;
const MIN_CYCLE_SECONDS: f64 = 0.8;
const MAX_CYCLE_SECONDS: f64 = 5.0;
/// The rate rises slowly for this many cycles, and then ever faster.
const SLOW_CYCLE_COUNT: f64 = 2.0;
const OVERFLOW_SPEEDUP: f64 = 3.0;
/// The weight that a period keeps in the recent sums with each later event.
const RECENT_DECAY: f64 = 0.75;
/// A measurement of fewer calls is inexact.
const MIN_EXACT_COUNT: f64 = 8.0;
/// Before the first measurement, the rate doubles after this many calls.
const DOUBLING_CALLS: f64 = 6.0;
/// The longest pause between calls that are all throttled, if the server names no delay.
const MAX_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Pacing {
    rate: f64,
    /// The rate immediately after the last event.
    initial_rate: f64,
    /// The accepted calls and the duration of the recent periods between events.
    recent_count: f64,
    recent_seconds: f64,
    /// The cycles since the last event, or `None` before the first measurement.
    cycle_count: Option<f64>,
    /// The time in seconds that the server takes to throttle a call.
    feedback_seconds: f64,
    event: Event,
    /// True from a pause until a call is accepted again.
    is_blocked: bool,
    /// True if the last measurement covered few calls.
    was_inexact: bool,
    noise: Noise,
}

/// The first call that was throttled after some were accepted, and what has followed it.
#[derive(Debug)]
struct Event {
    sequence: u64,
    admitted_at: Timestamp,
    /// The first call that started after the last reaction. Earlier calls need no further one.
    reaction_sequence: u64,
    throttled_count: u64,
    /// The number of pauses that were followed only by throttled calls.
    pause_count: u32,
}

impl Pacing {
    /// `next_sequence` is the sequence number of the next call.
    pub(super) fn new(rate: f64, next_sequence: u64, now: Timestamp) -> Self {
        Self {
            rate: rate.max(MIN_INITIAL_RATE),
            initial_rate: rate,
            recent_count: 0.0,
            recent_seconds: 0.0,
            cycle_count: None,
            feedback_seconds: 0.0,
            event: Event::new(next_sequence, now, next_sequence),
            is_blocked: false,
            was_inexact: false,
            noise: Noise::default(),
        }
    }

    pub(super) fn rate(&self) -> f64 {
        self.rate
    }

    pub(super) fn interval(&self) -> Duration {
        Duration::from_secs_f64(self.rate.recip())
    }

    /// Raises the rate to at least `rate`, unless it has been measured.
    pub(super) fn raise_initial_rate(&mut self, rate: f64) {
        if !self.is_measured() {
            self.rate = self.rate.max(rate);
        }
    }

    /// Raises the rate for one admitted call, but not faster than the server can react.
    pub(super) fn raise_rate(&mut self, demand: Demand, max_rate: Option<f64>) {
        let seconds = self.rate.recip();
        let exponent = match &mut self.cycle_count {
            _ if self.is_blocked => 0.0,
            None => {
                let doubling_seconds = (7.0 * self.feedback_seconds).max(0.3);
                2_f64.ln() * DOUBLING_CALLS.recip().min(seconds / doubling_seconds)
            }
            Some(cycle_count) => {
                let cycle_seconds = MIN_CYCLE_SECONDS.max(4.0 * self.feedback_seconds);
                let step = CYCLE_CALLS
                    .recip()
                    .min(seconds / cycle_seconds)
                    .max((seconds / MAX_CYCLE_SECONDS).min(0.25));
                // While calls are lost in the queue, an unused quota costs more than a throttled call.
                let step = if demand == Demand::Overflow { step * OVERFLOW_SPEEDUP } else { step };
                *cycle_count += step;
                let fast_cycle_count = (*cycle_count - SLOW_CYCLE_COUNT).max(0.0);
                step * (0.05 + 0.04 * fast_cycle_count.powi(2)).min(1.0)
            }
        };
        self.rate = (self.rate * exponent.exp()).min(max_rate.unwrap_or(MAX_RATE));
    }

    pub(super) fn record_accepted(&mut self, ticket: Ticket) {
        self.is_blocked &= ticket.sequence < self.event.reaction_sequence;
    }

    pub(super) fn is_measured(&self) -> bool {
        self.cycle_count.is_some()
    }

    pub(super) fn noise_share(&self) -> f64 {
        self.noise.share()
    }

    /// Lowers the rate if necessary. Returns a pause if no call has been accepted since the last
    /// reaction, because the quota is then used up whatever the rate.
    pub(super) fn record_throttled(
        &mut self,
        ticket: Ticket,
        next_sequence: u64,
        now: Timestamp,
    ) -> Option<Duration> {
        self.feedback_seconds = (now - ticket.admitted_at).as_secs_f64();
        let call_count = ticket.sequence.checked_sub(self.event.sequence)?;
        let accepted_count = call_count.saturating_sub(self.event.throttled_count);
        self.event.throttled_count += 1;
        let is_significant = accepted_count == 0 || self.noise.record_throttled(ticket.sequence);
        if ticket.sequence < self.event.reaction_sequence || !is_significant {
            return None;
        }
        if accepted_count == 0 {
            self.is_blocked = true;
            self.event.pause_count += 1;
            self.event.reaction_sequence = next_sequence;
            let factor = 2_u32.saturating_pow(self.event.pause_count);
            return Some(self.interval().saturating_mul(factor).min(MAX_PAUSE));
        }
        let measured_rate =
            self.lower_rate(accepted_count, ticket.admitted_at - self.event.admitted_at);
        // A run of throttled calls that needed pauses is no evidence of noise.
        let throttled_count =
            if self.event.pause_count >= 2 { call_count } else { call_count - accepted_count };
        self.rate = self
            .noise
            .record_reduction(measured_rate.min(self.rate), call_count, throttled_count)
            .unwrap_or(self.rate);
        self.event = Event {
            throttled_count: 1,
            ..Event::new(ticket.sequence, ticket.admitted_at, next_sequence)
        };
        None
    }

    /// Sets the rate from `accepted_count` calls in `period`.
    ///
    /// Returns the measured rate.
    fn lower_rate(&mut self, accepted_count: u64, period: Duration) -> f64 {
        let count = accepted_count as f64 / (1.0 - self.noise.share());
        // At a much lower rate, the calls have probably left part of the quota unused.
        let is_complete = self.cycle_count.is_some() && self.rate < 1.4 * self.initial_rate;
        if is_complete {
            self.recent_count = RECENT_DECAY * self.recent_count + count;
            self.recent_seconds = RECENT_DECAY * self.recent_seconds + period.as_secs_f64();
        }
        // A fixed window is used up at a different time in each period, so one period is inexact.
        let is_window = is_complete && self.event.pause_count > 0 && count >= MIN_EXACT_COUNT;
        let measured_rate = match is_window {
            true => self.recent_count / self.recent_seconds,
            false => count / period.as_secs_f64(),
        };
        let min_factor = match self.cycle_count {
            Some(_) if !is_complete => 0.75,
            // If the rate is still too high, the next call shows that at little cost.
            None if self.feedback_seconds * self.rate < 1.0 && self.event.pause_count < 2 => 0.9,
            // The quota lies between the mean rate of the first period and the rate at its end.
            None => (measured_rate / self.rate).sqrt().min(MARGIN),
            // Timer jitter alone can make a quota without a burst throttle one call.
            Some(_)
                if count < MIN_EXACT_COUNT
                    && self.event.throttled_count <= 2
                    && !self.was_inexact =>
            {
                0.92
            }
            _ if count < MIN_EXACT_COUNT && self.event.pause_count < 2 => 0.7,
            _ => 0.4,
        };
        let factor = (MARGIN * measured_rate / self.rate).clamp(min_factor, MARGIN);
        self.rate = (self.rate * factor).max(MIN_RATE);
        self.initial_rate = self.rate;
        self.was_inexact = count < MIN_EXACT_COUNT;
        self.cycle_count = Some(0.0);
        measured_rate
    }
}

impl Event {
    fn new(sequence: u64, admitted_at: Timestamp, reaction_sequence: u64) -> Self {
        Self { sequence, admitted_at, reaction_sequence, throttled_count: 0, pause_count: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::test_support::create_ticket;
    use crate::test_support::{assert_close, to_timestamp};

    fn create_unmeasured(rate: f64) -> Pacing {
        Pacing::new(rate, 0, to_timestamp(0))
    }

    fn create_measured(rate: f64) -> Pacing {
        Pacing { cycle_count: Some(0.0), ..create_unmeasured(rate) }
    }

    /// Admits one call, and returns the logarithm of the factor by which the rate has risen.
    fn measure_rise(pacing: &mut Pacing, demand: Demand) -> f64 {
        let rate = pacing.rate();
        pacing.raise_rate(demand, None);
        (pacing.rate() / rate).ln()
    }

    /// Returns the rate after the server has accepted `accepted_count` calls in one second.
    fn compute_lowered_rate(pacing: &mut Pacing, accepted_count: u64) -> f64 {
        pacing.lower_rate(accepted_count, Duration::from_secs(1));
        pacing.rate()
    }

    /// Throttles the last `throttled_count` of every 10 calls until that counts as noise.
    fn learn_noise(throttled_count: u64) -> Pacing {
        let (mut pacing, mut now) = (create_unmeasured(100.0), to_timestamp(0));
        for sequence in 0..1000 {
            if sequence % 10 >= 10 - throttled_count {
                pacing.record_throttled(Ticket { sequence, admitted_at: now }, sequence + 1, now);
            }
            if pacing.noise_share() > 0.0 {
                return pacing;
            }
            now = now + pacing.interval();
        }
        panic!("no noise was detected: {pacing:?}");
    }

    #[test]
    fn an_unmeasured_rate_doubles_no_faster_than_the_server_reacts() {
        for (rate, feedback_seconds, calls_to_double) in
            [(10.0, 0.0, 6.0), (1000.0, 0.0, 300.0), (1000.0, 0.5, 3500.0)]
        {
            let mut pacing = Pacing { feedback_seconds, ..create_unmeasured(rate) };
            assert_close(measure_rise(&mut pacing, Demand::Waiting), 2_f64.ln() / calls_to_double);
        }
    }

    #[test]
    fn a_measured_rate_rises_by_five_percent_in_a_cycle_or_faster_in_an_overflow() {
        for (rate, feedback_seconds, cycle_calls) in [
            (0.1, 0.0, 4.0),
            (2.0, 0.0, 10.0),
            (20.0, 0.0, 45.0),
            (1000.0, 0.0, 800.0),
            (1000.0, 0.5, 2000.0),
        ] {
            for (demand, speedup) in [(Demand::Waiting, 1.0), (Demand::Overflow, 3.0)] {
                let mut pacing = Pacing { rate, feedback_seconds, ..create_measured(rate) };
                assert_close(measure_rise(&mut pacing, demand), speedup * 0.05 / cycle_calls);
            }
        }
    }

    #[test]
    fn the_rise_accelerates_after_two_cycles() {
        for (cycle_count, rise_per_cycle) in [(2.0, 0.05), (5.0, 0.41), (20.0, 1.0)] {
            let mut pacing = create_measured(20.0);
            pacing.cycle_count = Some(cycle_count - 1.0 / CYCLE_CALLS);
            assert_close(measure_rise(&mut pacing, Demand::Waiting), rise_per_cycle / CYCLE_CALLS);
        }
    }

    #[test]
    fn raise_initial_rate_changes_only_an_unmeasured_rate() {
        for (mut pacing, expected) in
            [(create_unmeasured(10.0), 20.0), (create_measured(10.0), 10.0)]
        {
            pacing.raise_initial_rate(20.0);
            assert_eq!(pacing.rate(), expected);
        }
    }

    #[test]
    fn the_pause_doubles_with_each_throttled_call_that_started_after_the_last_pause() {
        let mut pacing = create_unmeasured(10.0);
        let pause_millis = [0, 1, 2, 3, 4, 5, 6].map(|sequence: u64| {
            // The first three calls are in flight together.
            let next_sequence = (sequence + 1).max(3);
            let pause =
                pacing.record_throttled(create_ticket(sequence, 0), next_sequence, to_timestamp(0));
            pause.map(|pause| pause.as_millis())
        });
        assert_eq!(
            pause_millis,
            [Some(200), None, None, Some(400), Some(800), Some(1600), Some(2000)]
        );
    }

    #[test]
    fn after_a_pause_the_rate_rises_only_when_a_later_call_is_accepted() {
        let mut pacing = create_unmeasured(10.0);
        pacing.record_throttled(create_ticket(0, 0), 3, to_timestamp(0));
        pacing.record_accepted(create_ticket(2, 0));
        assert_eq!(measure_rise(&mut pacing, Demand::Waiting), 0.0);
        pacing.record_accepted(create_ticket(3, 200));
        assert!(measure_rise(&mut pacing, Demand::Waiting) > 0.0);
    }

    #[test]
    fn the_rate_falls_to_just_below_the_measured_rate_within_bounds() {
        for (accepted_count, expected) in [(200, 96.0), (80, 76.8), (8, 40.0)] {
            assert_close(
                compute_lowered_rate(&mut create_measured(100.0), accepted_count),
                expected,
            );
        }
    }

    #[test]
    fn a_period_that_started_at_a_much_lower_rate_lowers_the_rate_less() {
        for (rate, factor) in [(139.0, 0.4), (140.0, 0.75)] {
            let mut pacing = Pacing { rate, ..create_measured(100.0) };
            assert_close(compute_lowered_rate(&mut pacing, 10), rate * factor);
        }
    }

    #[test]
    fn a_measurement_of_few_calls_lowers_the_rate_less() {
        for (throttled_count, pause_count, expected) in [(2, 0, 92.0), (3, 1, 70.0), (3, 2, 40.0)] {
            let mut pacing = create_measured(100.0);
            pacing.event = Event { throttled_count, pause_count, ..pacing.event };
            assert_close(compute_lowered_rate(&mut pacing, 7), expected);
        }
        let mut pacing = create_measured(100.0);
        compute_lowered_rate(&mut pacing, 7);
        assert_close(compute_lowered_rate(&mut pacing, 7), 92.0 * 0.7);
    }

    #[test]
    fn the_first_measurement_lowers_the_rate_less_if_feedback_is_fast() {
        for (feedback_seconds, pause_count, expected) in
            [(0.005, 1, 90.0), (0.01, 1, 50.0), (0.005, 2, 50.0)]
        {
            let mut pacing = Pacing { feedback_seconds, ..create_unmeasured(100.0) };
            pacing.event.pause_count = pause_count;
            assert_close(compute_lowered_rate(&mut pacing, 25), expected);
        }
    }

    #[test]
    fn a_period_with_a_pause_is_averaged_with_earlier_periods() {
        for (pause_count, expected) in [(0, 60.0), (1, (60.0 + 30.0) / (0.75 + 0.5))] {
            let mut pacing = create_measured(100.0);
            compute_lowered_rate(&mut pacing, 80);
            pacing.event.pause_count = pause_count;
            assert_close(pacing.lower_rate(30, Duration::from_millis(500)), expected);
        }
    }

    #[test]
    fn a_share_that_is_throttled_at_any_rate_restores_the_rate() {
        for (throttled_count, expected_share) in [(1, 0.1), (2, 0.2)] {
            let pacing = learn_noise(throttled_count);
            assert_close(pacing.noise_share(), expected_share);
            assert_close(pacing.rate(), 96.0);
        }
    }

    #[test]
    fn noise_lowers_neither_the_rate_nor_the_measurement() {
        let mut pacing = learn_noise(1);
        let now = pacing.event.admitted_at + Duration::from_millis(100);
        let ticket = Ticket { sequence: pacing.event.sequence + 10, admitted_at: now };
        assert_eq!(pacing.record_throttled(ticket, ticket.sequence + 1, now), None);
        assert_close(pacing.rate(), 96.0);
        assert_close(pacing.lower_rate(90, Duration::from_secs(1)), 100.0);
    }

    #[test]
    fn eight_calls_are_an_exact_measurement() {
        let mut pacing = create_measured(100.0);
        compute_lowered_rate(&mut pacing, 8);
        assert_close(compute_lowered_rate(&mut pacing, 7), 40.0 * 0.92);
    }
}
