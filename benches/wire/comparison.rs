//! Compares an unwrapped client with a wrapped client in many short, interleaved rounds.

use std::pin::Pin;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

const CALLER_COUNT: u32 = 16;
const ROUND_COUNT: usize = 101;
const ROUND_DURATION: Duration = Duration::from_millis(20);

/// Makes the given number of calls on each of `CALLER_COUNT` tasks.
pub type Workload = Box<dyn Fn(u32) -> Pin<Box<dyn Future<Output = ()>>>>;

/// Creates a workload that clones `client` for each call, as a request handler would.
pub fn create_workload<C, F>(client: C, call: impl Fn(C) -> F + Clone + Send + 'static) -> Workload
where
    C: Clone + Send + 'static,
    F: Future<Output = ()> + Send,
{
    Box::new(move |calls| {
        let caller = |_| {
            let (client, call) = (client.clone(), call.clone());
            tokio::spawn(async move {
                for _ in 0..calls {
                    call(client.clone()).await;
                }
            })
        };
        let callers = try_join_all((0..CALLER_COUNT).map(caller));
        Box::pin(async { drop(callers.await.unwrap()) })
    })
}

async fn measure_rate(workload: &Workload, calls: u32) -> f64 {
    let start = Instant::now();
    workload(calls).await;
    f64::from(calls * CALLER_COUNT) / start.elapsed().as_secs_f64()
}

fn compute_median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Prints a table row with the median rate of each workload and the median of their per-round
/// ratios.
pub async fn compare_throughput(case: &str, bare: Workload, wrapped: Workload) {
    if !crate::matches_filter(case) {
        return;
    }
    tokio::join!(bare(4), wrapped(4));
    let calls =
        (measure_rate(&bare, 8).await * ROUND_DURATION.as_secs_f64()) as u32 / CALLER_COUNT + 2;
    let mut rounds = Vec::new();
    for round in 0..ROUND_COUNT {
        let mut rates = [0.0; 2];
        for index in [round % 2, 1 - round % 2] {
            rates[index] = measure_rate([&bare, &wrapped][index], calls).await;
        }
        rounds.push(rates);
    }
    let [bare, wrapped] =
        [0, 1].map(|index| compute_median(rounds.iter().map(|rates| rates[index])));
    let percentage = compute_median(rounds.iter().map(|[bare, wrapped]| 100.0 * wrapped / bare));
    println!("| {case} | {bare:.0} | {wrapped:.0} | {percentage:.1}% |");
}
