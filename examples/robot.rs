//! A 100 Hz robot with slow background nodes. A script injects faults in turn, and checks that the
//! motor stops in each and resumes afterwards. SIGINT and SIGTERM stop the motor too.
//!
//! `cargo run --example robot --features cycle`
//!
//! With `ROBOT_NO_FAULTS=1`, the robot drives until it receives a signal. To copy the example, take
//! the nodes and `build_robot`, and remove `Hardware::fault`.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{Instant, sleep, timeout};
use tower_ballast::cycle::{
    Control, CycleFaultSummary, Key, Node, NodeResult, Scheduler, SkipReason, Tick, async_node_fn,
    node_fn,
};
use tower_ballast::{BoxError, FailurePolicy, Tier};

const PERIOD: Duration = Duration::from_millis(10);
const TTL: Duration = Duration::from_millis(300);
const COOLDOWN: Duration = Duration::from_millis(300);
/// The timeout for the motor to stop after a fault, and to resume after it.
const STEP_TIMEOUT: Duration = Duration::from_secs(3);

/// The distance to the nearest obstacle, in meters.
const RANGE: Key<f64> = Key::new("range");
/// The planned speed, in meters per second.
const SPEED: Key<f64> = Key::new("speed");
const MIN_RANGE: f64 = 0.5;

/// The state of the simulated devices.
#[derive(Default)]
struct Hardware {
    /// The motor keeps this speed until it is set again, as a real motor controller does.
    motor_speed: f64,
    fault: Option<Fault>,
}

type SharedHardware = Arc<Mutex<Hardware>>;

/// Blocks for 100 ms in each scan.
fn create_lidar(hardware: SharedHardware) -> impl Node {
    let mut range = 0.0;
    node_fn("lidar", move |tick| {
        std::thread::sleep(Duration::from_millis(100));
        let noise = fastrand::f64() / 100.0;
        match hardware.lock().fault {
            Some(Fault::FrozenLidar) => {}
            Some(Fault::Obstacle) => range = 0.2 + noise,
            _ => range = 2.0 + noise,
        }
        tick.write(&RANGE, range);
        Ok(())
    })
}

/// Vetoes unless `RANGE` is fresh and at least `MIN_RANGE`.
fn create_guard() -> impl Node {
    node_fn("guard", |tick| {
        match tick.get(&RANGE) {
            None => tick.veto("the range is missing"),
            Some(range) if range.is_stale() => tick.veto("the range is stale"),
            Some(range) if *range >= MIN_RANGE => {}
            Some(_) => tick.veto(format!("an obstacle is within {MIN_RANGE} m")),
        }
        Ok(())
    })
}

fn create_battery_check(hardware: SharedHardware) -> impl Node {
    node_fn("battery", move |_| {
        match hardware.lock().fault.take_if(|fault| *fault == Fault::SafetyCheckFailure) {
            Some(_) => Err("the voltage could not be read".into()),
            None => Ok(()),
        }
    })
}

/// Takes 40 ms for each plan.
fn create_planner(hardware: SharedHardware) -> impl Node {
    async_node_fn("planner", move |mut tick| {
        let is_down = hardware.lock().fault == Some(Fault::PlannerOutage);
        async move {
            sleep(Duration::from_millis(40)).await;
            if is_down {
                return Err("the solver has crashed".into());
            }
            let speed = (tick.read(&RANGE)? / 2.0).min(1.0);
            tick.write(&SPEED, speed);
            Ok(tick)
        }
    })
}

/// An actuator implements `Node`, because a node made from a closure has no safe state.
struct Motor {
    hardware: SharedHardware,
}

impl Node for Motor {
    fn name(&self) -> &str {
        "motor"
    }

    async fn tick(&mut self, tick: &mut Tick) -> NodeResult {
        let speed = *tick.read(&SPEED)?;
        let mut hardware = self.hardware.lock();
        match hardware.fault {
            Some(Fault::IntermittentMotorErrors) if tick.id().is_multiple_of(3) => {
                return Err("checksum error on the bus".into());
            }
            Some(Fault::ConsecutiveMotorErrors) => return Err("the driver is busy".into()),
            _ => {}
        }
        let previous_speed = std::mem::replace(&mut hardware.motor_speed, speed);
        if previous_speed == 0.0 && speed > 0.0 {
            println!("  motor: moving at {speed:.1} m/s");
        }
        Ok(())
    }

