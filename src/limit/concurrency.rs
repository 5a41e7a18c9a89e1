//! Counts the calls in flight for one key, and starts a search for a limit when their latency rises.
//!
//! Latencies are averaged as logarithms, so that a few very slow calls do not look like a queue.

use std::time::Duration;

use super::algorithm::{Algorithm, Demand, Ticket, Tracking};
use super::config::{LimitConfig, QueueConfig};
use super::search::{Baseline, Sample, Search};
use crate::error::class::Verdict;
use crate::event::Count;
use crate::time::Timestamp;

/// Added to each latency, so that the jitter of a very fast dependency does not look like a queue.
const LATENCY_OFFSET: Duration = Duration::from_millis(1);
/// The weight of a sample in the recent averages.
const RECENT_WEIGHT: f64 = 1.0 / 8.0;
/// The samples that are needed before the baseline is used.
const MIN_SAMPLE_COUNT: u32 = 8;
/// The baseline covers about this period, which is much longer than a queue takes to build up.
const BASELINE_PERIOD: Duration = Duration::from_secs(30);
/// No search starts with fewer calls in flight, because no limit could help.
const MIN_SEARCH_CONCURRENCY: u32 = 4;
/// The first limit of a search, as a multiple of the concurrency without a queue.
const INITIAL_LIMIT_FACTOR: f64 = 4.0;
/// The shortest wait after which a call is shed.
const MIN_SHEDDING_AGE: Duration = Duration::from_millis(100);
const IDLE_TTL: Duration = Duration::from_mins(1);

#[derive(Debug)]
pub(super) struct Concurrency {
    in_flight_count: u32,
    admitted_count: u64,
    /// When a call last ended.
    completed_at: Timestamp,
    sample_count: u32,
    baseline: Baseline,
    /// The mean time in seconds between two completions while the latency is normal.
    baseline_interval: f64,
    recent_log_latency: f64,
    /// The recent mean time in seconds between two completions.
    recent_interval: f64,
    search: Option<Search>,
}

impl Concurrency {
    fn record_sample(&mut self, sample: Sample, now: Timestamp) {
        self.sample_count = self.sample_count.saturating_add(1);
        let count_weight = f64::from(self.sample_count).recip();
        let weight = RECENT_WEIGHT.max(count_weight);
        let interval = now - self.completed_at;
        self.recent_log_latency += weight * (sample.log_latency - self.recent_log_latency);
        self.recent_interval += weight * (interval.as_secs_f64() - self.recent_interval);
        if let Some(search) = &mut self.search {
            if search.record_sample(sample, self.admitted_count, &mut self.baseline, now).is_break()
            {
                self.search = None;
                self.recent_log_latency = self.baseline.log_latency;
            }
            return;
        }
        let rise = self.recent_log_latency - self.baseline.log_latency;
        // This is about four standard deviations of the recent average.
        let threshold = 2_f64.ln().max(self.baseline.variance.sqrt());
        if self.sample_count < MIN_SAMPLE_COUNT || rise < 0.6 * threshold {
            let time_weight = interval.div_duration_f64(BASELINE_PERIOD).min(RECENT_WEIGHT);
            // A baseline that is too high would hide a queue, so it falls quickly.
            let min_weight = if rise < -threshold { RECENT_WEIGHT / 4.0 } else { 0.0 };
            self.update_baseline(sample, count_weight.max(time_weight).max(min_weight));
        } else if rise > threshold && self.in_flight_count >= MIN_SEARCH_CONCURRENCY {
            self.start_search(now);
        }
    }

    fn update_baseline(&mut self, sample: Sample, weight: f64) {
        let deviation = sample.log_latency - self.baseline.log_latency;
        self.baseline.log_latency += weight * deviation;
        self.baseline.variance =
            (1.0 - weight) * (self.baseline.variance + weight * deviation.powi(2));
        self.baseline_interval += weight * (self.recent_interval - self.baseline_interval);
    }

    fn start_search(&mut self, now: Timestamp) {
        // By Little's law, this concurrency gives the higher of the two throughputs without a queue.
        let mean_latency = (self.baseline.log_latency + self.baseline.variance / 2.0).exp();
        let needed = mean_latency / self.recent_interval.min(self.baseline_interval);
        let limit = INITIAL_LIMIT_FACTOR * needed.min(self.in_flight_count.into());
        self.search = Some(Search::new(limit as u32, self.admitted_count, now));
    }
}

impl Algorithm for Concurrency {
    type Config = LimitConfig;
    const REJECTIONS: Count = Count::RejectedByConcurrency;

