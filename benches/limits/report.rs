//! Runs the fixed scenarios and prints their tables.

use std::path::Path;

use futures_util::future::join_all;

use crate::candidates::{wrap_with_adaptive_limit, wrap_with_default_layer, wrap_with_retries};
use crate::cases::{Case, create_overload_cases, create_quota_cases};
use crate::chart::render_chart;
use crate::client::WrapClient;
use crate::options::Options;
use crate::peers::{Peer, create_overload_peers, create_quota_peers};
use crate::scenario::Scenario;
use crate::score::{INTERVAL_LENGTH, Score};
use crate::simulation::run_scenario;
use crate::targets::{
    MAX_QUOTA_FAILURE_COUNT, MAX_THROTTLED_PERCENTAGE, MAX_TOTAL_LOST_SECONDS, find_missed_targets,
    sum_lost_seconds,
};
use crate::virtual_time::{map_in_parallel, run_paused};

const SEED_COUNT: usize = 5;
/// The index of tower-ballast among the columns. The peers follow it.
const BALLAST_INDEX: usize = 2;

/// A candidate and its score in each scenario.
struct Column {
    name: &'static str,
    configuration: &'static str,
    scores: Vec<Score>,
}

fn measure_in_virtual_time(cases: &[&Case], wrap_client: WrapClient, seed: u64) -> Vec<Score> {
    let scores = map_in_parallel(cases.len() * SEED_COUNT, |index| {
        let seed = seed * SEED_COUNT as u64 + (index % SEED_COUNT) as u64;
        run_paused(
            seed,
            run_scenario(cases[index / SEED_COUNT].scenario.clone(), wrap_client, seed),
        )
    });
    scores.chunks(SEED_COUNT).map(Score::compute_mean).collect()
}

/// Returns one column per peer. Peers that use the system clock run concurrently, with one seed.
fn measure_peers(cases: &[&Case], peers: &[Peer], seed: u64) -> Vec<Column> {
    let create_column = |peer: &Peer, scores| Column {
        name: peer.crate_name,
        configuration: peer.configuration,
        scores,
    };
    let measure_in_real_time = async |peer: &Peer| {
        let tasks = cases.iter().map(|case| {
            tokio::spawn(run_scenario(
                case.scenario.clone(),
                peer.wrap_client,
                seed * SEED_COUNT as u64,
            ))
        });
        create_column(peer, join_all(tasks).await.into_iter().map(Result::unwrap).collect())
    };
    let runs = peers.iter().filter(|peer| peer.uses_system_clock).map(measure_in_real_time);
    let mut columns = tokio::runtime::Runtime::new().unwrap().block_on(join_all(runs));
    for peer in peers.iter().filter(|peer| !peer.uses_system_clock) {
        columns.push(create_column(peer, measure_in_virtual_time(cases, peer.wrap_client, seed)));
    }
    columns
}

fn measure_columns(
    cases: &[&Case],
    wrap_client: WrapClient,
    peers: &[Peer],
    options: &Options,
) -> Vec<Column> {
    let candidates: [(_, WrapClient); 3] = [
        ("no protection", |client| client),
        ("retries", wrap_with_retries),
        ("tower-ballast", wrap_client),
    ];
    let mut columns = Vec::from(candidates.map(|(name, wrap_client)| Column {
        name,
        configuration: "",
        scores: measure_in_virtual_time(cases, wrap_client, options.common.seed),
    }));
    if options.common.includes_peers {
        columns.extend(measure_peers(cases, peers, options.common.seed));
    }
    if options.prints_trace {
        print_trace(&columns[BALLAST_INDEX].scores[0]);
    }
    columns
}

/// Prints the total of each peer configuration, and retains the best one per crate, best first.
fn retain_best_peers(columns: &mut Vec<Column>) {
    let mut peers = columns.split_off(BALLAST_INDEX + 1);
    peers.sort_by(|left, right| {
        sum_lost_seconds(&left.scores).total_cmp(&sum_lost_seconds(&right.scores))
    });
    for peer in peers {
        println!(
            "- {} ({}): {:.1} s lost",
            peer.name,
            peer.configuration,
            sum_lost_seconds(&peer.scores)
        );
        if columns.iter().all(|column| column.name != peer.name) {
            columns.push(peer);
        }
    }
}

pub fn print_trace(score: &Score) {
    println!("\n| Time | Attempts | 429s | Server latency, ms | Successes | Slow | Failures |");
    println!("|--:|--:|--:|--:|--:|--:|--:|");
    for (index, counts) in score.timeline.iter().enumerate() {
        println!(
            "| {:5.2} | {:4} | {:4} | {:5.0} | {:4} | {:4} | {:4} |",
            index as f64 * INTERVAL_LENGTH,
            counts.attempts,
            counts.throttled_attempts,
            1000.0 * counts.latency_sum / f64::from(counts.attempts.max(1)),
            counts.successes,
            counts.slow_calls,
            counts.failures,
        );
    }
}

