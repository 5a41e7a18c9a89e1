//! Measures the same layers with metrics disabled and enabled. The ratio in the second row is the
//! overhead of metrics.

use metrics_exporter_prometheus::PrometheusBuilder;
use tower::{Layer, Service};
use tower_ballast::metrics::Metrics;
use tower_ballast::registry::Registry;
use tower_ballast::{BreakerConfig, CircuitBreakerLayer};

use crate::ballast;
use crate::cases::Case;
use crate::harness::Candidate;
use crate::leaf::Leaf;

fn create_metrics_case<L>(name: &str, layers: fn(&Registry) -> L) -> Case
where
    L: Layer<Leaf, Service: Service<u64, Future: Send> + Clone + Send + 'static> + 'static,
{
    // Without metrics, the registry is dropped immediately, so the layers behave as if they had
    // never been registered.
    let off = Candidate::new("metrics off", move |leaf| layers(&Registry::new()).layer(leaf));
    let on = Candidate::new("metrics on", move |leaf| {
        let registry = Registry::new();
        Metrics::start(&registry);
        layers(&registry).layer(leaf)
    });
    (format!("metrics: {name}"), vec![off, on])
}

fn create_breaker_layer(registry: &Registry) -> CircuitBreakerLayer<u64> {
    let breaker = ballast::create_breaker(BreakerConfig::default());
    registry.register(&breaker);
    CircuitBreakerLayer::new(breaker).classifier(ballast::create_classifier())
}

pub fn create_cases() -> [Case; 2] {
    PrometheusBuilder::new().install_recorder().unwrap();
    let stack = |registry: &Registry| {
        let (fallback, retry) = (ballast::create_fallback_layer(), ballast::create_retry());
        registry.register(&fallback).register(&retry);
        (fallback, create_breaker_layer(registry), retry)
    };
    [
        create_metrics_case("fixed fallback, breaker, retry", stack),
        create_metrics_case("breaker alone", create_breaker_layer),
    ]
}
