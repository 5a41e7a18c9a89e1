//! Sends a workload through a candidate. Uses Tokio's clock, which may be paused or real.
//!
//! Arrivals, routes, latencies and partial faults depend only on the seed and on the index of the
//! call and of the attempt. Candidates therefore receive the same random samples, which removes
//! most of the sampling noise from the difference between two of them.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{ServiceExt, service_fn};

use crate::client::{Call, Client, Failure, WrapClient};
use crate::virtual_time::{map_in_parallel, run_paused};
use crate::workload::{Arrivals, FaultEffect, FaultWindow, Workload};

/// The minimum duration of one iteration of a caller's loop. Without it, immediate rejections
/// would keep the paused clock from advancing.
const MIN_ITERATION_DURATION: Duration = Duration::from_millis(1);

/// The time to an error is recorded for calls that start at least this many seconds into a fault.
const DETECTION_SECONDS: f64 = 2.0;

/// Counters summed over one or more runs.
#[derive(Clone, Debug, Default)]
pub struct WorkloadScore {
    /// The number of calls of the scored groups.
    pub call_count: u64,
    pub failure_count: u64,
    /// The calls of all groups during faults, or during the whole run if there are no faults.
    load_call_count: u64,
    load_attempt_count: u64,
    times_to_error: Vec<Duration>,
}

impl WorkloadScore {
    pub fn failure_percentage(&self) -> f64 {
        100.0 * self.failure_count as f64 / self.call_count as f64
    }

    /// Returns the attempts per call during faults, or during the whole run if there are no faults.
    pub fn load(&self) -> f64 {
        self.load_attempt_count as f64 / self.load_call_count as f64
    }

    /// Returns the median duration of the failed calls that started `DETECTION_SECONDS` or more
    /// into a fault.
    pub fn median_time_to_error(&self) -> Option<Duration> {
        let mut times = self.times_to_error.clone();
        times.sort_unstable();
        times.get(times.len() / 2).copied()
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.call_count += other.call_count;
        self.failure_count += other.failure_count;
        self.load_call_count += other.load_call_count;
        self.load_attempt_count += other.load_attempt_count;
        self.times_to_error.extend(other.times_to_error);
        self
    }
}

/// Rounds `seconds` to the resolution of Tokio's timer, which would otherwise always round up.
fn round_to_milliseconds(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1e3).round() as u64)
}

struct Simulation {
    workload: Workload,
    seed: u64,
    start: Instant,
    is_fault_free: bool,
    /// The index of the next call of each group.
    next_call_indices: Vec<AtomicU64>,
    attempt_counts: Mutex<HashMap<Call, u64>>,
    score: Mutex<WorkloadScore>,
}