    async fn enter_safe_state(&mut self) -> NodeResult {
        self.hardware.lock().motor_speed = 0.0;
        println!("  motor: entered its safe state");
        Ok(())
    }

    async fn shutdown(&mut self) -> NodeResult {
        println!("  motor: shut down");
        Ok(())
    }
}

fn build_robot(hardware: &SharedHardware) -> Result<Scheduler, BoxError> {
    let configure_breaker = |tier: Tier| tier.breaker_config().to_builder().cooldown(COOLDOWN);
    let mut robot = Scheduler::named("robot").blackbox(1);

    // Safety nodes run before the lidar's order, so the guard's input must be optional.
    robot
        .add(create_guard())
        .tier(Tier::Safety)
        .reads_optional(&RANGE)
        .max_age(&RANGE, Duration::from_millis(500))
        .done()?;
    robot.add(create_battery_check(hardware.clone())).tier(Tier::Safety).done()?;
    robot
        .add(create_lidar(hardware.clone()))
        .tier(Tier::Perception)
        .blocking()
        .background()
        .deadline(Duration::from_millis(250))
        .breaker_config(configure_breaker(Tier::Perception).build()?)
        .writes(&RANGE)
        .max_unchanged(&RANGE, Duration::from_millis(250))
        .ttl(TTL)
        .done()?;
    robot
        .add(create_planner(hardware.clone()))
        .tier(Tier::Planning)
        .background()
        .breaker_config(configure_breaker(Tier::Planning).build()?)
        .reads(&RANGE)
        .writes(&SPEED)
        .ttl(TTL)
        .done()?;
    // `SPEED` is a required input, so the motor enters its safe state when that value expires.
    let motor_breaker =
        configure_breaker(Tier::Execution).failures_within(4, Duration::from_secs(1)).build()?;
    robot
        .add(Motor { hardware: hardware.clone() })
        .tier(Tier::Execution)
        .breaker_config(motor_breaker)
        .failure_policy(FailurePolicy::skip(2, COOLDOWN))
        .reads(&SPEED)
        .done()?;
    // Simulates a server that never responds. Each run ends at its deadline, and delays no tick.
    robot
        .add(async_node_fn("telemetry", |_| pending()))
        .order(Tier::Execution as u32)
        .background()
        .done()?;
    Ok(robot)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    PlannerOutage,
    Obstacle,
    SafetyCheckFailure,
    IntermittentMotorErrors,
    ConsecutiveMotorErrors,
    FrozenLidar,
    EmergencyStop,
}

const FAULTS: [(Fault, &str); 7] = [
    (Fault::PlannerOutage, "The planner fails until its last output expires."),
    (Fault::Obstacle, "An obstacle appears, and the guard vetoes."),
    (Fault::SafetyCheckFailure, "A safety check fails once."),
    (Fault::IntermittentMotorErrors, "The motor fails intermittently, and its breaker opens."),
    (Fault::ConsecutiveMotorErrors, "The motor fails twice in a row, and its skip policy applies."),
    (Fault::FrozenLidar, "The lidar repeats one range until `max_unchanged` is exceeded."),
    (Fault::EmergencyStop, "An operator requests an emergency stop, and then resets it."),
];

impl Fault {
    /// Returns whether `summary` shows that the motor was skipped because of this fault.
    fn has_skipped_motor(self, summary: &CycleFaultSummary) -> bool {
        let Some(reason) = summary.skipped.get("motor") else { return false };
        match (self, reason) {
            (Self::PlannerOutage, SkipReason::MissingInput(_))
            | (Self::IntermittentMotorErrors, SkipReason::CircuitOpen)
            | (Self::ConsecutiveMotorErrors, SkipReason::Suppressed)
            | (Self::EmergencyStop, SkipReason::Emergency) => true,
            (Self::Obstacle, SkipReason::Safety) => summary.vetoes.contains_key("guard"),
            (Self::SafetyCheckFailure, SkipReason::Safety) => {
                summary.failed.contains_key("battery")
            }
            (Self::FrozenLidar, SkipReason::Safety) => summary.failed.contains_key("lidar"),
            _ => false,
        }
    }
}

