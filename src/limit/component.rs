//! The limiters as a registry sees them.

use super::algorithm::Tracking;
use super::set::LimiterSet;
use crate::component::{Component, CounterSeries, Gauge, Status};

const INITIAL_COUNTERS: [CounterSeries; 2] =
    [CounterSeries::rejections("rate_limit"), CounterSeries::rejections("adaptive_limit")];

impl Component for LimiterSet {
    fn kind(&self) -> &'static str {
        "limiter"
    }

    /// Returns `None` for the inert rate limiter that every HTTP and gRPC layer has.
    fn snapshot(&self) -> Option<Status> {
        let (rate, concurrency) = (self.rate.summarize(), self.concurrency.summarize());
        let limited_key_count = rate.limited_key_count + concurrency.limited_key_count;
        let is_configured = self.is_standalone
            || self.rate.get_tracking() == Tracking::Always
            || self.concurrency.get_tracking() == Tracking::Always;
        let mut status = match limited_key_count {
            0 => is_configured.then(|| Status::healthy("idle"))?,
            _ => Status::unhealthy("limiting").with_value("limited_keys", limited_key_count as f64),
        };
        if let Some(rate) = rate.lowest_limit {
            status = status.with_value("calls_per_second", (rate * 100.0).round() / 100.0);
        }
        if let Some(limit) = concurrency.lowest_limit {
            status = status.with_value("concurrency", limit);
        }
        Some(status.with_value("waiting", (rate.waiter_count + concurrency.waiter_count) as f64))
    }

    fn collect_gauges(&self) -> Vec<Gauge> {
        let (rate, concurrency) = (self.rate.summarize(), self.concurrency.summarize());
        let to_limit_gauge = |metric, limit: Option<f64>| {
            limit.map(|limit| Gauge { is_minimum: true, ..Gauge::new(metric, limit) })
        };
        let waiter_count = rate.waiter_count + concurrency.waiter_count;
        let gauges = [
            to_limit_gauge("ballast_limit_calls_per_second", rate.lowest_limit),
            to_limit_gauge("ballast_limit_concurrency", concurrency.lowest_limit),
            (waiter_count > 0).then(|| Gauge::new("ballast_limit_waiting", waiter_count as f64)),
        ];
        gauges.into_iter().flatten().collect()
    }

    fn list_initial_counters(&self) -> &'static [CounterSeries] {
        &INITIAL_COUNTERS
    }

    #[cfg(feature = "serde")]
    fn prepare_settings(
        self: std::sync::Arc<Self>,
        section: Option<&crate::component::Section>,
    ) -> Result<Option<crate::component::SettingsChange>, crate::ConfigError> {
        super::settings::prepare_settings(self, section).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::event::Emitter;
    use crate::limit::limiter::Position;
    use crate::{Class, LimitConfig, RateConfig, RateLimiter};

    #[tokio::test(start_paused = true)]
    async fn gauges_exist_only_for_a_learned_limit_and_for_waiters() {
        let set = RateLimiter::adaptive("api").0;
        let list_gauges = || {
            let gauges = set.collect_gauges().into_iter();
            Vec::from_iter(gauges.map(|gauge| (gauge.metric, gauge.value, gauge.is_minimum)))
        };
        assert_eq!(list_gauges(), []);
        let verdict = Class::Throttled.after(std::time::Duration::from_secs(1));
        (0..8)
            .for_each(|_| set.rate.finish_call(0, Position::Admitted(None), Some(verdict), false));
        set.rate.poll_admission(0, &mut Position::Outside, Waker::noop(), false);
        let expected =
            [("ballast_limit_calls_per_second", 8.0, true), ("ballast_limit_waiting", 1.0, false)];
        assert_eq!(list_gauges(), expected);
    }

    #[test]
    fn only_a_standalone_or_configured_limiter_has_a_status_while_it_is_idle() {
        let get_state = |rate, concurrency| {
            Some(LimiterSet::new(Emitter::new("api"), rate, concurrency).snapshot()?.state)
        };
        let fixed_rate = RateConfig::builder().max_rate(1.0).build().unwrap();
        assert_eq!(get_state(RateConfig::default(), LimitConfig::off()), None);
        assert_eq!(get_state(fixed_rate, LimitConfig::off()), Some("idle"));
        assert_eq!(get_state(RateConfig::default(), LimitConfig::default()), Some("idle"));
        assert_eq!(RateLimiter::adaptive("api").0.snapshot().unwrap().state, "idle");
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_waits_for_concurrency_is_counted() {
        let config = LimitConfig::builder().max_concurrency(1).build().unwrap();
        let set = LimiterSet::new(Emitter::new("api"), RateConfig::off(), config);
        set.concurrency.try_admit(0, || None);
        set.concurrency.poll_admission(0, &mut Position::Outside, Waker::noop(), false);
        assert_eq!(
            (set.snapshot().unwrap().values["waiting"], set.collect_gauges()[0].value),
            (1.0, 1.0)
        );
    }
}
