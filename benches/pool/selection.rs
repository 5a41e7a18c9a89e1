//! Measures how the time per call depends on the number of endpoints.

use std::hint::black_box;
use std::time::Instant;

use tower::{Service, ServiceExt, service_fn};
use tower_ballast::EndpointPool;

const ENDPOINT_COUNTS: [usize; 2] = [5, 1000];
const ROUND_COUNT: usize = 31;
const CALLS_PER_ROUND: u32 = 10_000;
const MAX_RATIO: f64 = 2.0;

/// Returns the mean time per call in nanoseconds.
async fn measure_round(service: &mut impl Service<u32, Error: std::fmt::Debug>) -> f64 {
    let start = Instant::now();
    for item in 0..CALLS_PER_ROUND {
        black_box(service.ready().await.unwrap().call(black_box(item)).await.unwrap());
    }
    start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS_PER_ROUND)
}

/// Returns the median time per call in nanoseconds for each of `ENDPOINT_COUNTS`.
async fn measure_medians() -> [f64; 2] {
    let endpoint = service_fn(|item: u32| std::future::ready(Ok::<_, std::io::Error>(item)));
    let mut services = ENDPOINT_COUNTS.map(|count| {
        let endpoints = (0..count).map(|index| (format!("replica-{index}"), endpoint));
        EndpointPool::new("prices", endpoints).service()
    });
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..ROUND_COUNT {
        for (service, samples) in services.iter_mut().zip(&mut samples) {
            samples.push(measure_round(service).await);
        }
    }
    samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[ROUND_COUNT / 2]
    })
}

/// Returns a message if the target is missed.
pub fn report_selection() -> Vec<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let [small_time, large_time] = runtime.block_on(measure_medians());
    let [small_count, large_count] = ENDPOINT_COUNTS;
    let ratio = large_time / small_time;
    println!("### Selection\n");
    println!("| {small_count} endpoints | {large_count} endpoints | Ratio | Target |");
    println!("|--:|--:|--:|--:|");
    println!("| {small_time:.0} ns | {large_time:.0} ns | {ratio:.2} | {MAX_RATIO} |\n");
    let message = format!("selection: ratio is {ratio:.2}, expected at most {MAX_RATIO}");
    Vec::from_iter((ratio > MAX_RATIO).then_some(message))
}
