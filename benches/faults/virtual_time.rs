//! Runs simulations on Tokio's paused clock.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Runs `simulation` on a new runtime with a paused clock. `seed` determines the layers' jitter.
pub fn run_paused<T>(seed: u64, simulation: impl Future<Output = T>) -> T {
    // The layers draw their jitter from the thread-local generator.
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(simulation)
}

/// Returns `compute(index)` for each index in `0..count`, in order. Uses two threads.
pub fn map_in_parallel<T: Send>(count: usize, compute: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let next_index = AtomicUsize::new(0);
    let run_worker = || {
        std::iter::repeat_with(|| next_index.fetch_add(1, Relaxed))
            .take_while(|&index| index < count)
            .map(|index| (index, compute(index)))
            .collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        let second_worker = scope.spawn(run_worker);
        let mut results = run_worker();
        results.extend(second_worker.join().unwrap());
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
