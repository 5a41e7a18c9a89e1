//! Counts call latencies in sharded buckets, so that a call neither allocates nor contends.

use std::time::Duration;

use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::counters::Counters;

/// Each power of two has `2^PRECISION_BITS` buckets.
const PRECISION_BITS: u32 = 3;
const BUCKET_COUNT: usize = ((u32::BITS - PRECISION_BITS + 1) << PRECISION_BITS) as usize;
/// A counter packs the call count above this bit, and below it the sum of the latencies' offsets
/// from the bucket's lower bound, in microseconds. One atomic addition updates both.
const COUNT_SHIFT: u32 = 36;

/// Latencies of up to `u32::MAX` microseconds, or 71 minutes. Longer ones are clamped.
pub(crate) struct LatencyBuckets(Counters<BUCKET_COUNT>);

impl LatencyBuckets {
    pub(crate) fn new() -> Self {
        let counters = Counters::default();
        counters.start();
        Self(counters)
    }

    pub(super) fn add(&self, latency: Duration) {
        let micros = u32::try_from(latency.as_micros()).unwrap_or(u32::MAX);
        let width_bits = (micros | 1).ilog2().saturating_sub(PRECISION_BITS);
        let index = (width_bits << PRECISION_BITS) + (micros >> width_bits);
        let offset = micros % (1 << width_bits);
        if let Some(counter) = self.0.get_local_shard(index as usize) {
            counter.fetch_add((1 << COUNT_SHIFT) + u64::from(offset), Relaxed);
        }
    }

    /// Resets the buckets, and yields the mean in seconds and the call count of each that was used.
    pub(crate) fn take_samples(&self) -> impl Iterator<Item = (f64, usize)> {
        (0..BUCKET_COUNT).filter_map(|index| {
            let packed = self.0.take(index);
            let (call_count, offset_sum) = (packed >> COUNT_SHIFT, packed % (1 << COUNT_SHIFT));
            let width_bits = (index >> PRECISION_BITS).saturating_sub(1);
            let lower_bound = (index - (width_bits << PRECISION_BITS)) << width_bits;
            let mean_micros = lower_bound as f64 + offset_sum as f64 / call_count as f64;
            (call_count > 0).then_some((mean_micros / 1e6, call_count as usize))
        })
    }
}
