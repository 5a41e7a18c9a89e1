//! Reports individual calls to the metrics. Until they are started, a report is one branch.

use std::fmt::Debug;
use std::sync::Arc;

use super::counts::Count;
use super::emitter::Emitter;
use super::latency::LatencyBuckets;
use crate::error::Error;
use crate::time::Timestamp;

/// Receives the values that [`Count`] cannot express.
pub(crate) trait CallSink: Send + Sync {
    fn get_latency_buckets(&self, name: &str) -> Arc<LatencyBuckets>;
    fn on_call_timeout(&self, name: &str);
    fn on_keyed_call(&self, name: &str, key: &dyn Debug, count: Count);
}

impl Emitter {
    /// Reports a call that began at `started_at`, and has now ended with `error` or a response.
    #[inline(always)]
    pub(crate) fn record_call(&self, started_at: Timestamp, error: Option<&Error>) {
        if let Some(sink) = self.bus().call_sink.get() {
            self.publish_call(&**sink, started_at, error);
        }
    }

    #[cold]
    fn publish_call(&self, sink: &dyn CallSink, started_at: Timestamp, error: Option<&Error>) {
        let name = self.label().name();
        let latency = Timestamp::now() - started_at;
        self.latency_buckets.get_or_init(|| sink.get_latency_buckets(name)).add(latency);
        if error.is_some_and(Error::is_timeout) {
            sink.on_call_timeout(name);
        }
    }

    /// Reports the outcome of a call for `key`. A breaker without keys has a zero-sized `K`.
    #[inline(always)]
    pub(crate) fn count_for_key<K: Debug>(&self, key: &K, count: Count) {
        if size_of::<K>() > 0
            && let Some(sink) = self.bus().call_sink.get()
        {
            sink.on_keyed_call(self.label().name(), key, count);
        }
    }
}
