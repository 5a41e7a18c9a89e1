//! Prints a black box file. Without an argument, it first runs a simulated robot that writes one.
//!
//! `cargo run --example blackbox --features persist,cycle -- [FILE]`

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use tower_ballast::cycle::{Scheduler, node_fn};
use tower_ballast::persist::BlackBoxFile;
use tower_ballast::{BoxError, Tier};

/// Prints one line per record, with its time in UTC. Anomalies are marked.
fn print_records(path: &Path) -> Result<(), BoxError> {
    let contents = BlackBoxFile::read_contents(path)?;
    if contents.damaged_line_count > 0 {
        eprintln!("damaged lines skipped: {}", contents.damaged_line_count);
    }
    let mut out = io::stdout().lock();
    for record in contents.records {
        let mark = if record.is_anomaly() { '!' } else { ' ' };
        match writeln!(out, "{} {mark} {record}", humantime::format_rfc3339_millis(record.time)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
    }
    Ok(())
}

/// Runs a robot whose lidar fails from the third tick, and prints the resulting black box.
async fn run_demo() -> Result<(), BoxError> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("blackbox.jsonl");
    let file = BlackBoxFile::open(&path, 1)?;
    let mut robot = Scheduler::new().blackbox_file(file.clone());
    let lidar = node_fn("lidar", |tick| if tick.id() < 3 { Ok(()) } else { Err("no echo".into()) });
    robot.add(lidar).tier(Tier::Safety).done()?;
    while !robot.tick().await?.emergency_mode {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    robot.shutdown().await;
    file.flush()?;
    print_records(&path)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match std::env::args_os().nth(1) {
        Some(path) => print_records(path.as_ref()),
        None => run_demo().await,
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
