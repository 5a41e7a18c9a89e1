//! Runs the fault scenarios and prints one Markdown table per cluster.

use futures_util::future::join_all;

use crate::candidate::create_pool_client;
use crate::cases::{CLUSTERS, Case, create_cases};
use crate::client::CreateClient;
use crate::options::Options;
use crate::peers::{REAL_TIME_PEERS, VIRTUAL_TIME_PEERS};
use crate::scenario::Cluster;
use crate::score::{INTERVAL_LENGTH, Score};
use crate::simulation::run_scenario;
use crate::targets::{MAX_TOTAL_ATTEMPTS_PER_CALL, MAX_TOTAL_LOST_SECONDS, find_missed_targets};
use crate::virtual_time::{map_in_parallel, run_paused};

const SEED_COUNT: usize = 5;
/// Below this mean service time in seconds, the delay of real timers would distort the scores.
const MIN_REAL_TIME_SERVICE_TIME: f64 = 0.02;

/// The name of a candidate, and its score for each case of a table.
type Column = (&'static str, Vec<Score>);

struct Table<'a> {
    cluster: Cluster,
    indices: Vec<usize>,
    cases: Vec<&'a Case>,
}

/// Returns one message per missed target.
pub fn report_faults(options: &Options) -> Vec<String> {
    let cases_by_cluster = CLUSTERS.map(create_cases);
    let mut tables = Vec::new();
    for (cluster_index, cases) in cases_by_cluster.iter().enumerate() {
        let rows = (cluster_index * cases.len()..).zip(cases);
        let (indices, cases) =
            rows.filter(|(index, _)| options.common.includes_index(*index)).unzip();
        tables.push(Table { cluster: CLUSTERS[cluster_index], indices, cases });
    }
    tables.retain(|table| !table.cases.is_empty());

    println!("Each cell has the lost seconds and, in parentheses, the attempts per call.");
    println!("`outlier` runs in real time with one seed, the others with {SEED_COUNT} seeds.\n");
    let mut missed_targets = Vec::new();
    for (table, real_time_columns) in tables.iter().zip(run_in_real_time(&tables, options)) {
        let run_candidate = |(name, create_client)| -> Column {
            (name, run_in_virtual_time(&table.cases, create_client, options.common.seed))
        };
        let mut columns = vec![run_candidate(("tower-ballast", create_pool_client))];
        if options.common.includes_peers {
            columns.extend(VIRTUAL_TIME_PEERS.map(run_candidate));
        }
        columns.extend(real_time_columns);
        print_table(table, &columns);
        let scores = &columns[0].1;
        if options.prints_trace {
            print_trace(table.cluster, &scores[0]);
        }
        missed_targets.extend(find_missed_targets(&table.cases, scores));
    }
    missed_targets
}

/// Returns the mean score of each case, with the timeline of the first seed.
fn run_in_virtual_time(cases: &[&Case], create_client: CreateClient, seed: u64) -> Vec<Score> {
    let scores = map_in_parallel(cases.len() * SEED_COUNT, |index| {
        let seed = seed * SEED_COUNT as u64 + (index % SEED_COUNT) as u64;
        let scenario = cases[index / SEED_COUNT].scenario.clone();
        run_paused(seed, run_scenario(scenario, create_client, seed))
    });
    let compute_mean = |scores: &[Score]| {
        let sum = Score::compute_sum(scores);
        let timeline = scores[0].timeline.clone();
        Score { lost_seconds: sum.lost_seconds / SEED_COUNT as f64, timeline, ..sum }
    };
    scores.chunks(SEED_COUNT).map(compute_mean).collect()
}

/// Runs all real-time simulations concurrently, and returns the columns of each table.
fn run_in_real_time(tables: &[Table], options: &Options) -> Vec<Vec<Column>> {
    let run_peer = async |table: &Table, (name, create_client): (_, CreateClient)| -> Column {
        let tasks = table.cases.iter().map(|case| {
            tokio::spawn(run_scenario(case.scenario.clone(), create_client, options.common.seed))
        });
        (name, join_all(tasks).await.into_iter().map(Result::unwrap).collect())
    };
    let run_table = async |table: &Table| {
        if options.common.includes_peers
            && table.cluster.mean_service_time >= MIN_REAL_TIME_SERVICE_TIME
        {
            join_all(REAL_TIME_PEERS.map(|peer| run_peer(table, peer))).await
        } else {
            Vec::new()
        }
    };
    tokio::runtime::Runtime::new().unwrap().block_on(join_all(tables.iter().map(run_table)))
}

fn format_cell(score: &Score) -> String {
    format!(" {:.3} ({:.3}) |", score.lost_seconds, score.get_attempts_per_call())
}

fn print_table(table: &Table, columns: &[Column]) {
    println!("### {}, time scale {}\n", table.cluster, table.cluster.time_scale);
    let names: String = columns.iter().map(|(name, _)| format!(" {name} |")).collect();
    println!("| Index | Scenario | Calls/s |{names} Target |");
    println!("|--:|---|--:|{}--:|", "--:|".repeat(columns.len()));
    for (row, (index, case)) in table.indices.iter().zip(&table.cases).enumerate() {
        let cells: String = columns.iter().map(|(_, scores)| format_cell(&scores[row])).collect();
        let target = case.max_lost_seconds.map_or("-".into(), |maximum| maximum.to_string());
        let (name, rate) = (&case.scenario.name, case.scenario.rate);
        println!("| {index} | {name} | {rate:.0} |{cells} {target} |");
    }
    if table.cases.len() > 1 {
        let cells: String =
            columns.iter().map(|(_, scores)| format_cell(&Score::compute_sum(scores))).collect();
        println!(
            "| | **total** | |{cells} {MAX_TOTAL_LOST_SECONDS} ({MAX_TOTAL_ATTEMPTS_PER_CALL}) |"
        );
    }
    println!();
}

fn print_trace(cluster: Cluster, score: &Score) {
    println!("| Start (s) | Successes | Slow | Failures | Attempts by replica group |");
    println!("|--:|--:|--:|--:|---|");
    let mut is_previous_empty = false;
    for (index, counts) in score.timeline.iter().enumerate() {
        let (successes, slow_calls, failures) =
            (counts.successes, counts.slow_calls, counts.failures);
        let attempts = counts.attempts_by_group;
        let is_empty = successes + slow_calls + failures + attempts.iter().sum::<u32>() == 0;
        if !(std::mem::replace(&mut is_previous_empty, is_empty) && is_empty) {
            let time = index as f64 * INTERVAL_LENGTH * cluster.time_scale;
            println!("| {time:.3} | {successes} | {slow_calls} | {failures} | {attempts:?} |");
        }
    }
    println!();
}
