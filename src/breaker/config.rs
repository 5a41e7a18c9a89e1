//! The configuration of a breaker.

use std::time::Duration;

use super::rules::{BurstRule, RateRule, SlowCallRule, StreakRule, TripRules};
use super::window::Window;
use crate::backoff::Backoff;
use crate::error::class::MIN_COUNTED_TIMEOUT;
use crate::error::config::{ConfigError, require_nonzero_count, require_nonzero_duration};

/// Configures when a breaker opens, how long it stays open, and when it closes.
///
/// | | [`default()`](Self::default) | [`network()`](Self::network) |
/// |---|---|---|
/// | opens on | 5 consecutive failures | an [unusual streak](BreakerConfigBuilder::unusual_streak) of 6 failures that lasts 100 ms |
/// | cooldown | 30 s | 30 ms, increasing by 1% per probe to 250 ms |
/// | probes | 1 at a time, with a timeout of 30 s | [paced](BreakerConfigBuilder::pace_probes) by the call rate, up to 2 s apart |
/// | the cooldown backoff resets after | 60 s closed | 1 s closed |
/// | closes on | 2 consecutive successes | 1 success |
/// | a cancelled call | is ignored | is a failure if it has waited far longer than successes take |
/// | while open | rejects every call immediately | rejects only the failing routes; the calls of a batch or loop wait for a recovery |
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::{BreakerConfig, CircuitBreaker, Window};
///
/// // Open for 5 s when half of the last 100 calls have failed, with at least 20 calls recorded.
/// let config = BreakerConfig::builder()
///     .failure_rate(0.5, Window::Calls(100), 20)
///     .cooldown(Duration::from_secs(5))
///     .build()?;
/// let breaker = CircuitBreaker::new("prices", config);
/// # Ok::<(), tower_ballast::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BreakerConfig {
    pub(super) rules: TripRules,
    pub(crate) cooldown: Backoff,
    pub(crate) forgive_after: Duration,
    pub(crate) success_threshold: u32,
    pub(crate) max_probes: u32,
    pub(crate) probe_timeout: Duration,
    pub(crate) pace_probes: Option<Duration>,
    pub(crate) blame_dropped_after: Option<Duration>,
    /// True if the trip rule is that of `network()`, so that the breaker tracks an `Outage`.
    pub(super) is_adaptive: bool,
    /// True if the latency of successes replaces `blame_dropped_after` for the calls of a layer.
    pub(super) learns_latency: bool,
    pub(crate) observe_only: bool,
    pub(crate) manual_reset: bool,
}

impl BreakerConfig {
    /// Returns the preset for a remote dependency. It opens only on an outage and detects the
    /// recovery quickly. The retry throttle handles partial failure.
    pub fn network() -> Self {
        Self {
            rules: TripRules::from_streak(StreakRule {
                failures: 6,
                min_duration: Duration::from_millis(100),
                must_exceed_baseline: true,
            }),
            cooldown: Backoff::exponential(
                Duration::from_millis(30),
                1.01,
                Duration::from_millis(250),
            ),
            forgive_after: Duration::from_secs(1),
            success_threshold: 1,
            pace_probes: Some(Duration::from_secs(2)),
            blame_dropped_after: Some(MIN_COUNTED_TIMEOUT),
            is_adaptive: true,
            learns_latency: true,
            ..Self::default()
        }
    }

    /// Returns a builder that starts from [`default()`](Self::default).
    pub fn builder() -> BreakerConfigBuilder {
        Self::default().to_builder()
    }

    /// Returns a builder that starts from this configuration.
    pub fn to_builder(self) -> BreakerConfigBuilder {
        BreakerConfigBuilder { config: self, explicit_rules: TripRules::default() }
    }

    /// Returns the upper limit of a cooldown, including the extension by `pace_probes`.
    pub(super) fn max_cooldown(&self) -> Duration {
        self.cooldown.cap.max(self.pace_probes.unwrap_or_default())
    }
}

impl Default for BreakerConfig {
    /// Returns the preset for a node in a control loop.
    fn default() -> Self {
        Self {
            rules: TripRules::from_streak(StreakRule {
                failures: 5,
                min_duration: Duration::ZERO,
                must_exceed_baseline: false,
            }),
            cooldown: Backoff::fixed(Duration::from_secs(30)),
            forgive_after: Duration::from_mins(1),
            success_threshold: 2,
            max_probes: 1,
            probe_timeout: Duration::from_secs(30),
            pace_probes: None,
            blame_dropped_after: None,
            is_adaptive: false,
            learns_latency: false,
            observe_only: false,
            manual_reset: false,
        }
    }
}

/// Builds a [`BreakerConfig`].
///
/// The trip rules that are set on the builder replace all trip rules of the configuration that it
/// started from. If several rules are set, any one of them opens the breaker. A breaker with such
/// a rule rejects every call immediately while it is open, even if it started from `network()`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BreakerConfigBuilder {
    config: BreakerConfig,
    /// The trip rules that were set on this builder.
    explicit_rules: TripRules,
}

impl BreakerConfigBuilder {
    /// Trip rule: opens the breaker after `failures` consecutive failures.
    pub fn failure_threshold(self, failures: u32) -> Self {
        self.failure_streak(failures, Duration::ZERO)
    }

    /// Trip rule: opens the breaker after at least `failures` consecutive failures, with at least
    /// `min_duration` between the first and the last. A brief error burst under heavy traffic then
    /// does not count as an outage.
    ///
    /// This method and [`failure_threshold`](Self::failure_threshold) set the same rule, so the
    /// later call takes effect.
    pub fn failure_streak(mut self, failures: u32, min_duration: Duration) -> Self {
        self.explicit_rules.streak =
            Some(StreakRule { failures, min_duration, must_exceed_baseline: false });
        self
    }

