//! Computes the result and the completion time of each request when it arrives.

use crate::client::Failure;
use crate::scenario::{Quota, QuotaAlgorithm, Scenario, ServerConfig, WorkerPool};

/// Absorbs floating-point error in comparisons of token counts and window indices.
const EPSILON: f64 = 1e-9;

pub struct Reply {
    pub completion_time: f64,
    pub result: Result<(), Failure>,
}

pub struct Server {
    scenario: Scenario,
    rng: fastrand::Rng,
    used_tokens: f64,
    last_arrival_time: f64,
    worker_idle_times: Vec<f64>,
}

impl Server {
    pub fn new(scenario: Scenario, rng: fastrand::Rng) -> Self {
        Self { scenario, rng, used_tokens: 0.0, last_arrival_time: 0.0, worker_idle_times: vec![] }
    }

    pub fn handle_request(&mut self, time: f64) -> Reply {
        match self.scenario.server {
            ServerConfig::Quota(quota) => self.apply_quota(quota, time),
            ServerConfig::Workers(pool) => self.assign_worker(pool, time),
        }
    }

    fn apply_quota(&mut self, quota: Quota, time: f64) -> Reply {
        let rate = quota.get_rate(self.scenario.is_fault_active(time));
        let previous_time = std::mem::replace(&mut self.last_arrival_time, time);
        let (capacity, refill_delay) = match quota.algorithm {
            QuotaAlgorithm::TokenBucket { capacity } => {
                self.used_tokens = (self.used_tokens - (time - previous_time) * rate).max(0.0);
                (capacity, (self.used_tokens + 1.0 - capacity) / rate)
            }
            QuotaAlgorithm::FixedWindow { length } => {
                let get_window_index = |time: f64| (time / length + EPSILON).floor();
                if get_window_index(time) > get_window_index(previous_time) {
                    self.used_tokens = 0.0;
                }
                ((rate * length).ceil(), (get_window_index(time) + 1.0) * length - time)
            }
        };
        let is_exhausted = self.used_tokens + 1.0 > capacity + EPSILON;
        if is_exhausted || self.rng.f64() < quota.random_throttle_probability {
            let seconds = if is_exhausted { refill_delay.ceil().max(1.0) as u64 } else { 1 };
            let retry_after_seconds = quota.sends_retry_after.then_some(seconds);
            let result = Err(Failure::Throttled { retry_after_seconds });
            return Reply { completion_time: time + quota.throttled_latency, result };
        }
        self.used_tokens += 1.0;
        Reply { completion_time: time + quota.latency, result: Ok(()) }
    }

    fn assign_worker(&mut self, pool: WorkerPool, time: f64) -> Reply {
        if self.rng.f64() < pool.error_probability {
            return Reply { completion_time: time + 0.002, result: Err(Failure::Unavailable) };
        }
        self.worker_idle_times.resize(pool.worker_count, 0.0);
        let (mut worker_index, mut start_time) = (0, f64::INFINITY);
        for (index, idle_time) in self.worker_idle_times.iter().enumerate() {
            let mut available_time = idle_time.max(time);
            if index >= pool.fault_worker_count && self.scenario.is_fault_active(available_time) {
                available_time = self.scenario.fault_interval.end;
            }
            if available_time < start_time {
                (worker_index, start_time) = (index, available_time);
            }
            if start_time == time {
                break;
            }
        }
        let is_fault_active = self.scenario.is_fault_active(start_time);
        let mean = pool.get_mean_service_time(is_fault_active);
        let end_time = start_time + mean * pool.distribution.draw_sample(&mut self.rng);
        self.worker_idle_times[worker_index] = end_time;
        Reply {
            completion_time: end_time + pool.get_network_delay(is_fault_active),
            result: Ok(()),
        }
    }
}
