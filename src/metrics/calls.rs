//! Publishes the latency and timeouts of calls, and the metrics that have a `key` label.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use metrics::{SharedString, counter, histogram};
use parking_lot::Mutex;

use super::labels::{KeyLabels, NameLabels};
use crate::error::Error;
use crate::error::label::{format_key_unquoted, strip_quotes};
use crate::event::{CallSink, Count, Event, EventKind, LatencyBuckets};

/// Each registered bus has a reference to this value.
#[derive(Default)]
pub(super) struct CallPublisher {
    pub(super) names: NameLabels,
    pub(super) keys: KeyLabels,
    /// The latencies since the last flush, by the value of the `name` label.
    latencies: Mutex<HashMap<SharedString, Arc<LatencyBuckets>>>,
}

impl CallPublisher {
    pub(super) fn publish_latencies(&self) {
        // The first call of a layer takes this lock, so release it before calling the recorder.
        let latencies = self.latencies.lock().clone();
        for (name, buckets) in latencies {
            for (seconds, call_count) in buckets.take_samples() {
                histogram!("ballast_call_seconds", "name" => name.clone())
                    .record_many(seconds, call_count);
            }
        }
    }

    pub(super) fn publish_event(&self, event: &Event<'_>) {
        if matches!(event.kind, EventKind::Retrying { .. })
            && event.error.is_some_and(Error::is_timeout)
        {
            self.count_timeout(event.name, "attempt");
        }
        if let Some(key) =
            event.key.filter(|_| event.kind.is_transition() && self.keys.is_enabled())
        {
            let name = self.names.get_label(event.name);
            let key = self.keys.get_label(&name, strip_quotes(key));
            counter!("ballast_key_transitions_total", "name" => name, "key" => key, "event" => event.kind.name())
                .increment(1);
        }
    }

    fn count_timeout(&self, name: &str, scope: &'static str) {
        counter!("ballast_timeouts_total", "name" => self.names.get_label(name), "scope" => scope)
            .increment(1);
    }
}

impl CallSink for CallPublisher {
    fn get_latency_buckets(&self, name: &str) -> Arc<LatencyBuckets> {
        let name = self.names.get_label(name);
        self.latencies.lock().entry(name).or_insert_with(|| Arc::new(LatencyBuckets::new())).clone()
    }

    fn on_call_timeout(&self, name: &str) {
        self.count_timeout(name, "call");
    }

    fn on_keyed_call(&self, name: &str, key: &dyn Debug, count: Count) {
        let Some(key) = self.keys.is_enabled().then(|| format_key_unquoted(key)).flatten() else {
            return;
        };
        let outcome = match count {
            Count::Success => "success",
            Count::Failure => "failure",
            Count::RejectedByBreaker => "rejected",
            _ => "no_verdict",
        };
        let name = self.names.get_label(name);
        let key = self.keys.get_label(&name, &key);
        counter!("ballast_key_calls_total", "name" => name, "key" => key, "outcome" => outcome)
            .increment(1);
    }
}
