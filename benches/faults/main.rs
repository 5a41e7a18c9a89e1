//! Measures how many calls succeed during and after faults of a dependency.
//! `cargo bench -p tower-ballast-benches --bench faults -- [SECTION]... [OPTION]...`
//!
//! The sections, all of which run by default:
//!
//! - `faults`: steady traffic to one route, with different faults.
//! - `workloads`: batches, bursts, shared origins and short caller timeouts.
//! - `generated`: random workloads.
//!
//! The options:
//!
//! - `--no-peers` skips the other crates, which take five minutes of real time in `faults` and
//!   eight in `workloads`. With them, `faults` also writes `docs/faults.svg`.
//! - `--quick` uses two seeds for the virtual-time candidates in `faults` and `workloads`.
//! - `--seed N` selects other random samples in `workloads` and `generated`.
//! - `--index N` runs only the workload with that zero-based index in `workloads` and `generated`.
//! - `--verbose` prints every generated workload whose difference exceeds 1 percentage point.
//!
//! The exit code is 1 if a target is missed, and 2 if an argument is invalid.

mod candidates;
mod chart;
mod client;
mod common_options;
mod fault_report;
mod generated_report;
mod generator;
mod options;
mod peers;
mod scenario;
mod simulation;
mod virtual_time;
mod workload;
mod workload_cases;
mod workload_report;
mod workload_simulation;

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
    let report_section = |section: &Section| match section {
        Section::Faults => fault_report::report_faults(&options),
        Section::Workloads => workload_report::report_workloads(&options),
        Section::Generated => generated_report::report_generated(&options),
    };
    let missed_targets: Vec<_> = options.sections.iter().flat_map(report_section).collect();
    println!("Missed targets: {}", missed_targets.len());
    for message in &missed_targets {
        println!("- {message}");
    }
    ExitCode::from(u8::from(!missed_targets.is_empty()))
}
