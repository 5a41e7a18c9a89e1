//! The latency and the hedge budget of a whole pool.

use std::time::Duration;

use crate::time::Timestamp;

/// Added to each latency, so that the jitter of very fast endpoints does not count as slowness.
const LATENCY_OFFSET: Duration = Duration::from_millis(1);
const TAIL_QUANTILE: f64 = 0.99;
/// The smallest step of the tail's logarithm, and the smallest weight of a sample in the mean.
const MIN_TAIL_STEP: f64 = 0.05;
const MIN_MEAN_WEIGHT: f64 = 1.0 / 128.0;
/// The tail latency that is assumed until a call has succeeded.
const DEFAULT_TAIL_LATENCY: Duration = Duration::from_secs(1);
/// The first estimate of the tail, and its lower bound, as multiples of the typical latency.
const INITIAL_TAIL_FACTOR: f64 = 4.0;
const MIN_TAIL_FACTOR: f64 = 1.5;
/// Each call adds this share of a hedge to the budget, up to `MAX_HEDGE_TOKENS`.
const HEDGE_SHARE: f64 = 0.1;
const MAX_HEDGE_TOKENS: f64 = 50.0;

#[derive(Debug, Default)]
pub(super) struct Statistics {
    sample_count: u32,
    mean_log_latency: f64,
    /// How far the logarithm of the tail latency lies above `mean_log_latency`.
    log_tail_factor: f64,
    /// The hedges that the budget lacks. It starts full.
    spent_hedge_tokens: f64,
    /// The number of consecutive attempts that failed, on any endpoint.
    failure_streak_length: usize,
    /// When the pool last recovered from a failure of all its endpoints.
    pub(super) reset_at: Timestamp,
}

impl Statistics {
    pub(super) fn get_tail_latency(&self) -> Duration {
        let log_latency = self.mean_log_latency + self.log_tail_factor;
        if self.sample_count == 0 {
            DEFAULT_TAIL_LATENCY
        } else {
            Duration::from_secs_f64(log_latency.exp())
        }
    }

    /// Returns the logarithm of `latency` relative to the pool's typical latency.
    pub(super) fn compare_latency(&self, latency: Duration) -> f64 {
        let log_latency = (latency + LATENCY_OFFSET).as_secs_f64().ln();
        // The mean starts at the logarithm of `DEFAULT_TAIL_LATENCY`, which is 0.
        log_latency - self.mean_log_latency
    }

    /// Records a success, and returns the result of `compare_latency` for it.
    pub(super) fn record_success(
        &mut self,
        latency: Duration,
        endpoint_count: usize,
        now: Timestamp,
    ) -> f64 {
        // The endpoints have probably recovered together. With their old scores, the first one to
        // succeed would receive all the traffic.
        if std::mem::take(&mut self.failure_streak_length) >= 2 * endpoint_count {
            self.reset_at = now;
        }
        self.sample_count = self.sample_count.saturating_add(1);
        let weight = f64::from(self.sample_count).recip().max(MIN_MEAN_WEIGHT);
        self.mean_log_latency += weight * self.compare_latency(latency);
        let sample = self.compare_latency(latency);
        match self.sample_count {
            1 => self.log_tail_factor = INITIAL_TAIL_FACTOR.ln(),
            _ => self.update_tail(sample > self.log_tail_factor),
        }
        sample
    }

    /// Moves the tail so that it settles where 1% of the samples exceed it.
    fn update_tail(&mut self, is_exceeded: bool) {
        let step = f64::from(self.sample_count).sqrt().recip().max(MIN_TAIL_STEP);
        let direction = if is_exceeded { TAIL_QUANTILE } else { TAIL_QUANTILE - 1.0 };
        self.log_tail_factor = (self.log_tail_factor + step * direction).max(MIN_TAIL_FACTOR.ln());
    }

    pub(super) fn record_failure(&mut self) {
        self.failure_streak_length = self.failure_streak_length.saturating_add(1);
    }

    pub(super) fn deposit_hedge_share(&mut self) {
        self.spent_hedge_tokens = (self.spent_hedge_tokens - HEDGE_SHARE).max(0.0);
    }

    pub(super) fn try_withdraw_hedge(&mut self) -> bool {
        let has_token = self.spent_hedge_tokens + 1.0 <= MAX_HEDGE_TOKENS;
        self.spent_hedge_tokens += f64::from(has_token);
        has_token
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::test_support::create_context;
    use crate::test_support::assert_close;

    fn record_success(statistics: &mut Statistics, millis: u64) {
        statistics.record_success(
            Duration::from_millis(millis) - LATENCY_OFFSET,
            2,
            create_context(0).now,
        );
    }

    fn withdraw_all_hedges(statistics: &mut Statistics) -> usize {
        (0..1000).filter(|_| statistics.try_withdraw_hedge()).count()
    }

    #[test]
    fn the_first_success_sets_the_tail_to_four_times_its_latency() {
        let mut statistics = Statistics::default();
        record_success(&mut statistics, 10);
        assert_close(statistics.get_tail_latency().as_secs_f64(), 0.04);
    }

    #[test]
    fn the_typical_latency_is_the_geometric_mean() {
        let mut statistics = Statistics::default();
        [10, 40].into_iter().for_each(|millis| record_success(&mut statistics, millis));
        assert_close(statistics.compare_latency(Duration::from_millis(59)).exp(), 3.0);
    }

    #[test]
    fn the_hedge_budget_holds_50_hedges_and_gains_one_in_ten_calls() {
        let mut statistics = Statistics::default();
        for (call_count, expected) in [(100, 50), (0, 0), (25, 2), (1000, 50)] {
            (0..call_count).for_each(|_| statistics.deposit_hedge_share());
            assert_eq!(withdraw_all_hedges(&mut statistics), expected);
        }
    }

    #[test]
    fn the_tail_converges_to_the_99th_percentile() {
        let mut statistics = Statistics::default();
        (0..10_000).for_each(|index| record_success(&mut statistics, index * 37 % 100 + 1));
        let tail_latency = statistics.get_tail_latency();
        assert!((90..=110).contains(&tail_latency.as_millis()), "{tail_latency:?}");
    }

    #[test]
    fn a_success_after_two_failures_for_each_endpoint_resets_the_scores() {
        for (failure_count, is_reset) in [(5, false), (6, true)] {
            let (mut statistics, now) = (Statistics::default(), create_context(0).now);
            (0..failure_count).for_each(|_| statistics.record_failure());
            statistics.record_success(Duration::ZERO, 3, now);
            assert_eq!(statistics.reset_at == now, is_reset);
        }
    }
}
