//! Searches for the concurrency at which a dependency stops gaining throughput.
//!
//! A high latency alone proves nothing, because the dependency may just have become slower. The
//! search therefore changes the limit in rounds, and checks whether the latency follows it. If it
//! does, the calls are queueing inside the dependency. If not, the latency is the new baseline.
//!
//! | Latency, as a multiple of the baseline | Next limit |
//! |---|---|
//! | under 1.5 | higher, or none if the limit has not been reached for a while |
//! | 1.5 to 3 | the same, with a test now and then |
//! | over 3, or over 2 before a queue is proven | half |

use std::ops::ControlFlow;
use std::time::Duration;

use crate::time::Timestamp;

const MIN_LIMIT: u32 = 2;
const MIN_ROUND_SAMPLES: f64 = 12.0;
/// The samples of a round for each unit of variance, which make its mean accurate to about 15%.
const SAMPLES_PER_VARIANCE: f64 = 45.0;
/// The smallest change of concurrency between two rounds that tests whether the latency follows.
const MIN_TEST_FACTOR: f64 = 1.35;
/// The latency follows if its relative change is at least this share of that of the concurrency.
const MIN_ELASTICITY: f64 = 0.4;
/// A limit that has been constant for this long is tested again.
const TEST_INTERVAL: Duration = Duration::from_secs(15);
/// A limit that has not been reached for this long is lifted.
const LIFT_AFTER: Duration = Duration::from_secs(2);

/// The latency of calls that meet no queue.
#[derive(Debug, Default)]
pub(super) struct Baseline {
    pub(super) log_latency: f64,
    /// The variance of the logarithm of the latency.
    pub(super) variance: f64,
}

/// One completed call.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) sequence: u64,
    pub(super) log_latency: f64,
    pub(super) concurrency: f64,
    pub(super) is_cancelled: bool,
}

#[derive(Debug)]
pub(super) struct Search {
    limit: u32,
    /// True if the latency followed the limit in the last test.
    is_overloaded: bool,
    /// True if the latency did not follow the limit in the last test.
    is_baseline_suspect: bool,
    /// True if the latency has followed the limit in any test.
    was_overloaded: bool,
    round: Round,
    /// The last round, if the current one tests whether the latency follows the limit.
    reference: Option<Measurement>,
    changed_at: Timestamp,
    saturated_at: Timestamp,
}

/// The calls that were admitted under the current limit.
#[derive(Debug, Default)]
struct Round {
    first_sequence: u64,
    sample_count: f64,
    cancelled_count: f64,
    log_latency_sum: f64,
    concurrency_sum: f64,
    /// True if a call had to wait for the limit.
    is_saturated: bool,
}

#[derive(Clone, Copy, Debug)]
struct Measurement {
    log_latency: f64,
    concurrency: f64,
}

