//! The recent results of one endpoint, and the cost of sending it a call.
//!
//! No endpoint is ejected. A bad result raises the cost, and the penalty fades with time, so the
//! endpoint becomes the cheapest again and receives a call that tests it.

use std::time::Duration;

use crate::time::Timestamp;

/// The weights of one outcome in the failure score. A failure weighs more, so that one is enough
/// to move the traffic away.
const FAILURE_WEIGHT: f64 = 0.3;
const SUCCESS_WEIGHT: f64 = 0.15;
const LATENCY_WEIGHT: f64 = 0.15;
/// The weight of the latency of an attempt that was cancelled when it was overdue.
const OVERDUE_WEIGHT: f64 = 0.5;
/// A penalty falls to a third in this time, multiplied by the number of consecutive failures.
const FADE_SECONDS: f64 = 1.0;
const MAX_FADE_FACTOR: u32 = 4;
/// A cautious call sees penalties fade this many times more slowly.
const CAUTION_FACTOR: f64 = 4.0;
/// The number of consecutive failures that mark an endpoint as failing, however far apart they are.
const FAILING_STREAK_LENGTH: u32 = 3;
/// The penalty from which an endpoint cannot serve calls.
pub(super) const FAILING_PENALTY: f64 = 3.0;

/// Whether an endpoint receives calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EndpointState {
    /// Most recent calls to the endpoint have succeeded.
    Healthy,
    /// Most recent calls to the endpoint have failed, so it receives only occasional calls.
    Failing,
    /// The endpoint was excluded with [`drain`](crate::EndpointPool::drain).
    Drained,
}

impl EndpointState {
    /// Returns `healthy`, `failing` or `drained`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Failing => "failing",
            Self::Drained => "drained",
        }
    }
}

/// What the cost of an endpoint depends on, other than its own results.
#[derive(Clone, Copy)]
pub(super) struct CostContext {
    pub(super) now: Timestamp,
    /// The pool's 99th percentile latency.
    pub(super) tail_latency: Duration,
    /// Results from before this time are obsolete.
    pub(super) reset_at: Timestamp,
    /// True if the call cannot afford to test an endpoint, because it may not be retried.
    pub(super) is_cautious: bool,
}

/// How an attempt ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AttemptEnd {
    /// The endpoint responded. The value is the logarithm of its latency relative to the pool's.
    Success(f64),
    Failure,
    /// The attempt was cancelled after more than the tail latency. The value is as for `Success`.
    Overdue(f64),
    /// The attempt says nothing about the endpoint.
    Inconclusive,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    pub(super) in_flight_count: u32,
    /// Since when attempts have been in flight without a response to any of them.
    waiting_since: Timestamp,
    /// A moving average of the failures, from 0 to 1.
    failure_score: f64,
    /// A moving average of the logarithm of the latency, relative to that of the pool.
    log_slowdown: f64,
    /// The number of consecutive attempts that failed or were overdue.
    streak_length: u32,
    updated_at: Timestamp,
    pub(super) is_failing: bool,
    pub(super) is_drained: bool,
}

impl Health {
    /// Returns the share of the scores that has not faded yet.
    fn get_remaining_share(&self, context: &CostContext) -> f64 {
        if self.updated_at < context.reset_at {
            return 0.0;
        }
        let caution = if context.is_cautious { CAUTION_FACTOR } else { 1.0 };
        let fade_seconds =
            FADE_SECONDS * f64::from(self.streak_length.clamp(1, MAX_FADE_FACTOR)) * caution;
        (-(context.now - self.updated_at).as_secs_f64() / fade_seconds).exp()
    }

