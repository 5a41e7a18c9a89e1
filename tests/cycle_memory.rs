//! The scheduler's heap stays flat, however long and on whichever thread it runs.
#![cfg(feature = "cycle")]

use std::time::Duration;

use allocation_counter::measure;
use tower_ballast::cycle::{Key, Node, Scheduler, node_fn, transient};
use tower_ballast::{FailurePolicy, Tier};

const RANGE: Key<u64> = Key::new("range");
const PLAN: Key<u64> = Key::new("plan");
const PERIOD: Duration = Duration::from_secs(1);
/// What the records and errors that are held at one moment may differ by.
const SLACK: i64 = 16 * 1024;
const BLACK_BOX: i64 = 1_000_000;

/// Fails for the first `failures` of every `period` ticks.
fn failing(name: &str, failures: u64, period: u64) -> impl Node + use<> {
    node_fn(name.to_owned(), move |tick| match tick.id() % period < failures {
        true => Err(format!("broken in tick {}", tick.id()).into()),
        false => Ok(()),
    })
}

/// Goes through retries, trips, stale and expired values, suppression, restarts and emergencies.
fn create_failing_scheduler() -> Scheduler {
    let sensor = node_fn("sensor", |tick| {
        tick.write(&RANGE, tick.id());
        if tick.id() % 100 < 10 { Err(transient("busy")) } else { Ok(()) }
    });
    let planner = node_fn("planner", |tick| {
        tick.write(&PLAN, *tick.read(&RANGE)?);
        if tick.id() % 500 == 250 { Err("lost".into()) } else { Ok(()) }
    });
    let (restart, skip) =
        (FailurePolicy::restart(u32::MAX, PERIOD), FailurePolicy::skip(2, PERIOD));

    let mut scheduler = Scheduler::new().blackbox(1);
    scheduler.add(failing("guard", 3, 1_000)).tier(Tier::Safety).done().unwrap();
    scheduler.add(sensor).tier(Tier::Perception).writes(&RANGE).done().unwrap();
    let planner = scheduler.add(planner).tier(Tier::Planning).failure_policy(restart);
    planner.reads(&RANGE).writes(&PLAN).done().unwrap();
    let telemetry = scheduler.add(failing("telemetry", 1, 1)).order(5);
    telemetry.every(10).failure_policy(skip).done().unwrap();
    scheduler
}

#[test]
#[ignore = "takes long"]
fn memory_is_flat_over_a_million_ticks() {
    // Allocations are counted on one thread.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let mut scheduler = runtime.block_on(async { create_failing_scheduler() });
    let mut run = |ticks: u32| {
        let mut emergency_ticks = 0;
        let heap = measure(|| {
            runtime.block_on(async {
                for _ in 0..ticks {
                    emergency_ticks += u32::from(scheduler.tick().await.unwrap().emergency_mode);
                    tokio::time::advance(PERIOD).await;
                }
            });
        });
        assert!((1..ticks / 10).contains(&emergency_ticks), "{emergency_ticks} in emergency");
        assert!(scheduler.get_blackbox().unwrap().dropped() > 0, "the black box is not full");
        heap
    };

    let filling = run(50_000);
    assert!(filling.bytes_max as i64 <= BLACK_BOX + SLACK, "{filling:?}");
    let full = run(950_000);
    println!("{} bytes once full, then at most {} more", filling.bytes_current, full.bytes_max);
    assert!(full.bytes_max as i64 <= SLACK, "{full:?}");
}

#[test]
fn a_scheduler_that_moves_to_other_threads_takes_no_more_memory() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut scheduler = Scheduler::new();
    for (n, tier) in [Tier::Safety, Tier::Planning].repeat(100).into_iter().enumerate() {
        scheduler.add(failing(&format!("node.{n}"), 0, 1)).tier(tier).done().unwrap();
    }
    runtime.block_on(scheduler.tick()).unwrap();
    for _ in 0..3 {
        let tick = || measure(|| assert!(runtime.block_on(scheduler.tick()).unwrap().is_healthy()));
        let heap = std::thread::scope(|scope| scope.spawn(tick).join().unwrap());
        assert!(heap.bytes_current <= SLACK, "{heap:?}");
    }
}
