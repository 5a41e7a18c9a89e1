//! Records calls and attempts, and computes the lost seconds.

use std::time::Duration;

use crate::client::Failure;
use crate::scenario::{Quota, Scenario, ServerConfig, Traffic, WorkerPool};
use crate::server::Reply;

/// The length of one timeline interval, in seconds.
pub const INTERVAL_LENGTH: f64 = 0.25;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub attempts: u32,
    pub throttled_attempts: u32,
    /// The sum of the server's latencies over `attempts`, in seconds.
    pub latency_sum: f64,
    /// Successful calls within the latency limit.
    pub successes: u32,
    /// Successful calls above the latency limit.
    pub slow_calls: u32,
    pub failures: u32,
}

impl Counts {
    fn count_calls(&self) -> f64 {
        f64::from(self.successes + self.slow_calls + self.failures)
    }
}

#[derive(Clone, Default)]
pub struct Score {
    pub lost_seconds: f64,
    /// The number of 429 responses per 100 successful calls.
    pub throttled_percentage: f64,
    pub failure_count: f64,
    /// Attempts by arrival time and calls by completion time.
    pub timeline: Vec<Counts>,
}

impl Score {
    /// Returns the mean of `scores`, with the timeline of the first.
    pub fn compute_mean(scores: &[Self]) -> Self {
        let average =
            |get: fn(&Self) -> f64| scores.iter().map(get).sum::<f64>() / scores.len() as f64;
        Self {
            lost_seconds: average(|score| score.lost_seconds),
            throttled_percentage: average(|score| score.throttled_percentage),
            failure_count: average(|score| score.failure_count),
            timeline: scores[0].timeline.clone(),
        }
    }
}

pub struct Recorder {
    timeline: Vec<Counts>,
    /// Calls by the phase in which they start.
    phases: [Counts; 3],
    throttled_count: u32,
    timer_delay_sum: Duration,
    timer_count: u32,
}

impl Recorder {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            timeline: vec![Counts::default(); (scenario.duration / INTERVAL_LENGTH) as usize],
            phases: Default::default(),
            throttled_count: 0,
            timer_delay_sum: Duration::ZERO,
            timer_count: 0,
        }
    }

    pub fn record_attempt(&mut self, time: f64, reply: &Reply) {
        let throttled_count = u32::from(matches!(reply.result, Err(Failure::Throttled { .. })));
        self.throttled_count += throttled_count;
        if let Some(counts) = self.timeline.get_mut((time / INTERVAL_LENGTH) as usize) {
            counts.attempts += 1;
            counts.throttled_attempts += throttled_count;
            counts.latency_sum += reply.completion_time - time;
        }
    }

    /// Records how late the server's timer fired, so that real time is not a disadvantage.
    pub fn record_timer_delay(&mut self, delay: Duration) {
        self.timer_delay_sum += delay;
        self.timer_count += 1;
    }

    pub fn record_call(
        &mut self,
        scenario: &Scenario,
        start_time: f64,
        end_time: f64,
        is_success: bool,
    ) {
        let is_slow = match scenario.server {
            ServerConfig::Quota(_) => false,
            ServerConfig::Workers(pool) => [start_time, end_time].into_iter().all(|time| {
                end_time - start_time > pool.get_latency_limit(scenario.is_fault_active(time))
            }),
        };
        let phase_index = scenario.get_phases().iter().position(|phase| start_time < phase.end);
        let interval = self.timeline.get_mut((end_time / INTERVAL_LENGTH) as usize);
        for counts in interval.into_iter().chain([&mut self.phases[phase_index.unwrap_or(2)]]) {
            match (is_success, is_slow) {
                (true, false) => counts.successes += 1,
                (true, true) => counts.slow_calls += 1,
                (false, _) => counts.failures += 1,
            }
        }
    }

    pub fn compute_score(&self, scenario: &Scenario) -> Score {
        let success_count = self.phases.iter().map(|counts| f64::from(counts.successes)).sum();
        let failure_count = self.phases.iter().map(|counts| f64::from(counts.failures)).sum();
        let lost_seconds = match scenario.server {
            ServerConfig::Quota(quota) => {
                self.compute_quota_loss(scenario, quota, success_count, failure_count)
            }
            ServerConfig::Workers(pool) => self.compute_overload_loss(scenario, pool),
        };
        let throttled_percentage = 100.0 * f64::from(self.throttled_count) / success_count.max(1.0);
        Score { lost_seconds, throttled_percentage, failure_count, timeline: self.timeline.clone() }
    }

    /// Returns the length of a phase and the calls that an ideal client completes in it.
    fn compute_achievable(
        &self,
        scenario: &Scenario,
        phase_index: usize,
        capacity: f64,
        latency: f64,
    ) -> (f64, f64) {
        let phase = &scenario.get_phases()[phase_index];
        let length = phase.end - phase.start;
        let timer_delay = (self.timer_delay_sum / self.timer_count.max(1)).as_secs_f64();
        let demand = match scenario.traffic {
            Traffic::OpenLoop { .. } => self.phases[phase_index].count_calls(),
            Traffic::ClosedLoop { task_count } => {
                task_count as f64 * length / (latency + timer_delay)
            }
        };
        (length, demand.min(capacity * length))
    }

    /// Returns the unused fraction of the achievable calls plus, in a closed loop, the fraction of
    /// calls that fail, in seconds per minute. In an open loop the first term covers every
    /// avoidable failure.
    fn compute_quota_loss(
        &self,
        scenario: &Scenario,
        quota: Quota,
        success_count: f64,
        failure_count: f64,
    ) -> f64 {
        let count_achievable = |index| {
            self.compute_achievable(scenario, index, quota.get_rate(index == 1), quota.latency).1
        };
        let achievable_count: f64 = (0..3).map(count_achievable).sum();
        let failed_fraction = match scenario.traffic {
            Traffic::OpenLoop { .. } => 0.0,
            Traffic::ClosedLoop { .. } => failure_count / (success_count + failure_count).max(1.0),
        };
        60.0 * ((1.0 - success_count / achievable_count).max(0.0) + failed_fraction)
    }

    /// Sums, over the phases, the length times the fraction of achievable calls that is missing.
    fn compute_overload_loss(&self, scenario: &Scenario, pool: WorkerPool) -> f64 {
        let compute_phase_loss = |index: usize| {
            let is_fault = index == 1;
            let latency = pool.get_mean_service_time(is_fault) + pool.get_network_delay(is_fault);
            let (length, achievable_count) =
                self.compute_achievable(scenario, index, pool.get_capacity(is_fault), latency);
            let missing_count =
                (achievable_count - f64::from(self.phases[index].successes)).max(0.0);
            length * missing_count / achievable_count.max(1.0)
        };
        (0..3).map(compute_phase_loss).sum()
    }
}
