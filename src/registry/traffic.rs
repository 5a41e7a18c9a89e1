//! The recent traffic of each name, sampled once a second from the counts of its layers.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::inner::RegistryInner;
use super::snapshot::Entry;
use crate::event::{Count, Counts, Event, EventBus, EventKind, Totals, is_alive};
use crate::time::Timestamp;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SAMPLE_COUNT: usize = 120;
/// The number of samples that a current rate is the mean of.
const CURRENT_SAMPLE_COUNT: usize = 5;

/// The traffic of one name in one sample interval, per second.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Rates {
    pub(crate) calls: f32,
    pub(crate) failures: f32,
    pub(crate) rejections: f32,
    pub(crate) retries: f32,
    pub(crate) stale_responses: f32,
}

/// The recent traffic of one name.
#[derive(Clone, Default)]
pub(crate) struct Series {
    /// Oldest first. A listed series has at least one.
    pub(crate) samples: VecDeque<Rates>,
    /// Whether a breaker or a retry layer has counted a call. Other layers count none.
    pub(crate) has_calls: bool,
    /// Whether a breaker has counted a call. Other layers count no failures.
    pub(crate) has_failures: bool,
}

impl Series {
    /// Returns the mean of `select_rate` over the newest samples.
    pub(crate) fn get_current_rate(&self, select_rate: fn(&Rates) -> f32) -> f32 {
        let newest = self.samples.iter().rev().take(CURRENT_SAMPLE_COUNT);
        let sample_count = newest.len();
        newest.map(select_rate).sum::<f32>() / sample_count as f32
    }

    /// Appends one sample for each second of `elapsed`, over which `increase` is spread evenly.
    fn add_samples(&mut self, increase: &Increase, elapsed: Duration) {
        let sum = |counts: &[Count]| counts.iter().map(|&count| increase.counts.get(count)).sum();
        let breaker_calls: u64 =
            sum(&[Count::Success, Count::Failure, Count::NoVerdict, Count::RejectedByBreaker]);
        let first_attempts = sum(&[Count::FirstAttempt]);
        self.has_failures |= breaker_calls > 0;
        self.has_calls |= breaker_calls > 0 || first_attempts > 0;

        let to_rate = |count: u64| count as f32 / elapsed.as_secs_f32();
        let rates = Rates {
            // A breaker and a retry layer of one name both count the same call.
            calls: to_rate(first_attempts.max(breaker_calls + sum(&[Count::RejectedByPolicy]))),
            failures: to_rate(sum(&[Count::Failure])),
            rejections: to_rate(sum(&[
                Count::RejectedByBreaker,
                Count::RejectedByPolicy,
                Count::RejectedByRate,
                Count::RejectedByConcurrency,
            ])),
            retries: to_rate(sum(&[Count::LaterAttempt])),
            stale_responses: to_rate(increase.stale_responses),
        };
        for _ in 0..elapsed.as_secs().min(MAX_SAMPLE_COUNT as u64) {
            if self.samples.len() == MAX_SAMPLE_COUNT {
                self.samples.pop_front();
            }
            self.samples.push_back(rates);
        }
    }
}

/// What the layers of one name have counted since the previous sample.
#[derive(Default)]
struct Increase {
    counts: Totals,
    stale_responses: u64,
}

/// Does nothing until [`RegistryInner::start_sampling`] is called.
#[derive(Default)]
pub(crate) struct Traffic {
    is_enabled: AtomicBool,
    /// The stale responses of each name since the previous sample.
    stale_responses: Mutex<HashMap<String, u64>>,
    sampler: Mutex<Sampler>,
}

#[derive(Default)]
struct Sampler {
    sampled_at: Option<Timestamp>,
    /// The totals at `sampled_at`, by address. The `Weak` prevents the reuse of that address.
    previous_totals: HashMap<usize, (Weak<Counts>, Totals)>,
    /// Only the names that have traffic in their samples.
    series: BTreeMap<String, Series>,
}

impl Traffic {
    pub(super) fn on_bus_added(&self, bus: &EventBus) {
        if self.is_enabled.load(SeqCst) {
            bus.enable_counts();
        }
    }

    pub(super) fn on_event(&self, event: &Event<'_>) {
        if matches!(event.kind, EventKind::ServedStale { .. } | EventKind::ServedLastResort)
            && self.is_enabled.load(SeqCst)
        {
            let mut counts = self.stale_responses.lock();
            match counts.get_mut(event.name) {
                Some(count) => *count += 1,
                None => _ = counts.insert(event.name.to_owned(), 1),
            }
        }
    }
}

