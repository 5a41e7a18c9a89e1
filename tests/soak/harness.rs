//! Runs one soak at a time, with a progress timeout, and measures the heap.

use std::alloc::System;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use fastrand::Rng;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::runtime::{Builder, Runtime};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

pub const CALLERS: u64 = 100;
const THREADS: usize = 4;
const MIN_PHASE_COUNT: u64 = 12;
const MAX_PHASE_CALLS: u64 = 50_000;
/// The allowed difference in heap usage between phases, caused by the bounded maps.
const HEAP_TOLERANCE: usize = 192 * 1024;
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    /// Real time on several threads, which exposes data races.
    Real,
    /// Paused time on one thread, in which a soak can outlast every expiry period.
    Paused,
}

impl Clock {
    fn build_runtime(self) -> Runtime {
        let runtime = match self {
            Self::Real => Builder::new_multi_thread().worker_threads(THREADS).enable_time().build(),
            Self::Paused => Builder::new_current_thread().enable_time().start_paused(true).build(),
        };
        runtime.unwrap()
    }
}

/// The parameters of one soak.
pub struct Plan {
    pub phase_count: u64,
    /// The number of calls that each of the `CALLERS` makes in each phase.
    pub calls_per_caller: u64,
    /// The number of calls in all fault phases so far.
    pub calls: Arc<AtomicU64>,
    pub random: Rng,
}

fn read_env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

pub fn get_heap_bytes() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

/// Asserts that the heap usage of each phase in `heap` is flat after the bounded maps have filled.
pub fn assert_heap_is_flat(heap: &[usize]) {
    let (early, late) = heap.split_at(heap.len() / 3);
    let (early, late) = (early.iter().max().unwrap(), late.iter().max().unwrap());
    println!("heap: at most {early} bytes early, {late} late");
    assert!(*late <= early + HEAP_TOLERANCE, "the heap grows: {heap:?}");
}

/// Runs `soak`, and panics if `Plan::calls` does not change for `PROGRESS_TIMEOUT`.
pub fn run_with_watchdog<F: Future<Output = ()>>(
    clock: Clock,
    default_call_count: u64,
    soak: impl FnOnce(Plan) -> F + Send + 'static,
) {
    // The tests of one process share the heap counters.
    static HEAP_LOCK: Mutex<()> = Mutex::new(());
    let _guard = HEAP_LOCK.lock().unwrap_or_else(PoisonError::into_inner);

    let total_call_count = read_env_number("SOAK_CALLS", default_call_count);
    let phase_count = total_call_count.div_ceil(MAX_PHASE_CALLS).max(MIN_PHASE_COUNT);
    let calls = Arc::new(AtomicU64::new(0));
    let plan = Plan {
        phase_count,
        calls_per_caller: total_call_count.div_ceil(phase_count * CALLERS),
        calls: calls.clone(),
        random: Rng::with_seed(read_env_number("SOAK_SEED", 1)),
    };
    let thread = std::thread::spawn(move || clock.build_runtime().block_on(soak(plan)));

    // A timeout around each call would hide a lost wake-up, and would not fire in a deadlock.
    let (mut call_count, mut last_progress) = (0, Instant::now());
    while !thread.is_finished() {
        std::thread::sleep(Duration::from_millis(20));
        if call_count != calls.load(Relaxed) {
            (call_count, last_progress) = (calls.load(Relaxed), Instant::now());
        }
        assert!(
            last_progress.elapsed() <= PROGRESS_TIMEOUT,
            "a call never ended, or the stack never recovered, after {call_count} calls"
        );
    }
    thread.join().unwrap();
    assert!(calls.load(Relaxed) >= total_call_count);
}
