//! Draws random workloads from a seed, and compares `HttpLayer` with the baselines on them.

use std::ops::Range;

use fastrand::Rng;

use crate::candidates::{wrap_with_backoff_retries, wrap_with_http_layer, wrap_with_timeout};
use crate::client::{Failure, WrapClient};
use crate::virtual_time::run_paused;
use crate::workload::{
    Arrivals, CallerGroup, FaultEffect, FaultWindow, Route, RouteFault, Workload,
};
use crate::workload_simulation::{WorkloadScore, run_workload};

/// `HttpLayer` may fail at most this many percentage points more calls than no protection.
pub const MAX_EXCESS_POINTS: f64 = 2.0;

const MIN_LATENCY: f64 = 0.001;
const MAX_LATENCY: f64 = 20.0;
/// With this jitter, `MAX_LATENCY` stays below the 30 s deadline of `HttpLayer`.
const MAX_JITTER: f64 = 0.45;
const MAX_CALLER_COUNT: f64 = 500.0;
const MAX_CALL_COUNT: u64 = 50_000;
/// The maximum number of calls per second while the dependency is healthy.
const MAX_RATE: f64 = 4000.0;
const MIN_DURATION: f64 = 5.0;
/// A run lasts at least this many latencies, iterations or bursts.
const MIN_ITERATION_COUNT: f64 = 30.0;

fn draw_log_uniform(random: &mut Rng, minimum: f64, maximum: f64) -> f64 {
    minimum * (maximum / minimum).powf(random.f64())
}

/// Draws a log-uniform integer from 1 to `maximum`.
fn draw_count(random: &mut Rng, maximum: f64) -> usize {
    draw_log_uniform(random, 1.0, maximum.floor().max(1.0) + 1.0) as usize
}

fn format_seconds(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.0} ms", seconds * 1e3) } else { format!("{seconds:.1} s") }
}

/// Returns the arrivals, their duration while the dependency is healthy, and their description.
fn draw_arrivals(random: &mut Rng, latency: f64) -> (Arrivals, f64, String) {
    let min_call_count = draw_log_uniform(random, 1000.0, 10_000.0);
    let compute_duration = |rate: f64, iteration_duration: f64| {
        (min_call_count / rate).max(MIN_ITERATION_COUNT * iteration_duration).max(MIN_DURATION)
    };
    let compute_max_concurrency =
        |iteration_duration: f64| MAX_CALLER_COUNT.min(MAX_RATE * iteration_duration);
    match random.u8(..5) {
        0 => {
            let rate = draw_log_uniform(random, 0.2, compute_max_concurrency(latency) / latency);
            let description = format!("open loop, {rate:.1}/s");
            (Arrivals::OpenLoop { rate }, compute_duration(rate, latency), description)
        }
        1 => {
            let caller_count = draw_count(random, compute_max_concurrency(latency));
            let rate = caller_count as f64 / latency;
            let duration = compute_duration(rate, latency);
            let call_count = (rate * duration) as u64;
            let description = format!("batch of {call_count}, {caller_count} callers");
            (Arrivals::Batch { caller_count, call_count }, duration, description)
        }
        2 => {
            let interval = draw_log_uniform(random, (2.0 * latency).max(0.2), 600.0);
            let call_count = draw_log_uniform(random, 5.0, MAX_CALLER_COUNT) as usize;
            let duration = compute_duration(call_count as f64 / interval, interval);
            let description = format!("bursts of {call_count} every {}", format_seconds(interval));
            (Arrivals::Bursts { call_count, interval }, duration, description)
        }
        kind => {
            let think_time = match random.u8(..3) {
                0 => 0.0,
                _ => draw_log_uniform(random, (latency / 10.0).max(0.005), 10.0 * latency.max(1.0)),
            };
            let iteration_duration = latency + think_time;
            let max_concurrency = compute_max_concurrency(iteration_duration);
            let fan_out =
                if kind == 3 { 1 } else { 1 + draw_count(random, max_concurrency.min(50.0) - 1.0) };
            let caller_count = draw_count(random, max_concurrency / fan_out as f64);
            let rate = (caller_count * fan_out) as f64 / iteration_duration;
            let description = format!(
                "closed loop, {caller_count} callers, fan-out {fan_out}, think time {}",
                format_seconds(think_time)
            );
            let arrivals = Arrivals::ClosedLoop { caller_count, fan_out, think_time };
            (arrivals, compute_duration(rate, iteration_duration), description)
        }
    }
}

/// Returns the share of attempts that a fault affects, its effect, and their description.
fn draw_effect(random: &mut Rng, latency: f64) -> (f64, FaultEffect, String) {
    let share = if random.u8(..5) < 3 { 1.0 } else { 0.05 + 0.92 * random.f64() };
    let (failure, latency) = match random.u8(..10) {
        0..2 => return (share, FaultEffect::Hang, format!("{:.0}% hang", 100.0 * share)),
        2..4 => (Failure::ConnectionRefused, MIN_LATENCY),
        kind => {
            let latency = match kind {
                4..6 => draw_log_uniform(random, MIN_LATENCY, latency.min(0.02)),
                6..8 => latency,
                _ => (latency * draw_log_uniform(random, 1.0, 20.0)).min(29.0),
            };
            (Failure::Status(random.choice([500, 502, 503, 504]).unwrap()), latency)
        }
    };
    let description = format!("{:.0}% {failure} after {}", 100.0 * share, format_seconds(latency));
    (share, FaultEffect::Fail { failure, latency }, description)
}

