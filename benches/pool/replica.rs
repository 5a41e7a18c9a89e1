//! Computes the result and the completion time of each request when it arrives at a replica.

use std::io::ErrorKind;

use http::StatusCode;

use crate::scenario::{Cluster, Fault, FaultKind, Scenario, WORKER_COUNT};

/// The latency of a refused connection, a 503 and a 429, in seconds. They occupy no worker.
const ERROR_LATENCY: f64 = 0.001;
const TOKEN_BUCKET_CAPACITY: f64 = 4.0;

pub struct Reply {
    pub completion_time: f64,
    pub result: Result<StatusCode, ErrorKind>,
}

/// A FIFO server that also processes the requests that the client has cancelled.
pub struct Replica {
    cluster: Cluster,
    faults: Vec<Fault>,
    rng: fastrand::Rng,
    worker_idle_times: [f64; WORKER_COUNT],
    used_tokens: f64,
    last_refill_time: f64,
}

impl Replica {
    pub fn new(scenario: &Scenario, index: usize, rng: fastrand::Rng) -> Self {
        let faults = scenario.faults.iter().filter(|fault| fault.replica_indices.contains(&index));
        Self {
            cluster: scenario.cluster,
            faults: faults.cloned().collect(),
            rng,
            worker_idle_times: [0.0; WORKER_COUNT],
            used_tokens: 0.0,
            last_refill_time: 0.0,
        }
    }

    pub fn handle_request(&mut self, time: f64) -> Reply {
        let result = match self.find_fault(time).map(|fault| fault.kind) {
            Some(FaultKind::Dead) => Err(ErrorKind::ConnectionRefused),
            Some(FaultKind::Failing { probability }) if self.rng.f64() < probability => {
                Ok(StatusCode::SERVICE_UNAVAILABLE)
            }
            Some(FaultKind::Throttling { rate }) if !self.acquire_token(rate, time) => {
                Ok(StatusCode::TOO_MANY_REQUESTS)
            }
            _ => return self.assign_worker(time),
        };
        Reply { completion_time: time + ERROR_LATENCY, result }
    }

    fn find_fault(&self, time: f64) -> Option<&Fault> {
        self.faults.iter().find(|fault| fault.interval.contains(&time))
    }

    fn acquire_token(&mut self, rate: f64, time: f64) -> bool {
        let elapsed = time - std::mem::replace(&mut self.last_refill_time, time);
        self.used_tokens = (self.used_tokens - elapsed * rate).max(0.0);
        let is_available = self.used_tokens + 1.0 <= TOKEN_BUCKET_CAPACITY;
        self.used_tokens += f64::from(is_available);
        is_available
    }

    fn get_slowdown(&self, time: f64) -> f64 {
        match self.find_fault(time) {
            Some(Fault { kind: FaultKind::Slow { factor }, .. }) => *factor,
            Some(Fault { kind: FaultKind::WarmingUp { initial_factor }, interval, .. }) => {
                let remaining_fraction = (interval.end - time) / (interval.end - interval.start);
                1.0 + (initial_factor - 1.0) * remaining_fraction
            }
            _ => 1.0,
        }
    }

    fn assign_worker(&mut self, time: f64) -> Reply {
        self.worker_idle_times.sort_by(f64::total_cmp);
        let start_time = self.worker_idle_times[0].max(time);
        let service_time = self.cluster.draw_service_time(&mut self.rng);
        let mut completion_time = start_time + service_time * self.get_slowdown(start_time);
        let mut result = Ok(StatusCode::OK);
        for Fault { kind, interval, .. } in &self.faults {
            if start_time < interval.end && completion_time > interval.start {
                match kind {
                    FaultKind::Dead => {
                        completion_time = interval.start;
                        result = Err(ErrorKind::ConnectionReset);
                    }
                    FaultKind::Hung => {
                        completion_time += interval.end - interval.start.max(start_time);
                    }
                    _ => {}
                }
            }
        }
        self.worker_idle_times[0] = completion_time;
        Reply { completion_time, result }
    }
}