    #[inline]
    fn get_tracking(config: &LimitConfig) -> Tracking {
        let is_enabled = config.is_adaptive || config.max_concurrency.is_some();
        if is_enabled { Tracking::Always } else { Tracking::Never }
    }

    fn get_queue_config(config: &LimitConfig) -> QueueConfig {
        config.queue
    }

    fn new(now: Timestamp) -> Self {
        Self {
            in_flight_count: 0,
            admitted_count: 0,
            completed_at: now,
            sample_count: 0,
            baseline: Baseline::default(),
            baseline_interval: 0.0,
            recent_log_latency: 0.0,
            recent_interval: 0.0,
            search: None,
        }
    }

    fn try_admit(&mut self, config: &LimitConfig, _: Demand, now: Timestamp) -> Option<Ticket> {
        if !config.is_adaptive {
            self.search = None;
        }
        let in_flight_count = self.in_flight_count;
        if config.max_concurrency.is_some_and(|limit| in_flight_count >= limit)
            || self.search.as_mut().is_some_and(|search| !search.has_room(in_flight_count))
        {
            return None;
        }
        self.in_flight_count += 1;
        self.admitted_count += 1;
        Some(Ticket { sequence: self.admitted_count - 1, admitted_at: now })
    }

    fn refund(&mut self, _: &LimitConfig) {
        self.in_flight_count -= 1;
    }

    fn record_outcome(
        &mut self,
        config: &LimitConfig,
        ticket: Option<Ticket>,
        verdict: Option<Verdict>,
        now: Timestamp,
    ) {
        let Some(ticket) = ticket else { return };
        let sample = Sample {
            sequence: ticket.sequence,
            log_latency: (now - ticket.admitted_at + LATENCY_OFFSET).as_secs_f64().ln(),
            concurrency: self.in_flight_count.into(),
            is_cancelled: verdict.is_none(),
        };
        self.in_flight_count -= 1;
        // An error or a cancellation shows only that a success would have taken at least as long.
        let is_informative = verdict.is_some_and(|verdict| verdict.class.is_healthy())
            || (self.sample_count >= MIN_SAMPLE_COUNT
                && sample.log_latency > self.baseline.log_latency + 2_f64.ln());
        if config.is_adaptive && is_informative {
            self.record_sample(sample, now);
        }
        self.completed_at = now;
    }

    fn next_admission_at(&self) -> Option<Timestamp> {
        None
    }

    fn count_in_flight(&self) -> usize {
        self.in_flight_count as usize
    }

    fn get_shedding_age(&self) -> Option<Duration> {
        self.search.as_ref().filter(|search| search.is_overloaded())?;
        Some(MIN_SHEDDING_AGE.max(Duration::from_secs_f64(self.baseline.log_latency.exp())))
    }

    fn get_learned_limit(&self) -> Option<f64> {
        self.search.as_ref().map(|search| search.limit().into())
    }

