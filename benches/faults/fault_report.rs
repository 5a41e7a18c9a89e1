//! The `faults` section: steady traffic to one route, with different faults.

use std::collections::HashMap;

use futures_util::future::join_all;

use crate::client::Candidate;
use crate::options::Options;
use crate::scenario::{self, Scenario};
use crate::simulation::{self, Score, simulate};
use crate::{candidates, chart, peers};

const SEED_COUNT: u64 = 20;
const EXTENDED_SEED_COUNT: u64 = 10;
const PEER_SEED_COUNT: u64 = 3;
const MAX_LOST_SECONDS: f64 = 1.3;

const HTTP_LAYER_INDEX: usize = 0;
const PLAIN_LAYERS_INDEX: usize = 1;
const UNPROTECTED_INDEX: usize = 2;

const VIRTUAL_TIME_CANDIDATES: [Candidate; 4] = [
    ("tower-ballast, HttpLayer::new()", candidates::wrap_with_http_layer),
    ("plain layers, attempt timeout", candidates::wrap_with_network_presets),
    ("no protection", candidates::wrap_with_timeout),
    ("retries alone", candidates::wrap_with_immediate_retries),
];

const PEERS: [Candidate; 4] = [
    ("tower-resilience, tuned", peers::wrap_with_tuned_tower_resilience),
    ("tower-resilience, defaults", peers::wrap_with_tower_resilience),
    ("seatbelt, defaults", peers::wrap_with_seatbelt),
    ("failsafe, defaults", peers::wrap_with_failsafe),
];

/// A candidate's name and its score in each scenario.
type Row = (&'static str, Vec<Score>);

fn run_in_virtual_time(scenarios: &[Scenario], seed_count: u64) -> Vec<Row> {
    let scores = |wrap_client| {
        scenarios.iter().map(|scenario| simulate(scenario, wrap_client, seed_count)).collect()
    };
    VIRTUAL_TIME_CANDIDATES.map(|(name, wrap_client)| (name, scores(wrap_client))).into()
}

/// Runs every peer in the `standard` scenarios and the tuned peer in the `extended` scenarios, all
/// concurrently.
#[tokio::main]
async fn run_in_real_time(standard: &[Scenario], extended: &[Scenario]) -> (Vec<Row>, Vec<Score>) {
    let score = async |scenario: &Scenario, wrap_client| {
        let runs = (0..PEER_SEED_COUNT)
            .map(|seed| tokio::spawn(simulation::run(scenario.clone(), wrap_client, seed)));
        join_all(runs).await.into_iter().map(Result::unwrap).reduce(Score::merge).unwrap()
    };
    let scores = async |scenarios: &[Scenario], wrap_client| {
        join_all(scenarios.iter().map(|scenario| score(scenario, wrap_client))).await
    };
    let row = async |(name, wrap_client)| (name, scores(standard, wrap_client).await);
    tokio::join!(join_all(PEERS.map(row)), scores(extended, PEERS[0].1))
}

fn print_table<'a>(
    scenarios: &[Scenario],
    columns: impl Iterator<Item = &'a str>,
    cells: impl Fn(usize) -> Vec<String>,
) {
    let columns: Vec<_> = columns.collect();
    println!("| Scenario | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()));
    for (index, scenario) in scenarios.iter().enumerate() {
        println!("| {} | {} |", scenario.name, cells(index).join(" | "));
    }
}

fn sum_lost_seconds(row: &Row) -> f64 {
    row.1.iter().map(Score::lost_seconds).sum()
}

/// Returns a message for each scenario in which the candidate at `row_index` misses a target.
fn find_missed_targets(scenarios: &[Scenario], rows: &[Row], row_index: usize) -> Vec<String> {
    let (name, scores) = &rows[row_index];
    (scenarios.iter().zip(scores).zip(&rows[UNPROTECTED_INDEX].1))
        .filter(|((scenario, _), _)| row_index == HTTP_LAYER_INDEX || !scenario.has_http_only_targets)
        .filter_map(|((scenario, score), unprotected)| {
            let min_overall_rate = 0.98 * unprotected.overall_success_rate();
            let is_met = score.meets_targets(scenario) && score.overall_success_rate() >= min_overall_rate;
            (!is_met).then(|| {
                format!(
                    "{} ({name}): fault success rate {:.4} (minimum {:?}), load {:.3} (maximum {:?}), \
                     overall success rate {:.3} (minimum {min_overall_rate:.3})",
                    scenario.name,
                    score.fault_success_rate(),
                    scenario.min_success_rate,
                    score.fault_load(),
                    scenario.max_load,
                    score.overall_success_rate(),
                )
            })
        })
        .collect()
}

fn write_chart(scenarios: &[Scenario], rows: &[Row]) {
    fn select_charted<'a, T>(scenarios: &[Scenario], items: &'a [T]) -> Vec<&'a T> {
        let is_shown =
            |scenario: &Scenario| ["outage", "flapping", "overload"].contains(&scenario.name);
        scenarios
            .iter()
            .zip(items)
            .filter(|(scenario, _)| is_shown(scenario))
            .map(|(_, item)| item)
            .collect()
    }
    let rows: Vec<_> =
        rows.iter().map(|(name, scores)| (*name, select_charted(scenarios, scores))).collect();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/faults.svg");
    std::fs::write(path, chart::render_chart(&select_charted(scenarios, scenarios), &rows))
        .unwrap();
}

