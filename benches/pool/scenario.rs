//! The description of a scenario. Times are in seconds and rates are per second.

use std::ops::Range;

/// The number of workers in each replica.
pub const WORKER_COUNT: usize = 4;
/// The sigma of the log-normal service time.
const SIGMA: f64 = 0.5;
/// The probability that a service time exceeds three times its p99 (a z-score of 4.52).
pub const BASELINE_SLOW_PROBABILITY: f64 = 3.05e-6;

/// The replicas of a dependency while they are healthy.
#[derive(Clone, Copy, Debug)]
pub struct Cluster {
    pub replica_count: usize,
    pub mean_service_time: f64,
    /// Multiplies the durations of the scenario and its faults, to bound the number of calls.
    pub time_scale: f64,
}

impl Cluster {
    pub fn get_capacity(&self) -> f64 {
        (self.replica_count * WORKER_COUNT) as f64 / self.mean_service_time
    }

    /// Returns three times the p99 latency of an unloaded replica.
    pub fn get_latency_limit(&self) -> f64 {
        3.0 * self.compute_service_time(2.326)
    }

    pub fn get_caller_timeout(&self) -> f64 {
        (100.0 * self.mean_service_time).max(2.0)
    }

    pub fn draw_service_time(&self, rng: &mut fastrand::Rng) -> f64 {
        let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
        self.compute_service_time(radius * (std::f64::consts::TAU * rng.f64()).cos())
    }

    fn compute_service_time(&self, z_score: f64) -> f64 {
        self.mean_service_time * (SIGMA * z_score - SIGMA * SIGMA / 2.0).exp()
    }
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let milliseconds = self.mean_service_time * 1000.0;
        write!(formatter, "{} replicas, {milliseconds} ms", self.replica_count)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultKind {
    /// Refuses new connections and resets the requests in flight.
    Dead,
    /// Sends no response until the fault ends.
    Hung,
    /// Multiplies the service time by `factor`.
    Slow { factor: f64 },
    /// Multiplies the service time by a factor that falls linearly from `initial_factor` to 1.
    WarmingUp { initial_factor: f64 },
    /// Responds with 503 with `probability`.
    Failing { probability: f64 },
    /// Responds with 429 above `rate`, using a token bucket.
    Throttling { rate: f64 },
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub replica_indices: Range<usize>,
    pub interval: Range<f64>,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: String,
    pub cluster: Cluster,
    pub duration: f64,
    /// The rate of the Poisson arrivals.
    pub rate: f64,
    /// The number of independent instances of the candidate, which share the traffic evenly.
    pub client_count: usize,
    /// The faults of one replica are in chronological order and do not overlap.
    pub faults: Vec<Fault>,
}

impl Scenario {
    /// Returns whether all replicas are dead at some time between `start_time` and `end_time`.
    pub fn overlaps_total_outage(&self, start_time: f64, end_time: f64) -> bool {
        self.faults.iter().any(|Fault { kind, replica_indices, interval }| {
            *kind == FaultKind::Dead
                && replica_indices.len() == self.cluster.replica_count
                && start_time < interval.end
                && end_time >= interval.start
        })
    }
}
