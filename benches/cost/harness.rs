//! Times the candidates in many interleaved rounds, so that system noise affects them equally.

use std::future::poll_fn;
use std::hint::black_box;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tower::Service;

use crate::leaf::Leaf;

const ROUND_COUNT: usize = 61;
const SAMPLE_DURATION: Duration = Duration::from_millis(15);
const SERVER_TASKS: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// One thread. The inner future is ready on its first poll.
    Ready,
    /// One thread. The inner future returns `Pending` once.
    Pending,
    /// Two worker threads and 64 tasks. The inner future returns `Pending` once, and the service is
    /// cloned for each request.
    Server,
}

pub struct Runtimes {
    single: Runtime,
    server: Runtime,
}

impl Runtimes {
    pub fn new() -> Self {
        Self {
            single: Builder::new_current_thread().enable_time().build().unwrap(),
            server: Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap(),
        }
    }

    fn get_runtime(&self, mode: Mode) -> &Runtime {
        if mode == Mode::Server { &self.server } else { &self.single }
    }
}

/// Makes the given number of calls, rounded down to a multiple of `SERVER_TASKS` in server mode.
type Run = Box<dyn FnMut(&Runtimes, u64)>;

type Build = Box<dyn Fn(&Runtimes, Mode) -> Run>;

pub struct Candidate {
    pub name: &'static str,
    build: Build,
}

impl Candidate {
    pub fn new<S>(name: &'static str, wrap: impl Fn(Leaf) -> S + 'static) -> Self
    where
        S: Service<u64, Future: Send> + Clone + Send + 'static,
    {
        let build = move |runtimes: &Runtimes, mode| -> Run {
            let _runtime_guard = runtimes.get_runtime(mode).enter();
            let service = wrap(Leaf::new(mode != Mode::Ready));
            let mut next = 0;
            Box::new(move |runtimes, calls| {
                let requests = next..next + calls;
                next += calls;
                match mode {
                    Mode::Server => call_concurrently(&runtimes.server, &service, requests),
                    _ => {
                        let task =
                            runtimes.single.spawn(call_sequentially(service.clone(), requests));
                        runtimes.single.block_on(task).unwrap();
                    }
                }
            })
        };
        Self { name, build: Box::new(build) }
    }
}

async fn call<S: Service<u64>>(service: &mut S, request: u64) {
    assert!(poll_fn(|cx| service.poll_ready(cx)).await.is_ok());
    black_box(&service.call(black_box(request)).await);
}

async fn call_sequentially<S: Service<u64>>(mut service: S, requests: std::ops::Range<u64>) {
    for request in requests {
        call(&mut service, request).await;
    }
}

fn call_concurrently<S>(runtime: &Runtime, service: &S, requests: std::ops::Range<u64>)
where
    S: Service<u64, Future: Send> + Clone + Send + 'static,
{
    let calls_per_task = (requests.end - requests.start) / SERVER_TASKS;
    let spawn = |task| {
        let (service, first) = (service.clone(), requests.start + task * calls_per_task);
        runtime.spawn(async move {
            for request in first..first + calls_per_task {
                call(&mut service.clone(), request).await;
            }
        })
    };
    let tasks: Vec<_> = (0..SERVER_TASKS).map(spawn).collect();
    runtime.block_on(futures_util::future::try_join_all(tasks)).unwrap();
}

/// Makes 1,280,000 calls, which fill every window and visit every key. Stops early after 300 ms.
fn warm_up(runtimes: &Runtimes, run: &mut Run) {
    let start = Instant::now();
    (0..100)
        .take_while(|_| start.elapsed() < 20 * SAMPLE_DURATION)
        .for_each(|_| run(runtimes, 12_800));
}

/// Returns the median time per call of each candidate, in nanoseconds.
///
/// In server mode both workers are busy, so the result is twice the wall time per call.
pub fn measure_call_times(runtimes: &Runtimes, candidates: &[Candidate], mode: Mode) -> Vec<f64> {
    let workers = if mode == Mode::Server { 2.0 } else { 1.0 };
    let per_call = |run: &mut Run, calls| {
        let start = Instant::now();
        run(runtimes, calls);
        start.elapsed().as_nanos() as f64 / calls as f64
    };
    let mut runs: Vec<_> = candidates
        .iter()
        .map(|candidate| {
            let mut run = (candidate.build)(runtimes, mode);
            warm_up(runtimes, &mut run);
            let calls = (SAMPLE_DURATION.as_nanos() as f64 / per_call(&mut run, 6400)) as u64;
            (run, calls.next_multiple_of(SERVER_TASKS), Vec::new())
        })
        .collect();
    for _ in 0..ROUND_COUNT {
        for (run, calls, samples) in &mut runs {
            samples.push(per_call(run, *calls) * workers);
        }
    }
    let median = |(_, _, mut samples): (_, _, Vec<f64>)| {
        samples.sort_by(f64::total_cmp);
        samples[ROUND_COUNT / 2]
    };
    runs.into_iter().map(median).collect()
}

/// Returns the number of allocations per call after the warm-up.
pub fn count_allocations(runtimes: &Runtimes, candidate: &Candidate) -> f64 {
    let mut run = (candidate.build)(runtimes, Mode::Pending);
    warm_up(runtimes, &mut run);
    allocation_counter::measure(|| run(runtimes, 10_000)).count_total as f64 / 10_000.0
}