impl Simulation {
    fn create_random(&self, key: impl Hash) -> Rng {
        Rng::with_seed(BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, key)))
    }

    fn elapsed_seconds(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// Returns the latency and result of an attempt that arrives now, or `None` if it hangs.
    fn process_attempt(&self, call: Call) -> Option<(f64, Result<(), Failure>)> {
        let route = &self.workload.routes[call.route_index];
        let fault = route.find_fault(self.elapsed_seconds(), call.item);
        self.score.lock().unwrap().load_attempt_count +=
            u64::from(fault.is_some() || self.is_fault_free);
        let mut attempt_counts = self.attempt_counts.lock().unwrap();
        let attempt_count = attempt_counts.entry(call).or_default();
        *attempt_count += 1;
        let mut random = self.create_random(("attempt", call, *attempt_count));
        let latency = route.latency * (1.0 + route.jitter * (2.0 * random.f64() - 1.0));
        match fault.filter(|fault| random.f64() < fault.share).map(|fault| fault.effect) {
            None => Some((latency, Ok(()))),
            Some(FaultEffect::Fail { failure, latency }) => Some((latency, Err(failure))),
            Some(FaultEffect::Hang) => None,
        }
    }

    /// Returns the next call of a group, or `None` if the group has reached its call count.
    fn create_call(&self, group_index: usize) -> Option<Call> {
        let group = &self.workload.groups[group_index];
        let call_index = self.next_call_indices[group_index].fetch_add(1, Relaxed);
        let max_call_count = match group.arrivals {
            Arrivals::Batch { call_count, .. } => call_count,
            _ => group.max_call_count,
        };
        let mut random = self.create_random(("route", group_index, call_index));
        (call_index < max_call_count).then(|| Call {
            origin_index: 0,
            route_index: random.usize(group.route_indices.clone()),
            item: if group.repeats_item { 0 } else { call_index },
        })
    }

    async fn send_call(self: Arc<Self>, client: Client, group_index: usize, call: Call) {
        let group = &self.workload.groups[group_index];
        let (call_start, start_time) = (Instant::now(), self.elapsed_seconds());
        let result = timeout(round_to_milliseconds(group.caller_timeout), client.oneshot(call));
        let has_failed = !matches!(result.await, Ok(Ok(())));
        let fault = self.workload.routes[call.route_index].find_fault(start_time, call.item);
        let mut score = self.score.lock().unwrap();
        score.load_call_count += u64::from(fault.is_some() || self.is_fault_free);
        if !group.is_scored {
            return;
        }
        score.call_count += 1;
        score.failure_count += u64::from(has_failed);
        if has_failed
            && let Some(FaultWindow::Time(times)) = fault.map(|fault| &fault.window)
            && start_time >= times.start + DETECTION_SECONDS
        {
            score.times_to_error.push(call_start.elapsed());
        }
    }

    /// Starts one call at each of `start_times` that is within the workload's duration.
    async fn run_schedule(
        self: Arc<Self>,
        client: Client,
        group_index: usize,
        start_times: impl Iterator<Item = f64>,
    ) {
        let mut tasks = JoinSet::new();
        for start_time in start_times {
            if start_time >= self.workload.duration {
                break;
            }
            let Some(call) = self.create_call(group_index) else { break };
            sleep_until(self.start + round_to_milliseconds(start_time)).await;
            tasks.spawn(self.clone().send_call(client.clone(), group_index, call));
            while let Some(result) = tasks.try_join_next() {
                result.unwrap();
            }
        }
        tasks.join_all().await;
    }

    /// Runs one caller of a closed loop or of a batch.
    async fn run_caller(self: Arc<Self>, client: Client, group_index: usize, caller_index: usize) {
        let (fan_out, think_time, end_time) = match self.workload.groups[group_index].arrivals {
            Arrivals::ClosedLoop { fan_out, think_time, .. } => {
                (fan_out, think_time, self.workload.duration)
            }
            _ => (1, 0.0, f64::INFINITY),
        };
        let mut random = self.create_random(("caller", group_index, caller_index));
        sleep(round_to_milliseconds(think_time * random.f64())).await;
        while self.elapsed_seconds() < end_time {
            let min_end = Instant::now() + MIN_ITERATION_DURATION;
            let calls = (0..fan_out).filter_map(|_| self.create_call(group_index));
            let calls = calls.map(|call| self.clone().send_call(client.clone(), group_index, call));
            if join_all(calls).await.is_empty() {
                break;
            }
            let think_time = round_to_milliseconds(think_time * (0.5 + random.f64()));
            let next_start = min_end.max(Instant::now() + think_time);
            if next_start > Instant::now() {
                sleep_until(next_start).await;
            }
        }
    }

    fn spawn_group(self: &Arc<Self>, tasks: &mut JoinSet<()>, client: &Client, group_index: usize) {
        match self.workload.groups[group_index].arrivals {
            Arrivals::OpenLoop { rate } => {
                let (mut random, mut time) = (self.create_random(("arrivals", group_index)), 0.0);
                let start_times = std::iter::repeat_with(move || {
                    time -= (1.0 - random.f64()).ln() / rate;
                    time
                });
                tasks.spawn(self.clone().run_schedule(client.clone(), group_index, start_times));
            }
            Arrivals::Bursts { call_count, interval } => {
                let start_times = (0..).map(move |index| (index / call_count) as f64 * interval);
                tasks.spawn(self.clone().run_schedule(client.clone(), group_index, start_times));
            }
            Arrivals::ClosedLoop { caller_count, .. } | Arrivals::Batch { caller_count, .. } => {
                for caller_index in 0..caller_count {
                    tasks.spawn(self.clone().run_caller(client.clone(), group_index, caller_index));
                }
            }
        }
    }
}

/// Runs `workload` once, with no attempt timeout.
pub async fn run_workload(workload: Workload, wrap_client: WrapClient, seed: u64) -> WorkloadScore {
    let simulation = Arc::new(Simulation {
        seed,
        start: Instant::now(),
        is_fault_free: workload.routes.iter().all(|route| route.faults.is_empty()),
        next_call_indices: workload.groups.iter().map(|_| AtomicU64::new(0)).collect(),
        attempt_counts: Mutex::default(),
        score: Mutex::default(),
        workload,
    });
    let server = simulation.clone();
    let dependency = Client::new(service_fn(move |call| {
        let outcome = server.process_attempt(call);
        async move {
            let Some((latency, result)) = outcome else { return std::future::pending().await };
            sleep(round_to_milliseconds(latency)).await;
            result
        }
    }));
    let (client, mut tasks) = (wrap_client(dependency, None), JoinSet::new());
    for group_index in 0..simulation.workload.groups.len() {
        simulation.spawn_group(&mut tasks, &client, group_index);
    }
    tasks.join_all().await;
    simulation.score.lock().unwrap().clone()
}

/// Returns the sum of the scores of one run in virtual time for each of `seeds`.
pub fn simulate_workload(
    workload: &Workload,
    wrap_client: WrapClient,
    seeds: std::ops::Range<u64>,
) -> WorkloadScore {
    let scores = map_in_parallel(seeds.clone().count(), |index| {
        let seed = seeds.start + index as u64;
        run_paused(seed, run_workload(workload.clone(), wrap_client, seed))
    });
    scores.into_iter().reduce(WorkloadScore::merge).unwrap()
}
