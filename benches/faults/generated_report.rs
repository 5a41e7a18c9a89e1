//! The `generated` section: `HttpLayer` against the baselines on random workloads.

use crate::generator::{Comparison, MAX_EXCESS_POINTS, generate_workloads};
use crate::options::Options;
use crate::virtual_time::map_in_parallel;
use crate::workload::Workload;
use crate::workload_simulation::WorkloadScore;

const WORKLOAD_COUNT: usize = 240;
const WORST_COUNT: usize = 5;
/// With `--verbose`, every workload whose difference exceeds this many points is printed.
const VERBOSE_MIN_POINTS: f64 = 1.0;

struct Measurement<'a> {
    index: usize,
    workload: &'a Workload,
    comparison: Comparison,
}

/// Prints the largest differences from a baseline. Returns how many exceed `MAX_EXCESS_POINTS`.
fn print_worst(
    measurements: &[Measurement],
    baseline_name: &str,
    get_baseline: fn(&Comparison) -> &WorkloadScore,
    options: &Options,
) -> usize {
    let mut ranking: Vec<_> = measurements
        .iter()
        .map(|entry| {
            (entry.comparison.compute_excess_points(get_baseline(&entry.comparison)), entry)
        })
        .collect();
    ranking.sort_by(|left, right| right.0.total_cmp(&left.0));
    let count_over = |threshold| ranking.iter().filter(|(points, _)| *points > threshold).count();
    let excess_count = count_over(MAX_EXCESS_POINTS);
    println!(
        "Against {baseline_name}: {excess_count} of {} over {MAX_EXCESS_POINTS} points, mean {:+.2}\n",
        ranking.len(),
        ranking.iter().map(|(points, _)| points).sum::<f64>() / ranking.len() as f64,
    );
    let verbose_count = if options.is_verbose { count_over(VERBOSE_MIN_POINTS) } else { 0 };
    for (points, entry) in ranking.iter().take(WORST_COUNT.max(verbose_count)) {
        let Measurement { index, workload, comparison } = entry;
        println!("- {points:+.2} #{index}: {} ({comparison})", workload.description);
    }
    println!();
    excess_count
}

/// Runs and prints the section. Returns the missed targets.
pub fn report_generated(options: &Options) -> Vec<String> {
    let workloads = generate_workloads(options.common.seed, WORKLOAD_COUNT);
    let indices: Vec<_> =
        (0..WORKLOAD_COUNT).filter(|&index| options.common.includes_index(index)).collect();
    let measurements = map_in_parallel(indices.len(), |position| {
        let index = indices[position];
        let workload = &workloads[index];
        let seed = options.common.seed.wrapping_add(index as u64);
        Measurement { index, workload, comparison: Comparison::measure(workload, seed) }
    });
    println!("Percentage points more failed calls with HttpLayer, seed {}\n", options.common.seed);
    let excess_count =
        print_worst(&measurements, "no protection", |scores| &scores.unprotected, options);
    print_worst(&measurements, "retries alone", |scores| &scores.retries, options);
    Vec::from_iter((excess_count > 0).then(|| {
        format!(
            "{excess_count} generated workloads are over {MAX_EXCESS_POINTS} points, expected 0"
        )
    }))
}
