//! The description of a scenario. Times are in seconds and rates are per second.

use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: String,
    pub duration: f64,
    /// The interval in which the `fault_*` fields apply.
    pub fault_interval: Range<f64>,
    pub traffic: Traffic,
    /// The number of independent instances of the candidate, which share the traffic evenly.
    pub client_count: usize,
    pub caller_timeout: Option<f64>,
    pub server: ServerConfig,
}

impl Scenario {
    pub fn is_fault_active(&self, time: f64) -> bool {
        self.fault_interval.contains(&time)
    }

    /// Returns the intervals before, during and after the fault. An interval can be empty.
    pub fn get_phases(&self) -> [Range<f64>; 3] {
        let Range { start, end } = self.fault_interval;
        [0.0..start, start..end, end..self.duration]
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Traffic {
    /// Poisson arrivals.
    OpenLoop { rate: f64, fault_rate: f64 },
    /// Each task makes one call at a time, and sleeps for 100 ms after a failure.
    ClosedLoop { task_count: usize },
}

#[derive(Clone, Copy, Debug)]
pub enum ServerConfig {
    Quota(Quota),
    Workers(WorkerPool),
}

/// A server that accepts or throttles each request on arrival.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub rate: f64,
    pub fault_rate_factor: f64,
    pub algorithm: QuotaAlgorithm,
    pub sends_retry_after: bool,
    pub latency: f64,
    pub throttled_latency: f64,
    /// The probability of a 429 that is independent of the rate and consumes no quota.
    pub random_throttle_probability: f64,
}

impl Quota {
    pub fn get_rate(&self, is_fault_active: bool) -> f64 {
        self.rate * if is_fault_active { self.fault_rate_factor } else { 1.0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum QuotaAlgorithm {
    /// A `capacity` of 1 allows no burst.
    TokenBucket {
        capacity: f64,
    },
    FixedWindow {
        length: f64,
    },
}

/// A FIFO server that also processes the requests of callers that have timed out.
#[derive(Clone, Copy, Debug)]
pub struct WorkerPool {
    pub worker_count: usize,
    pub fault_worker_count: usize,
    pub mean_service_time: f64,
    pub fault_service_time_factor: f64,
    pub fault_network_delay: f64,
    pub distribution: Distribution,
    /// The probability of a 503 that is independent of the load and occupies no worker.
    pub error_probability: f64,
}

impl WorkerPool {
    pub fn get_mean_service_time(&self, is_fault_active: bool) -> f64 {
        self.mean_service_time * if is_fault_active { self.fault_service_time_factor } else { 1.0 }
    }

    pub fn get_network_delay(&self, is_fault_active: bool) -> f64 {
        if is_fault_active { self.fault_network_delay } else { 0.0 }
    }

    pub fn get_capacity(&self, is_fault_active: bool) -> f64 {
        let count = if is_fault_active { self.fault_worker_count } else { self.worker_count };
        count as f64 / self.get_mean_service_time(is_fault_active)
    }

    /// Returns three times the p99 latency of the unloaded server.
    pub fn get_latency_limit(&self, is_fault_active: bool) -> f64 {
        let p99 = self.get_mean_service_time(is_fault_active) * self.distribution.get_p99();
        3.0 * (p99 + self.get_network_delay(is_fault_active))
    }
}

/// A distribution of service times, normalized to a mean of 1.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    LogNormal {
        sigma: f64,
    },
    /// Two log-normal modes with sigma 0.5: 90% with mean `FAST_MEAN`, 10% with mean `SLOW_MEAN`.
    Bimodal,
}

const FAST_MEAN: f64 = 0.2;
const SLOW_MEAN: f64 = 8.2;

fn compute_log_normal(sigma: f64, z_score: f64) -> f64 {
    (sigma * z_score - sigma * sigma / 2.0).exp()
}

impl Distribution {
    pub fn draw_sample(self, rng: &mut fastrand::Rng) -> f64 {
        let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
        let z_score = radius * (std::f64::consts::TAU * rng.f64()).cos();
        match self {
            Self::LogNormal { sigma } => compute_log_normal(sigma, z_score),
            Self::Bimodal if rng.f64() < 0.1 => SLOW_MEAN * compute_log_normal(0.5, z_score),
            Self::Bimodal => FAST_MEAN * compute_log_normal(0.5, z_score),
        }
    }

    fn get_p99(self) -> f64 {
        match self {
            Self::LogNormal { sigma } => compute_log_normal(sigma, 2.326),
            // The p99 of the mixture is the p90 of the slow mode.
            Self::Bimodal => SLOW_MEAN * compute_log_normal(0.5, 1.282),
        }
    }
}