    fn is_expired(&self, now: Timestamp) -> bool {
        self.in_flight_count == 0 && now - self.completed_at >= IDLE_TTL
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::error::class::Class;
    use crate::limit::gate::Gate;
    use crate::test_support::{assert_close, to_timestamp};

    /// Ends a call `interval_millis` after the previous one. `latency_millis` includes the offset.
    fn complete_call(
        state: &mut Concurrency,
        class: Class,
        latency_millis: u64,
        interval_millis: u64,
    ) {
        let now = state.completed_at + Duration::from_millis(interval_millis);
        let admitted_at = now.earlier_by(Duration::from_millis(latency_millis) - LATENCY_OFFSET);
        let ticket = Ticket { sequence: 0, admitted_at };
        state.in_flight_count += 1;
        state.record_outcome(&LimitConfig::default(), Some(ticket), Some(class.into()), now);
    }

    fn complete_successes(state: &mut Concurrency, count: usize, latency_millis: u64) {
        (0..count).for_each(|_| complete_call(state, Class::Success, latency_millis, 10));
    }

    /// Returns a state that has seen 100 calls per second with a latency of 100 ms.
    fn create_steady_state(in_flight_count: u32) -> Concurrency {
        let mut state = Concurrency { in_flight_count, ..Concurrency::new(to_timestamp(0)) };
        complete_successes(&mut state, 1000, 100);
        state
    }

    #[test]
    fn the_first_samples_have_equal_weights_in_the_baseline() {
        let mut state = Concurrency::new(to_timestamp(0));
        complete_call(&mut state, Class::Success, 100, 10);
        complete_call(&mut state, Class::Success, 400, 30);
        assert_close(state.baseline.log_latency.exp(), 0.2);
        assert_close(state.baseline.variance, 2_f64.ln().powi(2));
        assert_close(state.recent_interval, 0.02);
        assert_close(state.baseline_interval, 0.015);
    }

    #[test]
    fn a_lasting_rise_starts_a_search_at_four_times_the_needed_concurrency() {
        for (other_call_count, expected) in [(100, Some(40.0)), (4, Some(16.0)), (3, None)] {
            let mut state = create_steady_state(other_call_count);
            complete_successes(&mut state, 2, 1000);
            assert_eq!(state.get_learned_limit(), None);
            complete_successes(&mut state, 1, 1000);
            assert_eq!(state.get_learned_limit(), expected);
        }
    }

    #[test]
    fn the_first_limit_uses_the_mean_of_a_log_normal_latency() {
        let mut state = create_steady_state(100);
        state.baseline.variance = 0.5;
        state.start_search(state.completed_at);
        assert_eq!(state.get_learned_limit(), Some((40.0 * 0.25_f64.exp()).floor()));
    }

    #[test]
    fn a_moderate_rise_changes_neither_the_baseline_nor_the_limit() {
        let mut state = create_steady_state(100);
        complete_successes(&mut state, 1000, 180);
        assert!(state.baseline.log_latency.exp() < 0.101, "{state:?}");
        assert_eq!(state.get_learned_limit(), None);
    }

    #[test]
    fn the_baseline_follows_a_large_fall_quickly() {
        let mut state = create_steady_state(0);
        state.recent_log_latency = 0.01_f64.ln();
        complete_successes(&mut state, 1, 10);
        assert_close(state.baseline.log_latency, 0.1_f64.ln() - 10_f64.ln() / 32.0);
    }

    #[test]
    fn a_failure_is_a_sample_only_if_it_takes_twice_the_baseline() {
        for (latency_millis, expected_count) in [(10, 1000), (199, 1000), (201, 1001)] {
            let mut state = create_steady_state(0);
            complete_call(&mut state, Class::Transient, latency_millis, 10);
            assert_eq!(state.sample_count, expected_count, "latency {latency_millis} ms");
        }
    }

    #[test]
    fn a_learned_limit_applies_only_while_the_config_is_adaptive() {
        let now = to_timestamp(0);
        let mut state =
            Concurrency { search: Some(Search::new(4, 0, now)), ..Concurrency::new(now) };
        let tickets =
            (0..10).filter_map(|_| state.try_admit(&LimitConfig::default(), Demand::Met, now));
        assert_eq!(Vec::from_iter(tickets.map(|ticket| ticket.sequence)), [0, 1, 2, 3]);
        assert!(state.try_admit(&LimitConfig::off(), Demand::Met, now).is_some());
        assert_eq!((state.count_in_flight(), state.get_learned_limit()), (5, None));
    }

    #[test]
    fn the_state_expires_after_a_minute_without_a_call_in_flight() {
        let mut state = Concurrency::new(to_timestamp(0));
        assert!(!state.is_expired(to_timestamp(59_999)) && state.is_expired(to_timestamp(60_000)));
        state.in_flight_count = 1;
        assert!(!state.is_expired(to_timestamp(60_000)));
    }

    #[test]
    fn a_slow_eighth_sample_is_not_part_of_the_baseline() {
        let mut state = Concurrency::new(to_timestamp(0));
        complete_successes(&mut state, 7, 100);
        complete_successes(&mut state, 1, 100_000);
        assert_close(state.baseline.log_latency.exp(), 0.1);
    }

    #[test]
    fn under_overload_a_call_is_shed_after_it_has_waited_for_the_baseline_latency() {
        let (mut gate, now) = (Gate::<Concurrency>::new(to_timestamp(0)), to_timestamp(0));
        // The default baseline is 1 s, and a round of cancelled calls proves an overload.
        gate.algorithm.search = Some(Search::new(8, 0, now));
        gate.algorithm.in_flight_count = 8;
        let sample = Sample { sequence: 0, log_latency: 0.0, concurrency: 8.0, is_cancelled: true };
        (0..12).for_each(|_| gate.algorithm.record_sample(sample, now));
        let id = gate.enqueue(now);
        gate.backlog.record_loss(to_timestamp(500));
        let has_left = [999, 1000, 1001].map(|millis| {
            gate.dispatch(&LimitConfig::default(), &mut Vec::new(), to_timestamp(millis))
        });
        assert_eq!(has_left, [false, false, true]);
        assert!(matches!(gate.take_result(id, Waker::noop()), Some(None)));
    }
}
