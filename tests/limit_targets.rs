//! `HttpLayer` against the targets of the limits benchmark, in paused time.
#![cfg(feature = "http")]

#[allow(dead_code)]
#[path = "../benches/limits/candidates.rs"]
mod candidates;
#[path = "../benches/limits/cases.rs"]
mod cases;
#[path = "../benches/limits/client.rs"]
mod client;
#[path = "../benches/limits/scenario.rs"]
mod scenario;
#[allow(dead_code)]
#[path = "../benches/limits/score.rs"]
mod score;
#[path = "../benches/limits/server.rs"]
mod server;
#[path = "../benches/limits/simulation.rs"]
mod simulation;
#[path = "../benches/limits/targets.rs"]
mod targets;
#[path = "../benches/faults/virtual_time.rs"]
mod virtual_time;

use cases::Case;
use client::WrapClient;

/// The targets apply to the mean of this many seeds.
const SEED_COUNT: u64 = 5;

/// To save time, a case runs with all seeds only if the first one loses more than its target.
fn assert_targets_are_met(cases: &[Case], wrap_client: WrapClient) {
    let scores = virtual_time::map_in_parallel(cases.len(), |index| {
        let case = &cases[index];
        let measure = |seed| {
            let simulation = simulation::run_scenario(case.scenario.clone(), wrap_client, seed);
            virtual_time::run_paused(seed, simulation)
        };
        let mut scores = vec![measure(0)];
        if case.max_lost_seconds.is_some_and(|target| scores[0].lost_seconds > target) {
            scores.extend((1..SEED_COUNT).map(measure));
        }
        score::Score::compute_mean(&scores)
    });
    let missed_targets = targets::find_missed_targets(&Vec::from_iter(cases), &scores);
    assert!(missed_targets.is_empty(), "missed targets: {missed_targets:#?}");
}

#[test]
fn default_layer_meets_quota_targets() {
    assert_targets_are_met(&cases::create_quota_cases(0.1), candidates::wrap_with_default_layer);
}

#[test]
fn default_layer_meets_quota_targets_with_fast_429s() {
    assert_targets_are_met(&cases::create_quota_cases(0.002), candidates::wrap_with_default_layer);
}

#[test]
fn adaptive_limit_meets_overload_targets() {
    assert_targets_are_met(&cases::create_overload_cases(), candidates::wrap_with_adaptive_limit);
}