/// The state at the end of one tick.
struct Sample {
    summary: CycleFaultSummary,
    motor_speed: f64,
}

/// Injects the faults, and checks the motor's speed.
struct Script {
    hardware: SharedHardware,
    control: Control,
    samples: UnboundedReceiver<Sample>,
}

impl Script {
    fn attach(robot: &mut Scheduler, hardware: SharedHardware) -> Self {
        let (sender, samples) = unbounded_channel();
        let script = Self { hardware: hardware.clone(), control: robot.control(), samples };
        robot.on_tick(move |summary, _| {
            let motor_speed = hardware.lock().motor_speed;
            let _ = sender.send(Sample { summary: summary.clone(), motor_speed });
        });
        script
    }

    async fn inject_faults(&mut self) -> Result<(), BoxError> {
        self.wait_until_moving().await?;
        for (fault, description) in FAULTS {
            println!("\n{description}");
            self.check_fault(fault).await.map_err(|error| format!("{fault:?}: {error}"))?;
        }
        println!("\nThe motor stopped and resumed in all {} faults. Stopping.", FAULTS.len());
        Ok(())
    }

    async fn check_fault(&mut self, fault: Fault) -> Result<(), BoxError> {
        let injected_at = Instant::now();
        self.hardware.lock().fault = Some(fault);
        if fault == Fault::EmergencyStop {
            self.control.emergency_stop();
        }
        let Sample { summary, motor_speed } = self
            .wait_for_sample("was not skipped", |sample| fault.has_skipped_motor(&sample.summary))
            .await?;
        println!("  {summary}");
        println!("  speed {motor_speed:.1} m/s, {:.0?} after the fault", injected_at.elapsed());
        if motor_speed != 0.0 {
            return Err(format!("the motor is skipped, but runs at {motor_speed} m/s").into());
        }

        self.hardware.lock().fault = None;
        if fault == Fault::EmergencyStop {
            self.control.reset_emergency();
        }
        self.wait_until_moving().await
    }

    /// Waits until the motor has been moving for 20 consecutive ticks.
    async fn wait_until_moving(&mut self) -> Result<(), BoxError> {
        let mut tick_count = 0;
        let is_moving = |sample: &Sample| {
            tick_count = if sample.motor_speed > 0.0 { tick_count + 1 } else { 0 };
            tick_count == 20
        };
        self.wait_for_sample("did not move", is_moving).await.map(drop)
    }

    async fn wait_for_sample(
        &mut self,
        failure_message: &str,
        mut predicate: impl FnMut(&Sample) -> bool,
    ) -> Result<Sample, BoxError> {
        let search = async {
            loop {
                let sample = self.samples.recv().await.ok_or("the scheduler was dropped")?;
                if predicate(&sample) {
                    return Ok(sample);
                }
            }
        };
        timeout(STEP_TIMEOUT, search)
            .await
            .map_err(|_| format!("the motor {failure_message} within {STEP_TIMEOUT:?}"))?
    }
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<(), BoxError> {
    println!("A 100 Hz robot with a 100 ms lidar, a 40 ms planner and hung telemetry.");
    println!("For this demo, the TTLs are shortened from 5 s to {TTL:?}, and the cooldowns");
    println!("of the lidar, the planner and the motor from 10-20 s to {COOLDOWN:?}.\n");

    let hardware = SharedHardware::default();
    let mut robot = build_robot(&hardware)?;
    let script = std::env::var_os("ROBOT_NO_FAULTS").is_none().then(|| {
        let mut script = Script::attach(&mut robot, hardware);
        tokio::spawn(async move {
            let result = script.inject_faults().await;
            script.control.stop();
            result
        })
    });

    robot.run_until_signal(PERIOD).await?;

    println!("\nThe black box's anomalies:");
    for record in robot.control().anomalies() {
        println!("  {record}");
    }
    // After a signal, the script has not finished.
    match script {
        Some(script) if script.is_finished() => script.await?,
        _ => Ok(()),
    }
}
