//! Measures how well a client adapts to the quota and the capacity of a dependency.
//! `cargo bench -p tower-ballast-benches --bench limits -- [SECTION]... [OPTION]...`
//!
//! The sections, all of which run by default:
//!
//! - `quota`: a server that responds with 429 above a rate.
//! - `overload`: a FIFO server with a fixed number of workers.
//! - `generated`: random scenarios of both kinds. Indices 0 to 59 are quotas, 60 to 119 overloads.
//!
//! The options:
//!
//! - `--no-peers` skips the other crates, which take two minutes of real time. With them, `quota`
//!   and `overload` also write `docs/quota.svg` and `docs/overload.svg`.
//! - `--seed N` selects other random samples.
//! - `--index N` runs only the scenario with that zero-based index.
//! - `--trace`, with `--index`, prints the timeline of tower-ballast in intervals of 250 ms.
//!
//! The exit code is 1 if a target is missed, and 2 if an argument is invalid.

mod candidates;
mod cases;
mod chart;
mod client;
#[path = "../faults/common_options.rs"]
mod common_options;
mod generated_report;
mod generator;
mod options;
mod peers;
mod report;
mod scenario;
mod score;
mod server;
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
    let mut missed_targets = Vec::new();
    for section in &options.sections {
        match section {
            Section::Quota => missed_targets.extend(report::report_quota(&options)),
            Section::Overload => missed_targets.extend(report::report_overload(&options)),
            Section::Generated => generated_report::report_generated(&options),
        }
    }
    println!("Missed targets: {}", missed_targets.len());
    for message in &missed_targets {
        println!("- {message}");
    }
    ExitCode::from(u8::from(!missed_targets.is_empty()))
}
