//! `EndpointPool` against the five-replica targets of the pool benchmark, with one seed in paused
//! time.
#![cfg(feature = "http")]

#[path = "../benches/pool/candidate.rs"]
mod candidate;
#[path = "../benches/pool/cases.rs"]
mod cases;
#[path = "../benches/pool/client.rs"]
mod client;
#[path = "../benches/pool/replica.rs"]
mod replica;
#[path = "../benches/pool/scenario.rs"]
mod scenario;
#[path = "../benches/pool/score.rs"]
mod score;
#[path = "../benches/pool/simulation.rs"]
mod simulation;
#[path = "../benches/pool/targets.rs"]
mod targets;
#[path = "../benches/faults/virtual_time.rs"]
mod virtual_time;

#[test]
fn default_pool_meets_targets_with_five_replicas() {
    let cases = cases::create_cases(cases::CLUSTERS[0]);
    let scores = virtual_time::map_in_parallel(cases.len(), |index| {
        let scenario = cases[index].scenario.clone();
        let simulation = simulation::run_scenario(scenario, candidate::create_pool_client, 0);
        virtual_time::run_paused(0, simulation)
    });
    let missed_targets = targets::find_missed_targets(&Vec::from_iter(&cases), &scores);
    assert!(missed_targets.is_empty(), "missed targets: {missed_targets:#?}");
}