    /// Trip rule: a [`failure_streak`](Self::failure_streak) that is also `failures` times as long
    /// as the average of the recent streaks that a success ended. This distinguishes an outage from
    /// a brownout, in which long streaks occur by chance. The streak must also include half of the
    /// calls that started during it.
    ///
    /// This method sets the same rule as `failure_threshold` and `failure_streak`.
    pub fn unusual_streak(mut self, failures: u32, min_duration: Duration) -> Self {
        self.explicit_rules.streak =
            Some(StreakRule { failures, min_duration, must_exceed_baseline: true });
        self
    }

    /// Trip rule: opens the breaker after `failures` failures (at most 100,000) within `period`,
    /// regardless of successes between them.
    pub fn failures_within(mut self, failures: u32, period: Duration) -> Self {
        self.explicit_rules.burst = Some(BurstRule { failures, period });
        self
    }

    /// Trip rule: opens the breaker when the fraction of failures in `window` reaches `rate` (above
    /// 0, at most 1), and the window contains at least `minimum` calls.
    pub fn failure_rate(mut self, rate: f64, window: Window, minimum: u32) -> Self {
        self.explicit_rules.failure_rate =
            Some(RateRule { threshold: rate, window, min_calls: minimum });
        self
    }

    /// Trip rule: opens the breaker when the fraction of calls in `window` that took longer than
    /// `max_latency` reaches `rate`, and the window contains at least `minimum` calls.
    ///
    /// A probe that takes longer than `max_latency` reopens the breaker. With this rule, every call
    /// reads the clock twice.
    pub fn slow_call_rate(
        mut self,
        max_latency: Duration,
        rate: f64,
        window: Window,
        minimum: u32,
    ) -> Self {
        let rate = RateRule { threshold: rate, window, min_calls: minimum };
        self.explicit_rules.slow_call_rate = Some(SlowCallRule { max_latency, rate });
        self
    }

    /// Sets how long the breaker stays open: a [`Duration`], or a [`Backoff`] that increases with
    /// each failed probe and each new trip.
    pub fn cooldown(mut self, cooldown: impl Into<Backoff>) -> Self {
        self.config.cooldown = cooldown.into();
        self
    }

    /// Sets how long the breaker must stay closed before the cooldown backoff resets.
    pub fn forgive_after(mut self, stable_period: Duration) -> Self {
        self.config.forgive_after = stable_period;
        self
    }

    /// Sets the number of consecutive successful probes that close the breaker.
    pub fn success_threshold(mut self, successes: u32) -> Self {
        self.config.success_threshold = successes;
        self
    }

    /// Sets the number of probe slots. See also [`pace_probes`](Self::pace_probes).
    pub fn max_probes(mut self, probes: u32) -> Self {
        self.config.max_probes = probes;
        self
    }

    /// Sets how long a probe may occupy its slot. After `timeout` the probe is not cancelled, and
    /// its result still counts. With [`pace_probes`](Self::pace_probes), a probe occupies its slot
    /// for at most one cooldown.
    pub fn probe_timeout(mut self, timeout: Duration) -> Self {
        self.config.probe_timeout = timeout;
        self
    }

    /// Paces probes by the call rate. Use it if the cooldown is much shorter than a call can take.
    ///
    /// The cooldown is extended, up to `max_interval`, so that 4 in 9 randomly arriving calls are
    /// probes, or 1 in 4 while probes hang. In gating mode calls wait until a probe is due, so the
    /// cooldown is not extended.
    ///
    /// A probe releases its slot after one cooldown, so the next probe can overlap it. Its success
    /// counts even if another probe has failed in the meantime. After closing, the breaker does not
    /// trip for 1.5 times the latency of the probe that closed it.
    pub fn pace_probes(mut self, max_interval: impl Into<Option<Duration>>) -> Self {
        self.config.pace_probes = max_interval.into();
        self
    }

    /// Counts a call as a failure if the caller drops it after waiting at least `min_wait`.
    ///
    /// This replaces the rule of `network()`, which learns the latency of successes. With `None`, a
    /// dependency that hangs until the callers' own timeout never opens the breaker.
    pub fn blame_dropped_after(mut self, min_wait: impl Into<Option<Duration>>) -> Self {
        self.config.blame_dropped_after = min_wait.into();
        self.config.learns_latency = false;
        self
    }

    /// If true, the breaker changes state and emits events, but rejects no calls and stops no
    /// retries unless it is forced open. Use it to evaluate a configuration on production traffic.
    pub fn observe_only(mut self, observe_only: bool) -> Self {
        self.config.observe_only = observe_only;
        self
    }

    /// If true, the breaker stays open after a trip until `reset` is called.
    pub fn manual_reset(mut self, manual_reset: bool) -> Self {
        self.config.manual_reset = manual_reset;
        self
    }

    /// Validates the configuration and returns it.
    ///
    /// # Errors
    ///
    /// Returns a [`ConfigError`] that names the first field that is out of range.
    pub fn build(self) -> Result<BreakerConfig, ConfigError> {
        let Self { mut config, explicit_rules } = self;
        if explicit_rules != TripRules::default() {
            config.rules = explicit_rules;
            config.is_adaptive = false;
            config.learns_latency = false;
        }
        config.rules.validate()?;
        config.cooldown.check().map_err(|error| error.within("cooldown"))?;
        require_nonzero_duration("cooldown", config.cooldown.first)?;
        require_nonzero_count("success_threshold", config.success_threshold)?;
        require_nonzero_count("max_probes", config.max_probes)?;
        require_nonzero_duration("probe_timeout", config.probe_timeout)?;
        Ok(config)
    }
}
