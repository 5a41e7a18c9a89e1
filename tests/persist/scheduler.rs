//! A scheduler's nodes and its emergency across a restart.

use std::sync::{Arc, Mutex, mpsc};

use tower_ballast::CircuitState::{Closed, Open};
use tower_ballast::cycle::topics::{EMERGENCY, EMERGENCY_STOP};
use tower_ballast::cycle::{Node, NodeResult, Scheduler, SkipReason, Tick, node_fn};
use tower_ballast::{EventKind, FailurePolicy, Tier};

use crate::common::{EventRecorder, secs};
use crate::support::*;

/// Logs what it is asked to do.
#[derive(Clone, Default)]
struct Motor(Arc<Mutex<Vec<&'static str>>>);

impl Motor {
    fn log(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }
}

impl Node for Motor {
    fn name(&self) -> &str {
        "motor"
    }

    async fn tick(&mut self, _: &mut Tick) -> NodeResult {
        self.0.lock().unwrap().push("tick");
        Ok(())
    }

    async fn enter_safe_state(&mut self) -> NodeResult {
        self.0.lock().unwrap().push("safe");
        Ok(())
    }
}

fn sensor(name: &'static str, works: bool) -> impl Node {
    node_fn(name, move |_| if works { Ok(()) } else { Err("blind".into()) })
}

fn add_nodes(robot: &mut Scheduler, guard_works: bool) -> Motor {
    let (motor, config) = (Motor::default(), hour_cooldown_config().build().unwrap());
    let guard = robot.add(sensor("guard", guard_works));
    guard.tier(Tier::Safety).breaker_config(config).done().unwrap();
    robot.add(motor.clone()).tier(Tier::Execution).done().unwrap();
    motor
}

fn start(storage: &TempStateFile, manual_reset: bool, guard_works: bool) -> (Scheduler, Motor) {
    let mut robot = Scheduler::new().manual_reset(manual_reset).blackbox(1);
    let motor = add_nodes(&mut robot, guard_works);
    (storage.restore(robot), motor)
}

async fn create_in_emergency(manual_reset: bool) -> TempStateFile {
    let storage = TempStateFile::new();
    assert!(start(&storage, manual_reset, false).0.tick().await.unwrap().emergency_mode);
    storage
}

/// An emergency whose safety breaker has closed again.
async fn latched() -> TempStateFile {
    let storage = create_in_emergency(true).await;
    storage.advance_clock(YEAR_MS);
    let (mut robot, _) = start(&storage, true, true);
    robot.tick().await.unwrap();
    assert_eq!(robot.breaker("guard").unwrap().state(), Closed);
    robot.shutdown().await;
    storage
}

#[tokio::test(start_paused = true)]
async fn nodes_are_kept_whether_they_are_added_before_keep_or_after() {
    let add = |robot: &mut Scheduler, name| {
        let node =
            robot.add(sensor(name, false)).breaker_config(hour_cooldown_config().build().unwrap());
        node.failure_policy(FailurePolicy::restart(3, secs(1))).done().unwrap();
    };
    let storage = TempStateFile::new();
    for (names, fails) in [(["a", "b"], true), (["b", "a"], false)] {
        let mut robot = Scheduler::new();
        add(&mut robot, names[0]);
        let mut robot = storage.restore(robot);
        add(&mut robot, names[1]);
        let summary = robot.tick().await.unwrap();
        assert_eq!((summary.failed.is_empty(), summary.open_circuits.len()), (!fails, 2));
        assert_eq!(names.map(|name| robot.handler(name).unwrap().snapshot().restart_count), [1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_latched_emergency_makes_nodes_safe_and_publishes_the_stop_before_any_runs() {
    let storage = latched().await;
    let (robot, recorder) = (Scheduler::new().manual_reset(true), EventRecorder::default());
    robot.subscribe(recorder.listener());
    let mut robot = storage.restore(robot);
    assert!(robot.control().is_emergency());
    let motor = add_nodes(&mut robot, true);

    for _ in 0..3 {
        assert_eq!(robot.tick().await.unwrap().skipped["motor"], SkipReason::Emergency);
        let board = robot.blackboard();
        assert!(board.get(&EMERGENCY).is_some() && board.get(&EMERGENCY_STOP).is_some());
    }
    assert_eq!((motor.log(), recorder.kind_names()), (vec!["safe"], vec!["emergency_began"]));
}

#[tokio::test(start_paused = true)]
async fn a_restored_emergency_is_in_the_black_box_once() {
    let storage = latched().await;
    let (mut robot, _) = start(&storage, true, true);
    robot.tick().await.unwrap();
    robot.tick().await.unwrap();
    let anomalies: Vec<_> =
        robot.control().anomalies().iter().map(|record| record.to_string()).collect();
    assert_eq!(anomalies, ["tick 1: emergency began"]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_ends_a_restored_emergency_permanently() {
    for storage in [latched().await, create_in_emergency(true).await] {
        for ticks_before in [0, 1] {
            let storage = TempStateFile::with_contents(storage.bytes());
            let (mut robot, motor) = start(&storage, true, true);
            for _ in 0..ticks_before {
                robot.tick().await.unwrap();
            }
            robot.control().reset_emergency();
            assert!(robot.tick().await.unwrap().is_healthy());
            assert!(robot.blackboard().get(&EMERGENCY_STOP).is_none());
            assert_eq!(motor.log().last(), Some(&"tick"));
            drop(robot);
            assert!(start(&storage, true, true).0.tick().await.unwrap().is_healthy());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unlatched_emergency_lasts_until_a_probe_has_passed() {
    let storage = create_in_emergency(false).await;
    storage.advance_clock(HOUR_MS / 2);
    let (mut robot, motor) = start(&storage, false, true);
    assert!(robot.tick().await.unwrap().emergency_mode);
    tokio::time::advance(HOUR / 2).await;
    assert!(robot.tick().await.unwrap().emergency_mode);
    assert!(robot.tick().await.unwrap().is_healthy());
    assert_eq!(motor.log(), ["safe", "tick"]);
    drop(robot);
    assert!(!start(&storage, false, true).0.control().is_emergency());
}

#[tokio::test(start_paused = true)]
async fn a_safety_breaker_that_awaits_a_reset_is_still_open() {
    let (storage, config) =
        (TempStateFile::new(), hour_cooldown_config().manual_reset(true).build().unwrap());
    for works in [false, true] {
        let mut robot = storage.restore(Scheduler::new());
        let guard = robot.add(sensor("guard", works)).tier(Tier::Safety);
        guard.breaker_config(config).done().unwrap();
        assert!(robot.tick().await.unwrap().emergency_mode);
        assert_eq!(robot.breaker("guard").unwrap().state(), Open);
        drop(robot);
        storage.advance_clock(YEAR_MS);
    }
}

#[tokio::test(start_paused = true)]
async fn an_emergency_belongs_to_the_scheduler_of_its_name() {
    let storage = latched().await;
    let (file, arm, robot) = (storage.open(), Scheduler::named("arm"), Scheduler::new());
    file.keep(&arm).unwrap().keep(&robot).unwrap();
    assert_eq!([&arm, &robot].map(|scheduler| scheduler.control().is_emergency()), [false, true]);
    assert_eq!(file.keep(&Scheduler::new()).unwrap_err().field(), "name");
}

#[tokio::test(start_paused = true)]
async fn an_earlier_listener_can_flush_the_emergency_that_it_is_notified_of() {
    let (storage, mut robot) = (Arc::new(TempStateFile::new()), Scheduler::new());
    let (file, (seen, names)) = (Arc::new(storage.open()), mpsc::channel());
    let own = (file.clone(), storage.clone());
    robot.subscribe(move |event| {
        if event.kind == EventKind::EmergencyBegan {
            own.0.flush().unwrap();
            seen.send(own.1.json()["emergencies"].to_string()).unwrap();
        }
    });
    add_nodes(&mut robot, false);
    file.keep(&robot).unwrap();
    robot.tick().await.unwrap();
    assert_eq!(names.try_recv().unwrap(), r#"["scheduler"]"#);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_guard_with_manual_reset_latches_the_next_process() {
    let storage = TempStateFile::new();
    let mut robot = storage.restore(Scheduler::new().manual_reset(true));
    let guard = robot.add(sensor("guard", false)).tier(Tier::Safety);
    guard.failure_policy(FailurePolicy::Fatal).done().unwrap();
    robot.tick().await.unwrap_err();
    drop(robot);

    let (mut robot, motor) = start(&storage, true, true);
    assert!(robot.tick().await.unwrap().emergency_mode);
    robot.control().reset_emergency();
    robot.tick().await.unwrap();
    assert_eq!(motor.log(), ["safe", "tick"]);
}

#[tokio::test(start_paused = true)]
async fn an_emergency_stop_lasts_across_processes_until_a_reset() {
    let storage = TempStateFile::new();
    start(&storage, false, true).0.control().emergency_stop();
    for _ in 0..2 {
        assert!(start(&storage, false, true).0.tick().await.unwrap().emergency_mode);
    }
    let (mut robot, _) = start(&storage, false, true);
    robot.control().reset_emergency();
    assert!(robot.tick().await.unwrap().is_healthy());
    drop(robot);
    assert!(start(&storage, false, true).0.tick().await.unwrap().is_healthy());
    assert!(storage.json().get("emergency_stops").is_none());
}