impl Sampler {
    /// Returns the increase of each name's counts since the previous call.
    fn read_increases(&mut self, buses: &[Arc<EventBus>]) -> HashMap<String, Increase> {
        let mut increases = HashMap::<_, Increase>::new();
        for (label, counts) in buses.iter().flat_map(|bus| bus.enable_counts()) {
            let (_, previous) = self
                .previous_totals
                .entry(Arc::as_ptr(&counts).addr())
                .or_insert_with(|| (Arc::downgrade(&counts), Totals::default()));
            let current = counts.get_totals();
            if current != *previous {
                let increase = increases.entry(label.name().to_owned()).or_default();
                increase.counts.add_increase(previous, &current);
                *previous = current;
            }
        }
        self.previous_totals.retain(|_, (counts, _)| is_alive(counts));
        increases
    }

    fn add_samples(&mut self, increases: &HashMap<String, Increase>, elapsed: Duration) {
        for name in increases.keys() {
            self.series.entry(name.clone()).or_default();
        }
        self.series.retain(|name, series| {
            series.add_samples(increases.get(name).unwrap_or(&Increase::default()), elapsed);
            series.samples.iter().any(|rates| *rates != Rates::default())
        });
    }
}

impl RegistryInner {
    /// Enables counting, and spawns a thread that samples until the registry is dropped. A task would
    /// panic in a runtime without a timer, and would miss its samples while the runtime is blocked.
    pub(crate) fn start_sampling(self: &Arc<Self>) {
        if self.traffic.is_enabled.swap(true, SeqCst) {
            return;
        }
        let mut delay = self.sample_if_due();
        let registry = Arc::downgrade(self);
        let runtime = Handle::try_current().ok();
        let sample_until_dropped = move || {
            // Use the clock of the runtime, which a test may have paused.
            let _context = runtime.as_ref().map(Handle::enter);
            loop {
                thread::sleep(delay);
                let Some(registry) = registry.upgrade() else { break };
                delay = registry.sample_if_due();
            }
        };
        let builder = thread::Builder::new().name("ballast-traffic".to_owned());
        if let Err(error) = builder.spawn(sample_until_dropped) {
            tracing::warn!(target: "tower_ballast", %error, "failed to spawn the traffic sampler");
        }
    }

    /// Returns the names that have recent traffic, sorted.
    pub(crate) fn list_traffic(&self) -> Vec<Entry<Series>> {
        self.sample_if_due();
        let to_entry = |(name, series): (&String, &Series)| Entry {
            name: name.clone(),
            key: None,
            status: series.clone(),
            last_error: None,
        };
        self.traffic.sampler.lock().series.iter().map(to_entry).collect()
    }

    /// Returns the time until the next sample is due. The first call only records the totals.
    fn sample_if_due(&self) -> Duration {
        // The buses outlive the lock, because dropping one drops the user's listeners.
        let buses = self.list_buses();
        let mut sampler = self.traffic.sampler.lock();
        let now = Timestamp::now();
        let elapsed = sampler.sampled_at.map(|sampled_at| now - sampled_at);
        if let Some(elapsed) = elapsed.filter(|elapsed| *elapsed < SAMPLE_INTERVAL) {
            return SAMPLE_INTERVAL - elapsed;
        }
        sampler.sampled_at = Some(now);
        let mut increases = sampler.read_increases(&buses);
        let stale_responses = std::mem::take(&mut *self.traffic.stale_responses.lock());
        for (name, count) in stale_responses {
            increases.entry(name).or_default().stale_responses = count;
        }
        if let Some(elapsed) = elapsed {
            sampler.add_samples(&increases, elapsed);
        }
        SAMPLE_INTERVAL
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::Registry;

    #[test]
    fn samples_are_taken_without_a_runtime_or_a_request() {
        let registry = Registry::new();
        registry.0.start_sampling();
        let get_sample_time = || registry.0.traffic.sampler.lock().sampled_at.unwrap();
        let started_at = get_sample_time();
        while get_sample_time() == started_at {
            assert!(Timestamp::now() - started_at < 30 * SAMPLE_INTERVAL, "no sample was taken");
            thread::sleep(SAMPLE_INTERVAL / 20);
        }
        assert!(get_sample_time() - started_at >= SAMPLE_INTERVAL);
    }
}
