//! The nine workloads that have targets.

use std::time::Duration;

use crate::client::Failure;
use crate::workload::{
    Arrivals, CallerGroup, FaultEffect, FaultWindow, Route, RouteFault, Workload,
};
use crate::workload_simulation::WorkloadScore;

const LATENCY: f64 = 0.02;
const BATCH_LATENCY: f64 = 0.05;
const MAX_MEDIAN_TIME_TO_ERROR: Duration = Duration::from_millis(10);

pub struct WorkloadCase {
    pub workload: Workload,
    pub max_failure_percentage: f64,
    pub max_load: Option<f64>,
    /// Whether `MAX_MEDIAN_TIME_TO_ERROR` applies.
    pub must_fail_fast: bool,
}

impl WorkloadCase {
    fn new(
        description: &str,
        duration: f64,
        groups: Vec<CallerGroup>,
        routes: Vec<Route>,
        max_failure_percentage: f64,
    ) -> Self {
        let workload = Workload { description: description.into(), duration, groups, routes };
        Self { workload, max_failure_percentage, max_load: None, must_fail_fast: false }
    }

    fn with_max_load(self, max_load: f64) -> Self {
        Self { max_load: Some(max_load), ..self }
    }

    fn with_fail_fast_target(self) -> Self {
        Self { must_fail_fast: true, ..self }
    }

    /// Returns one message for each target that `score` misses.
    pub fn find_missed_targets(&self, score: &WorkloadScore) -> Vec<String> {
        let mut messages = Vec::new();
        let (percentage, maximum) = (score.failure_percentage(), self.max_failure_percentage);
        if percentage > maximum {
            messages.push(format!("{percentage:.2}% of calls failed, expected at most {maximum}%"));
        }
        if let Some(maximum) = self.max_load.filter(|&maximum| score.load() > maximum) {
            messages.push(format!("load is {:.3}, expected at most {maximum}", score.load()));
        }
        if self.must_fail_fast
            && let Some(median) = score.median_time_to_error()
            && median > MAX_MEDIAN_TIME_TO_ERROR
        {
            messages.push(format!(
                "median time to an error is {median:?}, expected at most {MAX_MEDIAN_TIME_TO_ERROR:?}"
            ));
        }
        messages.iter().map(|message| format!("{}: {message}", self.workload.description)).collect()
    }
}

fn create_healthy_route(latency: f64) -> Route {
    Route { latency, jitter: 0.0, faults: Vec::new() }
}

fn create_faulty_route(latency: f64, window: FaultWindow, effect: FaultEffect) -> Route {
    Route { latency, jitter: 0.0, faults: vec![RouteFault { window, share: 1.0, effect }] }
}

/// Creates a route that responds with `status` in `window`, with the latency of a success.
fn create_failing_route(latency: f64, window: FaultWindow, status: u16) -> Route {
    let effect = FaultEffect::Fail { failure: Failure::Status(status), latency };
    create_faulty_route(latency, window, effect)
}

fn create_open_loop(rate: f64) -> CallerGroup {
    CallerGroup::new(Arrivals::OpenLoop { rate })
}

/// Creates unscored workers that request one item of route 1 in a loop.
fn create_workers(caller_count: usize, caller_timeout: f64) -> CallerGroup {
    CallerGroup {
        route_indices: 1..2,
        caller_timeout,
        repeats_item: true,
        is_scored: false,
        ..CallerGroup::new(Arrivals::ClosedLoop { caller_count, fan_out: 1, think_time: 0.0 })
    }
}

fn create_batch_case(outage_duration: f64, max_failure_percentage: f64) -> WorkloadCase {
    let window = FaultWindow::Time(1.0..1.0 + outage_duration);
    WorkloadCase::new(
        &format!("a batch of 10,000, 16 at a time, 50 ms; 503s for {outage_duration} s"),
        f64::INFINITY,
        vec![CallerGroup::new(Arrivals::Batch { caller_count: 16, call_count: 10_000 })],
        vec![create_failing_route(BATCH_LATENCY, window, 503)],
        max_failure_percentage,
    )
}

pub fn create_workload_cases() -> [WorkloadCase; 9] {
    use FaultWindow::{Items, Time};
    [
        create_batch_case(2.0, 0.8),
        create_batch_case(20.0, 5.0),
        WorkloadCase::new(
            "1,000 in sequence; 8 adjacent items answer 500",
            f64::INFINITY,
            vec![CallerGroup::new(Arrivals::Batch { caller_count: 1, call_count: 1000 })],
            vec![create_failing_route(LATENCY, Items(100..108), 500)],
            1.2,
        ),
        WorkloadCase::new(
            "2 a second, beside 8 workers that loop on a route that answers 500",
            60.0,
            vec![create_open_loop(2.0), create_workers(8, 60.0)],
            vec![
                create_healthy_route(LATENCY),
                create_failing_route(LATENCY, Time(0.0..f64::INFINITY), 500),
            ],
            0.5,
        ),
        WorkloadCase::new(
            "five bursts of 100, 2 minutes apart; the second meets an outage",
            481.0,
            vec![CallerGroup::new(Arrivals::Bursts { call_count: 100, interval: 120.0 })],
            vec![create_failing_route(LATENCY, Time(110.0..190.0), 503)],
            20.5,
        ),
        WorkloadCase::new(
            "1 a second, beside 20 long polls that are dropped after 2 s",
            120.0,
            vec![create_open_loop(1.0), create_workers(20, 2.0)],
            vec![create_healthy_route(LATENCY), create_healthy_route(25.0)],
            0.5,
        ),
        WorkloadCase::new(
            "2 a second, healthy, taking 1 to 28 s",
            300.0,
            vec![create_open_loop(2.0)],
            vec![Route { jitter: 13.5 / 14.5, ..create_healthy_route(14.5) }],
            0.0,
        )
        .with_max_load(1.7),
        WorkloadCase::new(
            "50 a second, a hang for 30 s of 120; callers leave after 0.5 s",
            120.0,
            vec![CallerGroup { caller_timeout: 0.5, ..create_open_loop(50.0) }],
            vec![create_faulty_route(LATENCY, Time(30.0..60.0), FaultEffect::Hang)],
            25.8,
        )
        .with_max_load(0.25)
        .with_fail_fast_target(),
        WorkloadCase::new(
            "200 a second, 503s for 30 s of 120",
            120.0,
            vec![create_open_loop(200.0)],
            vec![create_failing_route(LATENCY, Time(30.0..60.0), 503)],
            25.5,
        )
        .with_max_load(0.10)
        .with_fail_fast_target(),
    ]
}