impl Search {
    /// `next_sequence` is the sequence number of the next call.
    pub(super) fn new(limit: u32, next_sequence: u64, now: Timestamp) -> Self {
        Self {
            limit: limit.max(2 * MIN_LIMIT),
            is_overloaded: false,
            was_overloaded: false,
            is_baseline_suspect: false,
            round: Round { first_sequence: next_sequence, ..Round::default() },
            reference: None,
            changed_at: now,
            saturated_at: now,
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    pub(super) fn is_overloaded(&self) -> bool {
        self.is_overloaded
    }

    pub(super) fn has_room(&mut self, in_flight_count: u32) -> bool {
        self.round.is_saturated |= in_flight_count >= self.limit;
        in_flight_count < self.limit
    }

    /// Adds `sample` to the round. Returns `Break` if the limit is no longer needed.
    pub(super) fn record_sample(
        &mut self,
        sample: Sample,
        next_sequence: u64,
        baseline: &mut Baseline,
        now: Timestamp,
    ) -> ControlFlow<()> {
        let round = &mut self.round;
        if sample.sequence < round.first_sequence {
            return ControlFlow::Continue(());
        }
        round.sample_count += 1.0;
        round.cancelled_count += f64::from(sample.is_cancelled);
        round.log_latency_sum += sample.log_latency;
        round.concurrency_sum += sample.concurrency;
        // The fastest calls complete first, so a round must outlast the calls that it began with.
        let needed_count = (1.5 * round.concurrency_sum / round.sample_count)
            .max(SAMPLES_PER_VARIANCE * baseline.variance);
        if round.sample_count < needed_count.max(MIN_ROUND_SAMPLES) {
            return ControlFlow::Continue(());
        }
        let round =
            std::mem::replace(round, Round { first_sequence: next_sequence, ..Round::default() });
        self.finish_round(&round, baseline, now)
    }

    fn finish_round(
        &mut self,
        round: &Round,
        baseline: &mut Baseline,
        now: Timestamp,
    ) -> ControlFlow<()> {
        let current = Measurement {
            log_latency: round.log_latency_sum / round.sample_count,
            concurrency: round.concurrency_sum / round.sample_count,
        };
        if round.is_saturated {
            self.saturated_at = now;
        }
        // The callers' timeout hides how the latency changes.
        if round.cancelled_count > round.sample_count / 2.0 {
            self.is_overloaded = true;
            self.set_limit(current.concurrency / 2.0, None, now);
            return ControlFlow::Continue(());
        }
        if let Some(reference) = self.reference.take() {
            self.evaluate_test(reference, current, round.is_saturated, baseline);
        }
        let ratio = (current.log_latency - baseline.log_latency).exp();
        let limit = f64::from(self.limit);
        if ratio > 3.0 || (ratio > 2.0 && !self.is_overloaded) {
            // A second reduction would starve a dependency that has only become slower.
            let must_raise =
                self.limit == MIN_LIMIT || (self.is_baseline_suspect && !self.was_overloaded);
            let limit = if must_raise { 2.5 * limit } else { current.concurrency.min(limit) / 2.0 };
            self.set_limit(limit, Some(current), now);
        } else if !round.is_saturated {
            if now - self.saturated_at >= LIFT_AFTER {
                return ControlFlow::Break(());
            }
        } else if ratio < 1.5 {
            self.set_limit(limit * if self.is_overloaded { 1.4 } else { 2.0 }, None, now);
        } else if !self.is_overloaded || now - self.changed_at >= TEST_INTERVAL {
            self.set_limit(limit * 1.5, Some(current), now);
        }
        ControlFlow::Continue(())
    }

    /// Decides whether the latency has followed the concurrency from `reference` to `current`.
    fn evaluate_test(
        &mut self,
        reference: Measurement,
        current: Measurement,
        is_saturated: bool,
        baseline: &mut Baseline,
    ) {
        let concurrency_change = (current.concurrency / reference.concurrency).ln();
        let is_conclusive = concurrency_change.abs() >= MIN_TEST_FACTOR.ln();
        if !is_conclusive && is_saturated {
            return;
        }
        let elasticity = (current.log_latency - reference.log_latency) / concurrency_change;
        self.is_overloaded = is_conclusive && elasticity >= MIN_ELASTICITY;
        self.was_overloaded |= self.is_overloaded;
        // One result can mislead while the queue is still growing, or while other clients adapt.
        let is_confirmed = !self.is_overloaded && self.is_baseline_suspect;
        self.is_baseline_suspect = !self.is_overloaded && !is_confirmed;
        if is_confirmed {
            baseline.log_latency = current.log_latency.min(reference.log_latency);
        }
    }

    fn set_limit(&mut self, limit: f64, reference: Option<Measurement>, now: Timestamp) {
        self.limit = (limit.round() as u32).max(MIN_LIMIT);
        self.reference = reference;
        self.changed_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::{assert_close, to_timestamp};

    const BASELINE_SECONDS: f64 = 0.1;

    struct Fixture {
        search: Search,
        baseline: Baseline,
        next_sequence: u64,
        now: Timestamp,
    }

    impl Fixture {
        fn new(limit: u32) -> Self {
            let (baseline, now) =
                (Baseline { log_latency: BASELINE_SECONDS.ln(), variance: 0.0 }, to_timestamp(0));
            Self { search: Search::new(limit, 0, now), baseline, next_sequence: 0, now }
        }

        /// Completes one call whose latency is `ratio` times `BASELINE_SECONDS`.
        fn complete_call(
            &mut self,
            sequence: u64,
            ratio: f64,
            is_cancelled: bool,
        ) -> ControlFlow<()> {
            let (log_latency, concurrency) =
                ((ratio * BASELINE_SECONDS).ln(), self.search.limit().into());
            let sample = Sample { sequence, log_latency, concurrency, is_cancelled };
            self.next_sequence += 1;
            self.search.record_sample(sample, self.next_sequence, &mut self.baseline, self.now)
        }

        /// Runs a round in which calls wait for the limit, and returns the next limit.
        fn run_round(&mut self, ratio: f64) -> u32 {
            let limit = self.search.limit();
            assert!(self.search.has_room(limit - 1) && !self.search.has_room(limit));
            for _ in 0..(limit * 3).div_ceil(2).max(12) {
                assert_eq!(self.search.limit(), limit, "the round ended early");
                assert!(self.complete_call(self.next_sequence, ratio, false).is_continue());
            }
            self.search.limit()
        }
    }

    #[test]
    fn the_first_round_sets_the_limit_from_the_latency() {
        for (ratio, expected) in [(1.4, 32), (1.6, 24), (1.9, 24), (2.1, 8), (4.0, 8)] {
            assert_eq!(Fixture::new(16).run_round(ratio), expected, "ratio {ratio}");
        }
    }

    #[test]
    fn calls_from_an_earlier_round_are_ignored() {
        let mut fixture = Fixture::new(4);
        assert_eq!(fixture.run_round(1.0), 8);
        assert!((0..12).all(|sequence| fixture.complete_call(sequence, 10.0, false).is_continue()));
        assert_eq!(fixture.search.limit(), 8);
    }

    #[test]
    fn a_latency_that_follows_the_limit_is_an_overload() {
        for (elasticity, is_overloaded) in [(0.35, false), (0.45, true)] {
            let mut fixture = Fixture::new(16);
            fixture.run_round(4.0);
            fixture.run_round(4.0 * 0.5_f64.powf(elasticity));
            assert_eq!(fixture.search.is_overloaded(), is_overloaded);
        }
    }

    #[test]
    fn under_overload_the_limit_is_constant_until_the_next_test() {
        let mut fixture = Fixture::new(16);
        assert_eq!([5.0, 2.5].map(|ratio| fixture.run_round(ratio)), [8, 8]);
        fixture.now = to_timestamp(14_999);
        assert_eq!(fixture.run_round(2.5), 8);
        fixture.now = to_timestamp(15_000);
        assert_eq!(fixture.run_round(2.5), 12);
    }

    #[test]
    fn under_overload_the_limit_rises_slowly() {
        let mut fixture = Fixture::new(20);
        assert_eq!([4.0, 1.2].map(|ratio| fixture.run_round(ratio)), [10, 14]);
    }

    #[test]
    fn two_tests_with_a_constant_latency_make_it_the_baseline() {
        let mut fixture = Fixture::new(16);
        assert_eq!([4.0; 3].map(|ratio| fixture.run_round(ratio)), [8, 20, 40]);
        assert_close(fixture.baseline.log_latency.exp(), 4.0 * BASELINE_SECONDS);
        assert!(!fixture.search.is_baseline_suspect);
    }

    #[test]
    fn after_an_overload_one_test_with_a_constant_latency_does_not_raise_the_limit() {
        let mut fixture = Fixture::new(32);
        assert_eq!([16.0, 8.0, 8.0].map(|ratio| fixture.run_round(ratio)), [16, 8, 4]);
    }

    #[test]
    fn a_round_with_mostly_cancelled_calls_halves_the_limit() {
        for (cancelled_count, expected) in [(6, 8), (7, 4)] {
            let mut fixture = Fixture::new(8);
            for sequence in 0..12 {
                assert!(
                    fixture.complete_call(sequence, 1.0, sequence < cancelled_count).is_continue()
                );
            }
            assert_eq!(fixture.search.limit(), expected);
        }
    }

    #[test]
    fn a_limit_that_is_not_reached_for_two_seconds_is_lifted() {
        for (millis, is_lifted) in [(1999, false), (2000, true)] {
            let mut fixture = Fixture { now: to_timestamp(millis), ..Fixture::new(8) };
            assert!(fixture.search.has_room(7));
            let has_ended =
                (0..12).any(|sequence| fixture.complete_call(sequence, 1.0, false).is_break());
            assert_eq!(has_ended, is_lifted);
        }
    }
}