/// Prints one row per case and one for the total. `format_cell` receives the scores of the row.
fn print_table(
    cases: &[(usize, &Case)],
    columns: &[Column],
    format_cell: fn(&[Score]) -> String,
    format_target: fn(Option<&Case>) -> String,
) {
    let header: String = columns
        .iter()
        .map(|column| format!(" {} |", format!("{} {}", column.name, column.configuration).trim()))
        .collect();
    println!(
        "\n| Index | Scenario |{header} Target |\n|--:|---|{}--:|",
        "--:|".repeat(columns.len())
    );
    let format_cells = |rows: std::ops::Range<usize>| -> String {
        columns
            .iter()
            .map(|column| format!(" {} |", format_cell(&column.scores[rows.clone()])))
            .collect()
    };
    for (row, (index, case)) in cases.iter().enumerate() {
        println!(
            "| {index} | {} |{} {} |",
            case.scenario.name,
            format_cells(row..row + 1),
            format_target(Some(case))
        );
    }
    println!("| | **all** |{} {} |\n", format_cells(0..cases.len()), format_target(None));
}

/// Writes `docs/{file_name}` if the run includes the peers and every scenario.
fn write_chart(
    file_name: &str,
    cases: &[&Case],
    case_indices: [usize; 3],
    columns: &[Column],
    options: &Options,
) {
    if !options.common.includes_peers || options.common.selected_index.is_some() {
        return;
    }
    let scenarios: [&Scenario; 3] = case_indices.map(|index| &cases[index].scenario);
    let rows = [0, BALLAST_INDEX + 1, BALLAST_INDEX].map(|column_index| {
        let column = &columns[column_index];
        ([column.name, column.configuration], case_indices.map(|index| &column.scores[index]))
    });
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(file_name);
    std::fs::write(&path, render_chart(&scenarios, &rows))
        .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}

fn format_quota_cell(scores: &[Score]) -> String {
    let throttled_percentage = Score::compute_mean(scores).throttled_percentage;
    let failure_count: f64 = scores.iter().map(|score| score.failure_count).sum();
    format!("{:.1} / {throttled_percentage:.1} / {failure_count:.0}", sum_lost_seconds(scores))
}

fn format_quota_target(case: Option<&Case>) -> String {
    match case {
        Some(_) => format!("- / {MAX_THROTTLED_PERCENTAGE} / -"),
        None => format!("{MAX_TOTAL_LOST_SECONDS} / - / {MAX_QUOTA_FAILURE_COUNT}"),
    }
}

/// Prints the quota tables and returns the missed targets.
pub fn report_quota(options: &Options) -> Vec<String> {
    const THROTTLED_MILLIS: [u32; 2] = [100, 2];
    let groups = THROTTLED_MILLIS.map(|millis| create_quota_cases(f64::from(millis) / 1000.0));
    let selected: Vec<_> = groups
        .iter()
        .flatten()
        .enumerate()
        .filter(|(index, _)| options.common.includes_index(*index))
        .collect();
    if selected.is_empty() {
        return Vec::new();
    }
    let all_cases: Vec<_> = selected.iter().map(|(_, case)| *case).collect();
    let mut all_columns =
        measure_columns(&all_cases, wrap_with_default_layer, &create_quota_peers(), options);
    let mut missed_targets = Vec::new();
    for rows in selected.chunks(groups[0].len()) {
        let group_index = rows[0].0 / groups[0].len();
        let title = format!("Quota, 429s in {} ms", THROTTLED_MILLIS[group_index]);
        println!("## {title}\n\nCells: lost seconds / 429s per 100 successes / failed calls.\n");
        let take_rows = |column: &mut Column| Column {
            scores: column.scores.drain(..rows.len()).collect(),
            ..*column
        };
        let mut columns = all_columns.iter_mut().map(take_rows).collect();
        retain_best_peers(&mut columns);
        print_table(rows, &columns, format_quota_cell, format_quota_target);
        let cases: Vec<_> = rows.iter().map(|(_, case)| *case).collect();
        if group_index == 0 {
            write_chart("quota.svg", &cases, [0, 2, 3], &columns, options);
        }
        let messages = find_missed_targets(&cases, &columns[BALLAST_INDEX].scores);
        missed_targets.extend(messages.iter().map(|message| format!("{title}, {message}")));
    }
    missed_targets
}

/// Prints the overload table and returns the missed targets.
pub fn report_overload(options: &Options) -> Vec<String> {
    let all_cases = create_overload_cases();
    let rows: Vec<_> = all_cases
        .iter()
        .enumerate()
        .filter(|(index, _)| options.common.includes_index(*index))
        .collect();
    if rows.is_empty() {
        return Vec::new();
    }
    let cases: Vec<_> = rows.iter().map(|(_, case)| *case).collect();
    let mut columns =
        measure_columns(&cases, wrap_with_adaptive_limit, &create_overload_peers(), options);
    println!("## Overload\n\nCells: lost seconds.\n");
    retain_best_peers(&mut columns);
    print_table(
        &rows,
        &columns,
        |scores| format!("{:.2}", sum_lost_seconds(scores)),
        |case| {
            case.and_then(|case| case.max_lost_seconds)
                .unwrap_or(MAX_TOTAL_LOST_SECONDS)
                .to_string()
        },
    );
    write_chart("overload.svg", &cases, [0, 3, 12], &columns, options);
    let messages = find_missed_targets(&cases, &columns[BALLAST_INDEX].scores);
    messages.iter().map(|message| format!("Overload, {message}")).collect()
}