    /// Returns the cost of a call, and the factor in it that is due to failures or to a hang.
    pub(super) fn compute_cost(&self, context: &CostContext) -> (f64, f64) {
        let share = self.get_remaining_share(context);
        let mut penalty = (1.0 - 0.99 * share * self.failure_score).powi(-4);
        // An overdue attempt counts before it ends.
        let hang_factor =
            self.get_silence(context.now).div_duration_f64(context.tail_latency).max(1.0);
        let load = f64::from(self.in_flight_count + 1);
        let cost = load * (share * self.log_slowdown).exp() * penalty * hang_factor;
        // A single overdue attempt may be a slow request to a working endpoint.
        if self.in_flight_count > 1 || self.streak_length > 0 {
            penalty *= hang_factor;
        }
        (cost, penalty)
    }

    /// Returns for how long attempts have been in flight without a response to any of them.
    pub(super) fn get_silence(&self, now: Timestamp) -> Duration {
        if self.in_flight_count > 0 { now - self.waiting_since } else { Duration::ZERO }
    }

    pub(super) fn begin_attempt(&mut self, now: Timestamp) {
        if self.in_flight_count == 0 {
            self.waiting_since = now;
        }
        self.in_flight_count += 1;
    }

    pub(super) fn end_attempt(&mut self, end: AttemptEnd, context: &CostContext) {
        self.in_flight_count -= 1;
        let share = self.get_remaining_share(&CostContext { is_cautious: true, ..*context });
        let (failure_score, log_slowdown) = (share * self.failure_score, share * self.log_slowdown);
        let add_failure = failure_score + FAILURE_WEIGHT * (1.0 - failure_score);
        (self.failure_score, self.log_slowdown) = match end {
            AttemptEnd::Inconclusive => return,
            AttemptEnd::Success(sample) => {
                // A first success after failures probably means that the endpoint has recovered.
                let weight = if self.streak_length > 1 { 0.5 } else { SUCCESS_WEIGHT };
                (
                    (1.0 - weight) * failure_score,
                    log_slowdown + LATENCY_WEIGHT * (sample - log_slowdown),
                )
            }
            AttemptEnd::Failure => (add_failure, log_slowdown),
            // One overdue attempt is normal, but several in a row are a hang.
            AttemptEnd::Overdue(sample) => (
                if self.streak_length > 0 { add_failure } else { failure_score },
                log_slowdown + OVERDUE_WEIGHT * (sample - log_slowdown).max(0.0),
            ),
        };
        self.updated_at = context.now;
        if matches!(end, AttemptEnd::Success(_)) {
            self.streak_length = 0;
            self.waiting_since = context.now;
        } else {
            self.streak_length = self.streak_length.saturating_add(1);
        }
        // The gap between the thresholds keeps a flaky endpoint from changing state with each call.
        self.is_failing = self.streak_length >= FAILING_STREAK_LENGTH
            || self.failure_score > if self.is_failing { 0.1 } else { 0.6 };
    }

    pub(super) fn state(&self) -> EndpointState {
        match self {
            Self { is_drained: true, .. } => EndpointState::Drained,
            Self { is_failing: true, .. } => EndpointState::Failing,
            _ => EndpointState::Healthy,
        }
    }

