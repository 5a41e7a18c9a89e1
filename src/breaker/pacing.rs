//! Adapts the interval between probes to the call rate, so that probes stay a minority of calls.

use std::time::Duration;

/// The number of hanging probes that are in flight at a time, once their latency is known.
const MAX_HANGING_PROBES: u32 = 8;
/// The longest cooldown that `MAX_HANGING_PROBES` causes, because it delays the recovery.
const MAX_HANGING_COOLDOWN: Duration = Duration::from_millis(600);

/// The call rate and the probe behaviour that were measured during one outage.
#[derive(Debug, Default)]
pub(super) struct ProbePacer {
    /// The moving average of the time between calls.
    mean_interval: Duration,
    /// True if the last probe took longer than its cooldown. The dependency may be overloaded, in
    /// which case each probe costs it as much as a regular call.
    pub(super) are_probes_hanging: bool,
    /// How long calls take to fail, or zero if the breaker does not track it.
    pub(super) failure_latency: Duration,
}

impl ProbePacer {
    /// Every sample is limited to `max_interval`. Otherwise one pause in the traffic would delay
    /// the probes long after it.
    pub(super) fn new(interval: Duration, max_interval: Duration) -> Self {
        Self { mean_interval: interval.min(max_interval), ..Self::default() }
    }

    /// Adds a sample: the time from when a probe was due until the next call arrived.
    pub(super) fn record_interval(&mut self, interval: Duration, max_interval: Duration) {
        self.mean_interval =
            self.mean_interval - self.mean_interval / 8 + interval.min(max_interval) / 8;
    }

    /// Returns the cooldown at which 4 in 9 calls are probes, or 1 in 4 while probes hang.
    pub(super) fn cooldown(&self) -> Duration {
        if self.are_probes_hanging {
            let spacing = (self.failure_latency / MAX_HANGING_PROBES).min(MAX_HANGING_COOLDOWN);
            self.mean_interval.saturating_mul(3).max(spacing)
        } else {
            self.mean_interval.saturating_mul(5) / 4
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_hanging_probes_overlap_up_to_a_maximum_cooldown() {
        for (latency_secs, expected_millis) in [(2, 250), (30, 600)] {
            let failure_latency = Duration::from_secs(latency_secs);
            let pacer =
                ProbePacer { are_probes_hanging: true, failure_latency, ..ProbePacer::default() };
            assert_eq!(pacer.cooldown(), Duration::from_millis(expected_millis));
        }
    }
}
