//! Publishes the counters and gauges of a [`Registry`] through the [`metrics`] facade.
//!
//! See the [guide](crate::guide::metrics) for the metric names, labels and alerts.
//!
//! ```
//! use tower_ballast::metrics::Metrics;
//! use tower_ballast::registry::Registry;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let exporter = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
//! let registry = Registry::new();
//! let metrics = Metrics::start(&registry);
//!
//! metrics.flush();
//! println!("{}", exporter.render());
//! # }
//! ```

mod calls;
mod counts;
mod events;
mod gauges;
mod labels;

use std::sync::Arc;
use std::time::Duration;

use metrics::{describe_counter, describe_gauge, describe_histogram};
use parking_lot::Mutex;

use self::calls::CallPublisher;
use self::gauges::PublishedGauges;
use crate::event::{Event, EventBus};
use crate::registry::{Observer, Registry, RegistryInner};

const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// Publishes the metrics of one registry, until the runtime ends.
///
/// Events are sent to the recorder immediately. Calls are counted separately for each thread, to
/// avoid contention, and are published with the gauges once a second.
///
/// ```
/// use tower_ballast::{Pipeline, metrics::Metrics, registry::Registry};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let exporter = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
/// let (registry, pipeline) = (Registry::new(), Pipeline::new("prices"));
/// let metrics = Metrics::start(registry.register(&pipeline));
///
/// metrics.flush();
/// assert!(exporter.render().contains(r#"name="prices""#));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Metrics {
    registry: Registry,
}

impl Metrics {
    /// Enables call counting, and spawns the task that publishes the metrics. Install the recorder
    /// first. Dropping the returned handle or the registry does not stop the task.
    ///
    /// # Panics
    ///
    /// Panics if it is called outside a Tokio runtime.
    pub fn start(registry: &Registry) -> Self {
        registry.0.observer.get_or_init(|| Box::<Publisher>::default());
        let metrics = Self { registry: registry.clone() };
        describe_metrics();
        metrics.flush();
        let publisher = metrics.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(FLUSH_INTERVAL).await;
                publisher.flush();
            }
        });
        metrics
    }

    /// Also publishes `ballast_key_calls_total` and `ballast_key_transitions_total`, which have a
    /// `key` label. For each name, the first `max_keys` keys get a label value, and all later keys
    /// count as `other`. 0 disables these metrics.
    ///
    /// Keys are published unredacted, and each keyed call formats its key.
    pub fn with_key_label(self, max_keys: usize) -> Self {
        self.registry.0.observer.get().iter().for_each(|observer| observer.set_max_keys(max_keys));
        self
    }

    /// Publishes the counts and gauges now, for example just before a scrape.
    pub fn flush(&self) {
        let registry = &self.registry.0;
        registry.observer.get().iter().for_each(|observer| observer.flush(registry));
    }
}

#[derive(Default)]
struct Publisher {
    calls: Arc<CallPublisher>,
    #[cfg(feature = "cycle")]
    orders: labels::OrderLabels,
    gauges: Mutex<PublishedGauges>,
}

impl Observer for Publisher {
    fn on_bus_added(&self, bus: &EventBus) {
        bus.call_sink.get_or_init(|| self.calls.clone());
        counts::publish_initial_counters(&self.calls.names, bus);
        counts::publish_counts(&self.calls.names, bus);
    }

    fn on_bus_dropped(&self, bus: &EventBus) {
        counts::publish_counts(&self.calls.names, bus);
    }

    fn on_event(&self, event: &Event<'_>) {
        events::publish_event(&self.calls.names, event);
        self.calls.publish_event(event);
    }

    #[cfg(feature = "cycle")]
    fn on_tick(&self, scheduler: &str, summary: &crate::cycle::CycleFaultSummary) {
        events::publish_tick(&self.calls.names, &self.orders, scheduler, summary);
    }

    fn set_max_keys(&self, max_keys: usize) {
        self.calls.keys.set_max_keys(max_keys);
    }

    fn flush(&self, registry: &RegistryInner) {
        // The buses outlive the lock, because dropping one drops the user's listeners.
        let buses = registry.list_buses();
        // The lock covers the counts too. Otherwise a flush could return while another still holds
        // counts that it has taken, and older gauge values could overwrite newer ones.
        let mut gauges = self.gauges.lock();
        buses.iter().for_each(|bus| self.on_bus_added(bus));
        self.calls.publish_latencies();
        gauges.publish(&self.calls.names, registry);
    }
}

fn describe_metrics() {
    for (name, help) in [
        ("ballast_calls_total", "Calls that a breaker admitted, by outcome."),
        (
            "ballast_rejections_total",
            "Calls that a breaker, a failure policy or a limiter rejected.",
        ),
        ("ballast_attempts_total", "Attempts that a retry layer made."),
        ("ballast_retries_total", "Retries and hedges that were planned."),
        ("ballast_retries_stopped_total", "Retryable failures that were not retried, by reason."),
        ("ballast_transitions_total", "Changes of state of breakers, policies and schedulers."),
        ("ballast_failures_total", "Failures beneath a failure policy."),
        ("ballast_restarts_total", "Restarts that a failure policy began."),
        (
            "ballast_stale_answers_total",
            "Failed calls that last-good replaced, and stale keys in ticks.",
        ),
        ("ballast_timeouts_total", "Calls, and retried attempts, that ended with a timeout."),
        ("ballast_last_good_bypasses_total", "Reads that last-good could neither store nor serve."),
        ("ballast_key_calls_total", "Calls of each key of a breaker, by outcome."),
        ("ballast_key_transitions_total", "Changes of state of each key."),
        ("ballast_missed_ticks_total", "Ticks that a scheduler left out because it was late."),
    ] {
        describe_counter!(name, help);
    }
    for (name, help) in [
        ("ballast_breakers", "Breakers in each state."),
        ("ballast_policies", "Failure policies that are running, holding or stopped."),
        ("ballast_throttle_tokens", "Retries left in the emptiest throttle."),
        ("ballast_store_entries", "Values in last-good stores."),
        ("ballast_limit_calls_per_second", "The lowest rate that a rate limiter has learned."),
        ("ballast_limit_concurrency", "The lowest limit that an adaptive limit has learned."),
        ("ballast_limit_waiting", "Calls that wait at a limiter."),
        ("ballast_endpoints", "Endpoints of a pool in each state."),
        ("ballast_emergency", "1 while a scheduler is in emergency mode."),
    ] {
        describe_gauge!(name, help);
    }
    describe_histogram!("ballast_call_seconds", "Call latency, including retries and backoff.");
    describe_histogram!("ballast_tick_seconds", "How long ticks take.");
    describe_histogram!("ballast_order_seconds", "How long the nodes of one order take.");
}
