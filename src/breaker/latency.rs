//! How long successful calls take, and what that implies for a call that its caller cancels.

use std::hash::Hash;
use std::time::Duration;

use super::route::{Route, compute_hash};
use crate::sync::Mutex;
use crate::time::{AtomicTimestamp, Timestamp};

/// At most one call in this period is sampled, so that a busy breaker rarely takes the lock.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(1);
/// The number of means at which the least recently updated one is evicted.
const MAX_MEANS: usize = 128;
/// A mean covers about this period. It must be much longer than a queue takes to build up, or the
/// latency of an overloaded dependency becomes the normal one.
const MEAN_PERIOD: Duration = Duration::from_mins(1);
/// A call is overdue after this many times the mean latency.
const OVERDUE_FACTOR: u32 = 8;
/// No call is overdue before this time, because scheduling alone can delay a call for a while.
const MIN_OVERDUE: Duration = Duration::from_millis(100);
/// A call is overdue after this time, unless that is less than twice the mean latency.
const LONG_OVERDUE: Duration = Duration::from_secs(10);
/// The time after which a call is overdue if no call to its route has succeeded yet.
const DEFAULT_OVERDUE: Duration = Duration::from_secs(4);

/// The part of a response that a call waits for.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
#[cfg_attr(not(feature = "http"), expect(dead_code))]
pub(crate) enum Phase {
    /// The response, or its head if it has a body.
    Response,
    /// A body whose length is known, which is therefore not a stream.
    FiniteBody,
    /// A body that may be a stream, and so may be idle for any time.
    Body,
}

/// The mean latencies of the recently used keys and routes of a group. They are separate from the
/// circuits, because a healthy key has no circuit.
#[derive(Default)]
pub(super) struct Latencies {
    next_sample_at: AtomicTimestamp,
    means: Mutex<Vec<Mean>>,
}

struct Mean {
    id: u64,
    seconds: f32,
    sample_count: u32,
    updated_at: Timestamp,
}

impl Latencies {
    /// Returns whether to sample a call that starts `now`. Sampling at the start gives slow and
    /// fast calls the same chance.
    #[inline]
    pub(super) fn try_begin_sample(&self, now: Timestamp) -> bool {
        let is_due = now >= self.next_sample_at.load();
        if is_due {
            self.next_sample_at.store(now + SAMPLE_INTERVAL);
        }
        is_due
    }

    /// Adds the `latency` of a successful call to the means of its key and of its route.
    pub(super) fn record_sample(
        &self,
        key: &impl Hash,
        route: Option<Route<'_>>,
        phase: Phase,
        latency: Duration,
        now: Timestamp,
    ) {
        let ids = list_ids(key, route, phase);
        let mut means = self.means.lock();
        for id in ids {
            if let Some(mean) = means.iter_mut().find(|mean| mean.id == id) {
                mean.add_sample(latency, now);
                continue;
            }
            if means.len() == MAX_MEANS {
                let oldest_index = (0..MAX_MEANS).min_by_key(|&index| means[index].updated_at);
                means.swap_remove(oldest_index.unwrap_or(0));
            }
            let seconds = latency.as_secs_f32();
            means.push(Mean { id, seconds, sample_count: 1, updated_at: now });
        }
    }

    /// Returns the mean latency of `route`, or of `key` if the route has no sample.
    pub(super) fn get_mean(
        &self,
        key: &impl Hash,
        route: Option<Route<'_>>,
        phase: Phase,
    ) -> Option<Duration> {
        list_ids(key, route, phase).find_map(|id| self.find_mean(id))
    }

    fn find_mean(&self, id: u64) -> Option<Duration> {
        let means = self.means.lock();
        means.iter().find(|mean| mean.id == id).map(|mean| Duration::from_secs_f32(mean.seconds))
    }

    /// Returns whether a call that has `waited` for `phase` took far longer than successes take.
    /// Only then is its cancellation a failure of the dependency.
    pub(super) fn is_overdue(
        &self,
        key: &impl Hash,
        route: Option<Route<'_>>,
        phase: Phase,
        waited: Duration,
    ) -> bool {
        let is_past = |mean: Duration| {
            waited >= (mean * OVERDUE_FACTOR).clamp(MIN_OVERDUE, LONG_OVERDUE).max(mean * 2)
        };
        let mut means = list_ids(key, route, phase).map(|id| self.find_mean(id));
        match means.next().flatten() {
            Some(mean) => is_past(mean),
            // This route may be slower than the others, and a stream may be idle for any time.
            None => {
                phase != Phase::Body && waited >= DEFAULT_OVERDUE && means.flatten().all(is_past)
            }
        }
    }
}

/// Returns the IDs of the means that apply to a call: that of its route, then that of its key.
fn list_ids(key: &impl Hash, route: Option<Route<'_>>, phase: Phase) -> impl Iterator<Item = u64> {
    let key_id = compute_hash((key, phase == Phase::Response));
    let route_id = route.map(|route| compute_hash((key_id, route.hash_template())));
    route_id.into_iter().chain([key_id])
}

impl Mean {
    fn add_sample(&mut self, latency: Duration, now: Timestamp) {
        self.sample_count = self.sample_count.saturating_add(1);
        let time_weight = (now - self.updated_at).div_duration_f32(MEAN_PERIOD).min(0.25);
        let weight = time_weight.max(1.0 / self.sample_count as f32);
        // One stalled call must not hide the next stall, so limit each sample.
        let max_seconds = (self.seconds * OVERDUE_FACTOR as f32).max(1.0);
        self.seconds += weight * (latency.as_secs_f32().min(max_seconds) - self.seconds);
        self.updated_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_counts_as_at_most_eight_times_the_mean() {
        let latencies = Latencies::default();
        latencies.record_sample(&"other key", None, Phase::Response, LONG_OVERDUE, Timestamp::MIN);
        assert_eq!(latencies.get_mean(&(), None, Phase::Response), None);
        for latency in [1, 100].map(Duration::from_secs) {
            latencies.record_sample(&(), None, Phase::Response, latency, Timestamp::MIN);
        }
        assert_eq!(
            latencies.get_mean(&(), None, Phase::Response),
            Some(Duration::from_millis(4500))
        );
    }

    #[test]
    fn one_call_is_sampled_in_each_interval() {
        let latencies = Latencies::default();
        let times = [0, 999, 1000].map(|micros| Timestamp::MIN + Duration::from_micros(micros));
        assert_eq!(times.map(|now| latencies.try_begin_sample(now)), [true, false, true]);
    }

    #[test]
    fn a_call_is_overdue_after_eight_times_the_mean_within_bounds() {
        for (mean_millis, overdue_millis) in [(1, 100), (125, 1000), (2000, 10_000), (8000, 16_000)]
        {
            let (latencies, mean) = (Latencies::default(), Duration::from_millis(mean_millis));
            latencies.record_sample(&(), None, Phase::Response, mean, Timestamp::MIN);
            let is_overdue = |millis| {
                latencies.is_overdue(&(), None, Phase::Response, Duration::from_millis(millis))
            };
            assert!(!is_overdue(overdue_millis - 1) && is_overdue(overdue_millis), "mean {mean:?}");
        }
    }
}
