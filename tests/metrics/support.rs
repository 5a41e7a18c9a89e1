//! A fixture that exports a registry's metrics to a thread-local Prometheus recorder.

use metrics::LocalRecorderGuard;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tower_ballast::CircuitBreaker;
use tower_ballast::metrics::Metrics;
use tower_ballast::registry::Registry;

use crate::common::threshold_3_config;

pub struct Fixture {
    pub registry: Registry,
    pub metrics: Metrics,
    pub exporter: PrometheusHandle,
    _recorder_guard: LocalRecorderGuard<'static>,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with_registry(Registry::new())
    }

    pub fn with_registry(registry: Registry) -> Self {
        let recorder = Box::leak(Box::new(PrometheusBuilder::new().build_recorder()));
        let _recorder_guard = metrics::set_default_local_recorder(recorder);
        let (metrics, exporter) = (Metrics::start(&registry), recorder.handle());
        Self { registry, metrics, exporter, _recorder_guard }
    }

    pub fn register_breaker(&self, name: &str) -> CircuitBreaker {
        let breaker = CircuitBreaker::new(name, threshold_3_config().build().unwrap());
        self.registry.register(&breaker);
        breaker
    }

    pub fn scrape(&self) -> Scrape {
        self.metrics.flush();
        Scrape(self.exporter.render())
    }
}

pub struct Scrape(pub String);

impl Scrape {
    /// Returns the sorted sample lines, without their `ballast_` prefix.
    pub fn lines(&self) -> Vec<&str> {
        let samples = self.0.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let mut lines: Vec<_> =
            samples.map(|line| line.strip_prefix("ballast_").expect(line)).collect();
        lines.sort_unstable();
        lines
    }

    pub fn count(&self, prefix: &str) -> usize {
        self.lines().iter().filter(|line| line.starts_with(prefix)).count()
    }

    #[track_caller]
    pub fn assert_line(&self, line: &str) -> &Self {
        assert!(self.lines().contains(&line), "no `{line}` in {:#?}", self.lines());
        self
    }
}
