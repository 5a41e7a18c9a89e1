//! Sends termination signals to the robot example.
//!
//! Each test executes this binary again to run the example's `main` in a child process, so it does
//! not depend on whether or where Cargo has built the examples.

#![cfg(unix)]

#[path = "../examples/robot.rs"]
mod robot;

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::runtime::Runtime;
use tokio::time::timeout;

/// Set in the child process.
const CHILD_VARIABLE: &str = "ROBOT_EXAMPLE_CHILD";
const TEST_TIMEOUT: Duration = Duration::from_secs(30);

#[test]
fn sigterm_stops_the_motor_before_exit() {
    run_signal_test("sigterm_stops_the_motor_before_exit", "TERM");
}

#[test]
fn sigint_stops_the_motor_before_exit() {
    run_signal_test("sigint_stops_the_motor_before_exit", "INT");
}

fn run_signal_test(test_name: &str, signal_name: &str) {
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        return robot::main().unwrap();
    }
    Runtime::new()
        .unwrap()
        .block_on(async { timeout(TEST_TIMEOUT, check_signal(test_name, signal_name)).await })
        .unwrap_or_else(|_| panic!("the robot did not move and exit within {TEST_TIMEOUT:?}"));
}

async fn check_signal(test_name: &str, signal_name: &str) {
    // With `ROBOT_NO_FAULTS`, there is no script, so only the signal can stop the scheduler.
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", test_name, "--no-capture"])
        .envs([(CHILD_VARIABLE, "1"), ("ROBOT_NO_FAULTS", "1")])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());

    let mut output_before = String::new();
    while !output_before.contains("motor: moving") {
        let byte_count = stdout.read_line(&mut output_before).await.unwrap();
        assert_ne!(byte_count, 0, "the robot exited before the motor moved:\n{output_before}");
    }
    assert!(!output_before.contains("motor: shut down"), "{output_before}");

    // The shell's builtin is available on systems that have no `kill` executable.
    let kill_command = format!("kill -s {signal_name} {}", child.id().unwrap());
    assert!(Command::new("sh").args(["-c", &kill_command]).status().await.unwrap().success());

    let mut output_after = String::new();
    stdout.read_to_string(&mut output_after).await.unwrap();
    let exit_status = child.wait().await.unwrap();
    assert_eq!(exit_status.code(), Some(0), "{exit_status}:\n{output_after}");
    let motor_events: Vec<_> =
        output_after.lines().filter_map(|line| line.trim().strip_prefix("motor: ")).collect();
    assert!(
        motor_events.ends_with(&["entered its safe state", "shut down"]),
        "expected the safe state and then the shutdown after SIG{signal_name}:\n{output_after}"
    );
}
