//! Runs the random scenarios and prints their summary.

use crate::candidates::{wrap_with_adaptive_limit, wrap_with_default_layer, wrap_with_retries};
use crate::client::WrapClient;
use crate::generator::{generate_overload_scenario, generate_quota_scenario};
use crate::options::Options;
use crate::report::print_trace;
use crate::scenario::Scenario;
use crate::score::Score;
use crate::simulation::run_scenario;
use crate::virtual_time::{map_in_parallel, run_paused};

const SCENARIO_COUNT: usize = 60;

struct Row {
    index: usize,
    name: String,
    /// The scores of no protection, retries and tower-ballast.
    scores: [Score; 3],
}

impl Row {
    /// Returns the lost seconds of tower-ballast minus those of no protection.
    fn compute_regression(&self) -> f64 {
        self.scores[2].lost_seconds - self.scores[0].lost_seconds
    }
}

fn print_rows(title: &str, rows: &[Row]) {
    println!(
        "| Index | {title} | no protection | retries | tower-ballast |\n|--:|---|--:|--:|--:|"
    );
    for Row { index, name, scores } in rows.iter().take(5) {
        let cells = scores.each_ref().map(|score| format!("{:.1}", score.lost_seconds));
        println!("| {index} | {name} | {} |", cells.join(" | "));
    }
    println!();
}

fn report_scenarios(
    title: &str,
    first_index: usize,
    generate_scenario: fn(&mut fastrand::Rng) -> Scenario,
    wrap_client: WrapClient,
    options: &Options,
) {
    let indices: Vec<_> = (first_index..first_index + SCENARIO_COUNT)
        .filter(|index| options.common.includes_index(*index))
        .collect();
    if indices.is_empty() {
        return;
    }
    let mut rows = map_in_parallel(indices.len(), |position| {
        let index = indices[position];
        let mut rng = fastrand::Rng::with_seed(options.common.seed << 32 | index as u64).fork();
        let (scenario, seed) = (generate_scenario(&mut rng), rng.u64(..));
        let candidates: [WrapClient; 3] = [|client| client, wrap_with_retries, wrap_client];
        let scores = candidates
            .map(|wrap_client| run_paused(seed, run_scenario(scenario.clone(), wrap_client, seed)));
        Row { index, name: scenario.name, scores }
    });
    println!("## Generated: {title}\n");
    if options.prints_trace {
        print_trace(&rows[0].scores[2]);
    }
    println!(
        "| Candidate | Mean lost seconds | Median | Mean 429s per 100 successes |\n|---|--:|--:|--:|"
    );
    for (column, name) in ["no protection", "retries", "tower-ballast"].iter().enumerate() {
        let mut scores: Vec<_> = rows.iter().map(|row| row.scores[column].clone()).collect();
        scores.sort_by(|left, right| left.lost_seconds.total_cmp(&right.lost_seconds));
        let (mean, median) = (Score::compute_mean(&scores), scores[scores.len() / 2].lost_seconds);
        println!(
            "| {name} | {:.2} | {median:.2} | {:.1} |",
            mean.lost_seconds, mean.throttled_percentage
        );
    }
    let regression_count = rows.iter().filter(|row| row.compute_regression() > 1.0).count();
    println!(
        "\ntower-ballast loses over 1 s more than no protection in {regression_count} of {} scenarios.\n",
        rows.len()
    );
    rows.sort_by(|left, right| right.compute_regression().total_cmp(&left.compute_regression()));
    print_rows("Worst against no protection", &rows);
    rows.sort_by(|left, right| {
        right.scores[2].lost_seconds.total_cmp(&left.scores[2].lost_seconds)
    });
    print_rows("Most lost seconds", &rows);
}

pub fn report_generated(options: &Options) {
    report_scenarios(
        "quota, per minute",
        0,
        generate_quota_scenario,
        wrap_with_default_layer,
        options,
    );
    report_scenarios(
        "overload",
        SCENARIO_COUNT,
        generate_overload_scenario,
        wrap_with_adaptive_limit,
        options,
    );
}
