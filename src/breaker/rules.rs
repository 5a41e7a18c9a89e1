//! The trip rules, and the statistics that a closed breaker keeps to evaluate them.

use std::collections::VecDeque;
use std::time::Duration;

use super::window::{SlidingWindow, Window};
use crate::error::config::{ConfigError, require, require_nonzero_count, require_nonzero_duration};
use crate::time::Timestamp;

const MAX_BURST_FAILURES: u32 = 100_000;
/// The most that one streak contributes to the baseline, so that one long streak cannot disable
/// the `unusual_streak` rule.
const MAX_BASELINE_SAMPLE: u32 = 30;
/// The baseline is reset if no streak has started for this long.
const BASELINE_TTL: Duration = Duration::from_mins(1);

/// The most that one streak contributes to `FailureStats::mean_length`.
const MAX_MEAN_SAMPLE: u32 = 100;
/// The mean streak length from which a dependency counts as down: about 4% of its calls succeed.
const OUTAGE_MEAN_LENGTH: f32 = 24.0;

/// The conditions that open a breaker. Any one of them is sufficient.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct TripRules {
    pub(super) streak: Option<StreakRule>,
    pub(super) burst: Option<BurstRule>,
    pub(super) failure_rate: Option<RateRule>,
    pub(super) slow_call_rate: Option<SlowCallRule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct StreakRule {
    pub(super) failures: u32,
    pub(super) min_duration: Duration,
    /// True for `unusual_streak`: see [`FailureStats::exceeds_baseline`].
    pub(super) must_exceed_baseline: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct BurstRule {
    pub(super) failures: u32,
    pub(super) period: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RateRule {
    pub(super) threshold: f64,
    pub(super) window: Window,
    pub(super) min_calls: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct SlowCallRule {
    /// A call that takes longer than this is slow.
    pub(super) max_latency: Duration,
    pub(super) rate: RateRule,
}

impl TripRules {
    pub(super) fn from_streak(rule: StreakRule) -> Self {
        Self { streak: Some(rule), ..Self::default() }
    }

    pub(super) fn has_rate_rule(&self) -> bool {
        self.failure_rate.is_some() || self.slow_call_rate.is_some()
    }

    pub(super) fn is_slow(&self, latency: Duration) -> bool {
        self.slow_call_rate.is_some_and(|rule| latency > rule.max_latency)
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        if let Some(rule) = self.streak {
            let field = if rule.must_exceed_baseline {
                "unusual_streak"
            } else if rule.min_duration.is_zero() {
                "failure_threshold"
            } else {
                "failure_streak"
            };
            require_nonzero_count(field, rule.failures)?;
        }
        if let Some(BurstRule { failures, period }) = self.burst {
            let range = format_args!("from 1 to {MAX_BURST_FAILURES}");
            let is_in_range = (1..=MAX_BURST_FAILURES).contains(&failures);
            require(is_in_range, "failures_within.failures", range, failures)?;
            require_nonzero_duration("failures_within.period", period)?;
        }
        if let Some(rule) = self.failure_rate {
            rule.validate().map_err(|error| error.within("failure_rate"))?;
        }
        if let Some(rule) = self.slow_call_rate {
            require_nonzero_duration("slow_call_rate.slow", rule.max_latency)?;
            rule.rate.validate().map_err(|error| error.within("slow_call_rate"))?;
        }
        Ok(())
    }
}

impl RateRule {
    fn validate(&self) -> Result<(), ConfigError> {
        let range = "above 0 and at most 1 (0.5 is 50%)";
        require(self.threshold > 0.0 && self.threshold <= 1.0, "rate", range, self.threshold)?;
        require_nonzero_count("minimum", self.min_calls)?;
        self.window.validate(self.min_calls)
    }

    /// Adds a call to `window`, and returns true if the rule is met.
    fn record_call(
        &self,
        window: &mut Option<SlidingWindow>,
        is_failure: bool,
        now: impl FnOnce() -> Timestamp,
    ) -> bool {
        let window = window.get_or_insert_with(|| SlidingWindow::new(self.window));
        window.record_call(is_failure, now);
        window.call_count >= self.min_calls
            && f64::from(window.failure_count) / f64::from(window.call_count) >= self.threshold
    }
}

/// The recent results of a breaker's calls.
#[derive(Debug, Default)]
pub(super) struct FailureStats {
    /// The number of consecutive failures.
    pub(super) streak_length: u32,
    /// The moving average of the length of the streaks that a success has ended.
    baseline_length: f32,
    /// A slower average than the baseline, which includes the streaks that a probe has ended.
    mean_length: f32,
    /// The number of calls that started during the streak, minus those that ended with no verdict.
    pub(super) calls_during_streak: u32,
    streak_started_at: Timestamp,
    /// Boxed, because most breakers have only a streak rule and there may be many breakers.
    windows: Option<Box<RuleWindows>>,
}

#[derive(Debug, Default)]
struct RuleWindows {
    /// The times of the most recent failures, for the burst rule.
    failure_times: VecDeque<Timestamp>,
    failures: Option<SlidingWindow>,
    slow_calls: Option<SlidingWindow>,
}

impl FailureStats {
    /// Records a call, and returns true if a rule is met. Calls `now` only if a rule needs it.
    pub(super) fn record_call(
        &mut self,
        rules: &TripRules,
        is_failure: bool,
        is_slow: bool,
        now: impl Fn() -> Timestamp,
    ) -> bool {
        let mut should_trip = false;
        if is_failure {
            let now = now();
            self.extend_streak(now);
            should_trip |= rules.streak.is_some_and(|rule| self.meets_streak_rule(rule, now));
            if let Some(rule) = rules.burst {
                should_trip |= self.record_burst_failure(rule, now);
            }
        } else {
            self.end_streak();
        }
        if let Some(rule) = rules.failure_rate {
            let window = &mut self.windows.get_or_insert_default().failures;
            should_trip |= rule.record_call(window, is_failure, &now);
        }
        if let Some(rule) = rules.slow_call_rate {
            let window = &mut self.windows.get_or_insert_default().slow_calls;
            should_trip |= rule.rate.record_call(window, is_slow, &now);
        }
        should_trip
    }

    fn extend_streak(&mut self, now: Timestamp) {
        if self.streak_length == 0 {
            if now - self.streak_started_at >= BASELINE_TTL {
                self.baseline_length = 0.0;
                self.mean_length = 0.0;
            }
            self.streak_started_at = now;
            self.calls_during_streak = 0;
        }
        self.streak_length = self.streak_length.saturating_add(1);
    }

    fn end_streak(&mut self) {
        if self.streak_length > 0 {
            let sample = self.streak_length.min(MAX_BASELINE_SAMPLE) as f32;
            self.baseline_length += (sample - self.baseline_length) / 4.0;
            self.record_recovery();
            self.streak_length = 0;
        }
    }

    /// Adds the current streak, which a success ends, to `mean_length`.
    pub(super) fn record_recovery(&mut self) {
        let sample = self.streak_length.min(MAX_MEAN_SAMPLE) as f32;
        self.mean_length += (sample - self.mean_length) / 8.0;
    }

    /// Evaluates the trip rule of the `network()` preset, which refines `unusual_streak`.
    ///
    /// The streak must also last `min_duration`, or it may be only the quick failures among calls
    /// that are still running. If almost no call succeeds, a streak need not be unusual.
    pub(super) fn is_outage(
        &self,
        rules: &TripRules,
        min_duration: Duration,
        now: Timestamp,
    ) -> bool {
        rules.streak.is_some_and(|rule| {
            let rule = StreakRule {
                min_duration: rule.min_duration.max(min_duration),
                must_exceed_baseline: self.mean_length < OUTAGE_MEAN_LENGTH,
                ..rule
            };
            self.meets_streak_rule(rule, now)
        })
    }

    /// Records a failure, and returns true if `rule` is met.
    fn record_burst_failure(&mut self, rule: BurstRule, now: Timestamp) -> bool {
        let times = &mut self.windows.get_or_insert_default().failure_times;
        times.push_back(now);
        while times.len() > rule.failures as usize
            || times.front().is_some_and(|&oldest| now - oldest >= rule.period)
        {
            times.pop_front();
        }
        times.len() == rule.failures as usize
    }

    fn meets_streak_rule(&self, rule: StreakRule, now: Timestamp) -> bool {
        self.streak_length >= rule.failures
            && now - self.streak_started_at >= rule.min_duration
            && (!rule.must_exceed_baseline || self.exceeds_baseline(rule.failures))
    }

    /// Returns true if the streak is at least `factor` times the baseline, and includes at least
    /// half of the calls that started during it.
    ///
    /// Errors can complete much sooner than successes. Without the second condition, a few errors
    /// at the start of a traffic burst form a streak while most calls are still going to succeed.
    fn exceeds_baseline(&self, factor: u32) -> bool {
        self.streak_length as f32 >= factor as f32 * self.baseline_length
            && self.streak_length >= self.calls_during_streak / 2
    }

    /// Clears the streak and the windows, and keeps the baseline.
    pub(super) fn clear_counts(&mut self) {
        self.streak_length = 0;
        self.windows = None;
    }

    /// Returns the mean time between the failures of the current streak.
    pub(super) fn mean_failure_interval(&self, now: Timestamp) -> Duration {
        let interval_count = self.streak_length.saturating_sub(1);
        (now - self.streak_started_at).checked_div(interval_count).unwrap_or_default()
    }

    /// Returns true if recording a success that is not slow would not change the statistics.
    pub(super) fn can_skip_success(&self, rules: &TripRules) -> bool {
        let windows = self.windows.as_deref();
        let failures = windows.and_then(|windows| windows.failures.as_ref());
        let slow_calls = windows.and_then(|windows| windows.slow_calls.as_ref());
        let is_saturated = SlidingWindow::is_full_of_successes;
        self.streak_length == 0
            && (rules.failure_rate.is_none() || failures.is_some_and(is_saturated))
            && (rules.slow_call_rate.is_none() || slow_calls.is_some_and(is_saturated))
    }

    /// Returns true if the streak or a window contains a failed or slow call.
    pub(super) fn has_failures(&self) -> bool {
        self.streak_length > 0
            || self.windows.as_deref().is_some_and(|windows| {
                let mut rate_windows = windows.failures.iter().chain(&windows.slow_calls);
                !windows.failure_times.is_empty()
                    || rate_windows.any(|window| window.failure_count > 0)
            })
    }

    /// Discards the windows that were filled under the `old` rules and do not fit the `new` ones.
    pub(super) fn discard_incompatible_windows(&mut self, old: &TripRules, new: &TripRules) {
        let Some(windows) = &mut self.windows else { return };
        if new.burst.is_none() {
            windows.failure_times.clear();
        }
        if old.failure_rate.map(|rule| rule.window) != new.failure_rate.map(|rule| rule.window) {
            windows.failures = None;
        }
        let get_parameters = |rule: SlowCallRule| (rule.max_latency, rule.rate.window);
        if old.slow_call_rate.map(get_parameters) != new.slow_call_rate.map(get_parameters) {
            windows.slow_calls = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BreakerConfig;

    #[test]
    fn a_usual_streak_is_an_outage_only_if_almost_no_call_succeeds() {
        let (rules, now) = (BreakerConfig::network().rules, Timestamp::MIN);
        for (streak_length, expected) in [(20, false), (30, true)] {
            let mut stats = FailureStats::default();
            let history =
                (0..30).flat_map(|_| (0..=streak_length).map(|index| index < streak_length));
            for is_failure in history.chain([true; 6]) {
                stats.record_call(&rules, is_failure, false, || now);
            }
            assert_eq!(
                stats.is_outage(&rules, Duration::ZERO, now + Duration::from_secs(1)),
                expected
            );
        }
    }

    #[test]
    fn a_window_has_failures_only_after_a_failure() {
        let config = BreakerConfig::builder().failure_rate(0.5, Window::Calls(10), 10);
        let (rules, mut stats) = (config.build().unwrap().rules, FailureStats::default());
        let has_failures = [false, true, false].map(|is_failure| {
            stats.record_call(&rules, is_failure, false, || Timestamp::MIN);
            stats.has_failures()
        });
        assert_eq!(has_failures, [false, true, true]);
    }

    #[test]
    fn only_the_success_that_ends_a_streak_changes_the_baseline() {
        let mut stats = FailureStats::default();
        for is_failure in [true, true, false, false] {
            stats.record_call(&TripRules::default(), is_failure, false, || Timestamp::MIN);
        }
        assert_eq!(stats.baseline_length, 0.5);
    }
}