/// Draws one to four windows of equal length that cover 1% to 50% of `duration` in total.
fn draw_windows(random: &mut Rng, duration: f64) -> Vec<Range<f64>> {
    let window_count = draw_count(random, 4.0);
    let period = duration / window_count as f64;
    let length = period * (0.01 + 0.49 * random.f64());
    let draw_window = |index| {
        let start = index as f64 * period + (period - length) * random.f64();
        start..start + length
    };
    (0..window_count).map(draw_window).collect()
}

/// Adds faults to some or all of `routes`, or to none in 5% of the draws. Returns a description.
fn add_faults(random: &mut Rng, routes: &mut [Route], latency: f64, duration: f64) -> String {
    if random.u8(..20) == 0 {
        return "no faults".into();
    }
    let (share, effect, effect_description) = draw_effect(random, latency);
    let is_origin_wide = random.bool()
        || matches!(effect, FaultEffect::Fail { failure: Failure::ConnectionRefused, .. });
    let faulty_count =
        if is_origin_wide { routes.len() } else { draw_count(random, routes.len() as f64 - 1.0) };
    let windows = draw_windows(random, duration);
    let create_fault =
        |times: &Range<f64>| RouteFault { window: FaultWindow::Time(times.clone()), share, effect };
    for route in &mut routes[..faulty_count] {
        route.faults = windows.iter().map(create_fault).collect();
    }
    format!(
        "{effect_description} on {faulty_count} of {} routes, {} x {} from {}",
        routes.len(),
        windows.len(),
        format_seconds(windows[0].end - windows[0].start),
        format_seconds(windows[0].start),
    )
}

fn draw_workload(random: &mut Rng) -> Workload {
    let max_latency = draw_log_uniform(random, MIN_LATENCY, MAX_LATENCY);
    // In a third of the workloads, the latencies of the routes differ by up to a factor of 30.
    let min_latency =
        if random.u8(..3) == 0 { (max_latency / 30.0).max(MIN_LATENCY) } else { max_latency };
    let jitter = MAX_JITTER * random.f64();
    let mut routes: Vec<_> = (0..draw_count(random, 20.0))
        .map(|_| draw_log_uniform(random, min_latency, max_latency))
        .map(|latency| Route { latency, jitter, faults: Vec::new() })
        .collect();
    let latencies = || routes.iter().map(|route| route.latency);
    let mean_latency = latencies().sum::<f64>() / routes.len() as f64;
    let max_latency = latencies().fold(0.0, f64::max);
    let caller_timeout = match random.u8(..4) {
        0 => 60.0,
        _ => draw_log_uniform(random, 2.0 * max_latency + MIN_LATENCY, 60.0),
    };
    let (arrivals, duration, arrival_description) = draw_arrivals(random, mean_latency);
    let fault_description = add_faults(random, &mut routes, mean_latency, duration);
    let description = format!(
        "{arrival_description}; latency {} (slowest route {}); timeout {}; run {}; {fault_description}",
        format_seconds(mean_latency),
        format_seconds(max_latency),
        format_seconds(caller_timeout),
        format_seconds(duration),
    );
    let group = CallerGroup {
        route_indices: 0..routes.len(),
        caller_timeout,
        max_call_count: MAX_CALL_COUNT,
        ..CallerGroup::new(arrivals)
    };
    Workload { description, duration, groups: vec![group], routes }
}

/// Returns `count` workloads. The workload at an index depends on `seed` and not on `count`.
pub fn generate_workloads(seed: u64, count: usize) -> Vec<Workload> {
    let mut random = Rng::with_seed(seed);
    (0..count).map(|_| draw_workload(&mut random.fork())).collect()
}

/// The scores of one workload.
pub struct Comparison {
    pub http_layer: WorkloadScore,
    pub unprotected: WorkloadScore,
    pub retries: WorkloadScore,
}

impl Comparison {
    /// Runs `workload` in virtual time, once for each candidate.
    pub fn measure(workload: &Workload, seed: u64) -> Self {
        let run_candidate = |wrap_client: WrapClient| {
            run_paused(seed, run_workload(workload.clone(), wrap_client, seed))
        };
        Self {
            http_layer: run_candidate(wrap_with_http_layer),
            unprotected: run_candidate(wrap_with_timeout),
            retries: run_candidate(wrap_with_backoff_retries),
        }
    }

    /// Returns how many percentage points more calls `HttpLayer` failed than `baseline`.
    pub fn compute_excess_points(&self, baseline: &WorkloadScore) -> f64 {
        self.http_layer.failure_percentage() - baseline.failure_percentage()
    }
}

impl std::fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [http_layer, unprotected, retries] =
            [&self.http_layer, &self.unprotected, &self.retries]
                .map(|score| format!("{:.1}% of {}", score.failure_percentage(), score.call_count));
        write!(formatter, "HttpLayer {http_layer}, no protection {unprotected}, retries {retries}")
    }
}
