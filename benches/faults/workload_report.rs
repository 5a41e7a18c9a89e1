//! The `workloads` section: the nine workloads that have targets.

use futures_util::future::join_all;

use crate::client::{Candidate, WrapClient};
use crate::options::Options;
use crate::workload_cases::{WorkloadCase, create_workload_cases};
use crate::workload_simulation::{WorkloadScore, run_workload, simulate_workload};
use crate::{candidates, peers};

const SEED_COUNT: u64 = 10;
const PEER_SEED_COUNT: u64 = 5;

/// The targets apply to the first candidate.
const VIRTUAL_TIME_CANDIDATES: [Candidate; 3] = [
    ("HttpLayer::new()", candidates::wrap_with_http_layer),
    ("no protection", candidates::wrap_with_timeout),
    ("retries alone", candidates::wrap_with_backoff_retries),
];

const PEERS: [Candidate; 3] = [
    ("tower-resilience", peers::wrap_with_tower_resilience),
    ("seatbelt", peers::wrap_with_seatbelt),
    ("failsafe", peers::wrap_with_failsafe),
];

/// Runs every peer in every case concurrently. Returns the peers' scores for each case.
#[tokio::main]
async fn run_peers(cases: &[WorkloadCase], first_seed: u64) -> Vec<Vec<WorkloadScore>> {
    let run_peer = async |case: &WorkloadCase, wrap_client: WrapClient| {
        let runs = (first_seed..first_seed + PEER_SEED_COUNT)
            .map(|seed| tokio::spawn(run_workload(case.workload.clone(), wrap_client, seed)));
        join_all(runs).await.into_iter().map(Result::unwrap).reduce(WorkloadScore::merge).unwrap()
    };
    let run_case = |case| join_all(PEERS.map(|(_, wrap_client)| run_peer(case, wrap_client)));
    join_all(cases.iter().map(run_case)).await
}

fn format_score(case: &WorkloadCase, score: &WorkloadScore) -> String {
    let mut cell = format!("{:.2}", score.failure_percentage());
    if case.max_load.is_some() {
        cell += &format!(", load {:.2}", score.load());
    }
    if case.must_fail_fast
        && let Some(median) = score.median_time_to_error()
    {
        cell += &format!(", {} ms", median.as_millis());
    }
    cell
}

/// Runs and prints the section. Returns the missed targets.
pub fn report_workloads(options: &Options) -> Vec<String> {
    let cases: Vec<_> = (create_workload_cases().into_iter().enumerate())
        .filter_map(|(index, case)| options.common.includes_index(index).then_some(case))
        .collect();
    let mut names = VIRTUAL_TIME_CANDIDATES.map(|(name, _)| name).to_vec();
    let seeds = options.common.seed..options.common.seed + options.select_seed_count(SEED_COUNT);
    let simulate_case =
        |case: &WorkloadCase| {
            Vec::from(VIRTUAL_TIME_CANDIDATES.map(|(_, wrap_client)| {
                simulate_workload(&case.workload, wrap_client, seeds.clone())
            }))
        };
    let mut rows: Vec<_> = cases.iter().map(simulate_case).collect();
    if options.common.includes_peers {
        names.extend(PEERS.map(|(name, _)| name));
        for (row, scores) in rows.iter_mut().zip(run_peers(&cases, options.common.seed)) {
            row.extend(scores);
        }
    }

    println!("Percentage of calls that fail, load, median time to an error\n");
    println!("| Workload | {} | Target |", names.join(" | "));
    println!("|---|{}", "--:|".repeat(names.len() + 1));
    for (case, row) in cases.iter().zip(&rows) {
        let cells: Vec<_> = row.iter().map(|score| format_score(case, score)).collect();
        let load_target = case.max_load.map(|load| format!(", load {load}")).unwrap_or_default();
        println!(
            "| {} | {} | {}{load_target} |",
            case.workload.description,
            cells.join(" | "),
            case.max_failure_percentage,
        );
    }
    println!();
    cases.iter().zip(&rows).flat_map(|(case, row)| case.find_missed_targets(&row[0])).collect()
}
