//! The retry layer as a registry sees it.

use std::sync::Arc;

use super::shared::RetryCore;
use crate::component::{Component, Gauge};

/// The state of a retry throttle at one point in time.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ThrottleSnapshot {
    /// The number of retries that the throttle allows now.
    pub tokens: f64,
    /// The maximum number of tokens.
    pub capacity: u32,
}

impl RetryCore {
    /// Returns the layer's own throttle, and that of each key which is not full.
    pub(crate) fn list_throttles(&self) -> Vec<(Option<String>, ThrottleSnapshot)> {
        let Some(throttle) = self.budget.get().throttle else { return Vec::new() };
        let keyed_buckets = self.keyed.iter().flat_map(|buckets| buckets.list_depleted());
        let buckets = keyed_buckets.chain([(None, Arc::clone(&self.bucket))]);
        let capacity = throttle.capacity;
        buckets
            .map(|(key, bucket)| {
                (key, ThrottleSnapshot { tokens: bucket.get_token_count(throttle), capacity })
            })
            .collect()
    }
}

impl Component for RetryCore {
    fn kind(&self) -> &'static str {
        "retry"
    }

    fn collect_gauges(&self) -> Vec<Gauge> {
        let to_gauge = |(_, throttle): (_, ThrottleSnapshot)| Gauge {
            is_minimum: true,
            ..Gauge::new("ballast_throttle_tokens", throttle.tokens)
        };
        self.list_throttles().into_iter().map(to_gauge).collect()
    }
}
