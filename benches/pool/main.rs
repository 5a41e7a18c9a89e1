//! Measures how well a client avoids the faulty replicas of a dependency.
//! `cargo bench -p tower-ballast-benches --bench pool -- [SECTION]... [OPTION]...`
//!
//! The sections, both of which run by default:
//!
//! - `faults`: dead, hung, slow, failing, throttling and restarting replicas.
//! - `selection`: the time per call with 5 and with 1,000 endpoints.
//!
//! The options:
//!
//! - `--no-peers` skips the other crates, which take about a minute of real time.
//! - `--seed N` selects other random samples.
//! - `--index N` runs only the scenario with that zero-based index.
//! - `--trace`, with `--index`, prints the timeline of tower-ballast with the first seed.
//!
//! The exit code is 1 if a target is missed, and 2 if an argument is invalid.

mod candidate;
mod cases;
mod client;
#[path = "../faults/common_options.rs"]
mod common_options;
mod options;
mod peers;
mod replica;
mod report;
mod scenario;
mod score;
mod selection;
mod simulation;
mod targets;
#[path = "../faults/virtual_time.rs"]
mod virtual_time;

use std::process::ExitCode;

use options::{Options, Section};

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let options = match Options::parse(std::env::args().skip(1)) {
        Ok(options) => options,
        Err(message) => {
            eprintln!("{message}");
            return ExitCode::from(2);
        }
    };
    let scenario_count = cases::CLUSTERS.len() * cases::create_cases(cases::CLUSTERS[0]).len();
    if let Some(index) = options.common.selected_index.filter(|&index| index >= scenario_count) {
        eprintln!("--index expects a value below {scenario_count}, got {index}");
        return ExitCode::from(2);
    }
    let mut missed_targets = Vec::new();
    for section in &options.sections {
        missed_targets.extend(match section {
            Section::Faults => report::report_faults(&options),
            Section::Selection => selection::report_selection(),
        });
    }
    println!("Missed targets: {}", missed_targets.len());
    for message in &missed_targets {
        println!("- {message}");
    }
    ExitCode::from(u8::from(!missed_targets.is_empty()))
}