    pub(super) fn slowdown(&self) -> f64 {
        self.log_slowdown.exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::test_support::create_context;
    use crate::test_support::assert_close;

    /// Returns the health of an endpoint after attempts that end as `ends` at time 0.
    fn create_health(ends: &[AttemptEnd]) -> Health {
        let (mut health, context) = (Health::default(), create_context(0));
        for &end in ends {
            health.begin_attempt(context.now);
            health.end_attempt(end, &context);
        }
        health
    }

    #[test]
    fn a_penalty_fades_more_slowly_after_a_streak_and_for_a_cautious_call() {
        for (failure_count, is_cautious, fade_millis) in
            [(1, false, 1000), (3, false, 3000), (9, false, 4000), (3, true, 12_000)]
        {
            let health = create_health(&vec![AttemptEnd::Failure; failure_count]);
            let context = CostContext { is_cautious, ..create_context(fade_millis) };
            assert_close(health.get_remaining_share(&context), (-1.0_f64).exp());
        }
    }

    #[test]
    fn a_reset_of_the_pool_discards_earlier_results() {
        let context = CostContext { reset_at: create_context(1).now, ..create_context(1) };
        assert_eq!(create_health(&[AttemptEnd::Failure]).compute_cost(&context), (1.0, 1.0));
        let context = CostContext { reset_at: create_context(0).now, ..create_context(0) };
        assert_eq!(create_health(&[AttemptEnd::Failure]).get_remaining_share(&context), 1.0);
    }

    #[test]
    fn the_cost_is_the_product_of_load_slowdown_and_penalty() {
        let (mut health, context) =
            (create_health(&[AttemptEnd::Success(2.0), AttemptEnd::Failure]), create_context(0));
        health.begin_attempt(context.now);
        let (cost, penalty) = health.compute_cost(&context);
        assert!(penalty >= FAILING_PENALTY, "one failure must move the traffic: {penalty}");
        assert_close(penalty, 0.703_f64.powi(-4));
        assert_close(cost, 2.0 * 0.3_f64.exp() * penalty);
    }

    #[test]
    fn overdue_attempts_raise_the_penalty_only_if_there_are_several() {
        let (overdue, context) = ([AttemptEnd::Overdue(0.0)], create_context(500));
        for (ends, in_flight_count, expected) in
            [(&[][..], 1, 1.0), (&[], 2, 5.0), (&overdue, 1, 5.0)]
        {
            let mut health = create_health(ends);
            (0..in_flight_count).for_each(|_| health.begin_attempt(create_context(0).now));
            let (cost, penalty) = health.compute_cost(&context);
            assert_close(cost, 5.0 * f64::from(in_flight_count + 1));
            assert_close(penalty, expected);
        }
    }

    #[test]
    fn a_success_after_a_streak_lowers_the_failure_score_more() {
        let (failure, success) = (AttemptEnd::Failure, AttemptEnd::Success(0.0));
        assert_close(create_health(&[failure, success]).failure_score, 0.3 * 0.85);
        assert_close(create_health(&[failure, failure, success]).failure_score, 0.51 * 0.5);
    }

    #[test]
    fn stored_scores_fade_at_the_cautious_rate() {
        let (mut health, context) =
            (create_health(&[AttemptEnd::Success(2.0)]), create_context(4000));
        health.begin_attempt(context.now);
        health.end_attempt(AttemptEnd::Failure, &context);
        assert_close(health.slowdown().ln(), 0.3 * (-1.0_f64).exp());
    }

    #[test]
    fn an_overdue_attempt_can_only_raise_the_slowdown() {
        for (sample, expected) in [(2.3, 1.3), (0.1, 0.3)] {
            let health = create_health(&[AttemptEnd::Success(2.0), AttemptEnd::Overdue(sample)]);
            assert_close(health.slowdown().ln(), expected);
        }
    }

    #[test]
    fn an_endpoint_is_failing_from_its_third_failure_until_its_score_is_low() {
        let get_state = |failure_count, success_count| {
            let ends = [
                vec![AttemptEnd::Failure; failure_count],
                vec![AttemptEnd::Success(0.0); success_count],
            ];
            create_health(&ends.concat()).state()
        };
        assert_eq!([get_state(2, 0), get_state(3, 9)], [EndpointState::Healthy; 2]);
        assert_eq!([get_state(3, 0), get_state(3, 8)], [EndpointState::Failing; 2]);
    }

    #[test]
    fn the_slowdown_converges_to_a_constant_sample() {
        assert_close(create_health(&[AttemptEnd::Success(2.0); 100]).slowdown().ln(), 2.0);
    }

    #[test]
    fn an_overdue_attempt_is_a_failure_only_in_a_streak() {
        assert_eq!(create_health(&[AttemptEnd::Overdue(0.0)]).failure_score, 0.0);
        assert_close(create_health(&[AttemptEnd::Overdue(0.0); 2]).failure_score, FAILURE_WEIGHT);
    }
}
