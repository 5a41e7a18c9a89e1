//! Records calls and attempts, and computes the lost seconds.

use crate::scenario::{BASELINE_SLOW_PROBABILITY, Scenario};

/// The length of one timeline interval in seconds, before `Cluster::time_scale` is applied.
pub const INTERVAL_LENGTH: f64 = 0.25;
/// The timeline divides the replicas into at most this many groups of adjacent indices.
pub const MAX_GROUP_COUNT: usize = 5;

/// The calls and attempts that start in one interval.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub attempts_by_group: [u32; MAX_GROUP_COUNT],
    /// Successful calls within the latency limit.
    pub successes: u32,
    /// Successful calls above the latency limit.
    pub slow_calls: u32,
    pub failures: u32,
}

#[derive(Clone, Default)]
pub struct Score {
    /// The achievable calls that failed or exceeded the latency limit, divided by the call rate.
    pub lost_seconds: f64,
    pub call_count: u32,
    pub attempt_count: u32,
    pub timeline: Vec<Counts>,
}

impl Score {
    /// Returns the sum of `scores`, without a timeline.
    pub fn compute_sum(scores: &[Self]) -> Self {
        Self {
            lost_seconds: scores.iter().map(|score| score.lost_seconds).sum(),
            call_count: scores.iter().map(|score| score.call_count).sum(),
            attempt_count: scores.iter().map(|score| score.attempt_count).sum(),
            timeline: Vec::new(),
        }
    }

    pub fn get_attempts_per_call(&self) -> f64 {
        f64::from(self.attempt_count) / f64::from(self.call_count)
    }
}

#[derive(Default)]
pub struct Recorder {
    score: Score,
    achievable_count: u32,
    lost_count: u32,
}

impl Recorder {
    fn get_counts(&mut self, scenario: &Scenario, time: f64) -> &mut Counts {
        let index = (time / (INTERVAL_LENGTH * scenario.cluster.time_scale)) as usize;
        let timeline = &mut self.score.timeline;
        timeline.resize(timeline.len().max(index + 1), Counts::default());
        &mut timeline[index]
    }

    pub fn record_attempt(&mut self, scenario: &Scenario, time: f64, replica_index: usize) {
        self.score.attempt_count += 1;
        let group_index = replica_index / scenario.cluster.replica_count.div_ceil(MAX_GROUP_COUNT);
        self.get_counts(scenario, time).attempts_by_group[group_index] += 1;
    }

    pub fn record_call(&mut self, scenario: &Scenario, start: f64, end: f64, is_success: bool) {
        self.score.call_count += 1;
        let is_slow = end - start > scenario.cluster.get_latency_limit();
        let counts = self.get_counts(scenario, start);
        match (is_success, is_slow) {
            (true, false) => counts.successes += 1,
            (true, true) => counts.slow_calls += 1,
            (false, _) => counts.failures += 1,
        }
        if !scenario.overlaps_total_outage(start, end) {
            self.achievable_count += 1;
            self.lost_count += u32::from(is_slow || !is_success);
        }
    }

    pub fn compute_score(&self, scenario: &Scenario) -> Score {
        let baseline_count = BASELINE_SLOW_PROBABILITY * f64::from(self.achievable_count);
        let lost_seconds = (f64::from(self.lost_count) - baseline_count).max(0.0) / scenario.rate;
        Score { lost_seconds, ..self.score.clone() }
    }
}