/// Runs and prints the section. Returns the missed targets.
pub fn report_faults(options: &Options) -> Vec<String> {
    let (standard, extended) =
        (scenario::create_standard_scenarios(), scenario::create_extended_scenarios());
    let mut rows = run_in_virtual_time(&standard, options.select_seed_count(SEED_COUNT));
    let extended_rows =
        run_in_virtual_time(&extended, options.select_seed_count(EXTENDED_SEED_COUNT));
    let mut missed = Vec::new();
    for row_index in [HTTP_LAYER_INDEX, PLAIN_LAYERS_INDEX] {
        missed.extend(find_missed_targets(&standard, &rows, row_index));
        missed.extend(find_missed_targets(&extended, &extended_rows, row_index));
        let (name, lost_seconds) = (rows[row_index].0, sum_lost_seconds(&rows[row_index]));
        missed.extend((lost_seconds > MAX_LOST_SECONDS).then(|| {
            format!("{name}: {lost_seconds:.2} s lost in all, expected at most {MAX_LOST_SECONDS}")
        }));
    }

    let mut best_peer = HashMap::new();
    if options.common.includes_peers {
        // Only these scenarios complete within the same five minutes on two cores.
        let fits = |scenario: &&Scenario| scenario.run <= 300.0 && scenario.rate <= 200.0;
        let (peers, extended_peer) =
            run_in_real_time(&standard, &extended.iter().filter(fits).cloned().collect::<Vec<_>>());
        best_peer
            .extend(extended.iter().filter(fits).map(|scenario| scenario.name).zip(extended_peer));
        rows.extend(peers);
        write_chart(&standard, &rows);
    }

    println!("Seconds lost / served during faults / load during faults\n");
    print_table(&standard, rows.iter().map(|row| row.0), |index| {
        let cell = |score: &Score| {
            format!(
                "{:.2} / {:.1}% / {:.3}",
                score.lost_seconds(),
                100.0 * score.fault_success_rate(),
                score.fault_load()
            )
        };
        rows.iter().map(|(_, scores)| cell(&scores[index])).collect()
    });
    let totals: Vec<_> =
        rows.iter().map(|row| format!("**{:.2}**", sum_lost_seconds(row))).collect();
    println!("| **lost in all** | {} |\n", totals.join(" | "));

    println!("Seconds lost / load during faults / served in all\n");
    print_table(&extended, extended_rows.iter().map(|row| row.0).chain([PEERS[0].0]), |index| {
        let cell = |score: &Score| {
            format!(
                "{:.2} / {:.2} / {:.1}%",
                score.lost_seconds(),
                score.fault_load(),
                100.0 * score.overall_success_rate()
            )
        };
        let peer = best_peer.get(extended[index].name).map_or("not run".into(), cell);
        extended_rows.iter().map(|(_, scores)| cell(&scores[index])).chain([peer]).collect()
    });

    println!();
    missed
}
