//! Measures, in real time, the percentage of due ticks that the scheduler runs and their start
//! delay. A plain thread runs concurrently at the same rate, as a baseline for the machine.
//!
//! `cargo bench -p tower-ballast-benches --bench realtime`. `SECONDS_PER_ROW` is 10 by default.
//!
//! The scheduler's lateness is an upper bound. Its due times are computed from the call of `run`,
//! which starts a thread before it schedules the first tick. A tick at the boundary of the window
//! can change a count by one.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tower_ballast::cycle::{Key, Node, NodeResult, Scheduler, Tick};
use tower_ballast::cycle::{async_node_fn, node_fn, service_node};
use tower_ballast::{BoxError, Tier};

/// Precedes the measured window, so that the lidar and the planner have published their outputs.
const WARM_UP: Duration = Duration::from_millis(500);
const LIDAR_DURATION: Duration = Duration::from_millis(100);
const PLANNER_DURATION: Duration = Duration::from_millis(40);
const TARGET_PERCENT: f64 = 99.0;

const RANGE: Key<f64> = Key::new("range");
const SPEED: Key<f64> = Key::new("speed");

#[derive(Clone, Copy)]
enum Workload {
    Robot { is_planner_blocking: bool },
    FastNodes { node_count: usize },
}

const ROWS: [(&str, u32, Workload); 4] = [
    ("robot, awaiting planner", 100, Workload::Robot { is_planner_blocking: false }),
    ("robot, computing planner", 100, Workload::Robot { is_planner_blocking: true }),
    ("1 fast node", 1000, Workload::FastNodes { node_count: 1 }),
    ("29 fast nodes", 1000, Workload::FastNodes { node_count: 29 }),
];

/// The measurements of one executed tick.
struct Sample {
    started_at: Instant,
    lateness: Duration,
    /// True if the last node also ran: the motor, or the last of the fast nodes.
    is_complete: bool,
}

/// The data that the nodes and the telemetry server record.
#[derive(Default)]
struct Measurements {
    /// The start time of the first node in the current tick.
    tick_started_at: Option<Instant>,
    has_last_node_run: bool,
    samples: Vec<Sample>,
    connection_count: usize,
}

type SharedMeasurements = Arc<Mutex<Measurements>>;

struct Motor(SharedMeasurements);

impl Node for Motor {
    fn name(&self) -> &str {
        "motor"
    }

    async fn tick(&mut self, tick: &mut Tick) -> NodeResult {
        tick.read(&SPEED)?;
        self.0.lock().has_last_node_run = true;
        Ok(())
    }
}

/// Starts a loopback server that accepts and never responds, and returns a node that calls it.
async fn create_hung_telemetry(measurements: SharedMeasurements) -> Result<impl Node, BoxError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            measurements.lock().connection_count += 1;
            tokio::spawn(async move { stream.read_to_end(&mut Vec::new()).await });
        }
    });
    let client = tower::service_fn(move |tick_id: u64| async move {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_u64(tick_id).await?;
        stream.read_u8().await
    });
    Ok(service_node("telemetry", client, |tick| Ok(tick.id()), |_, _| Ok(())))
}

async fn build_robot(
    is_planner_blocking: bool,
    measurements: &SharedMeasurements,
) -> Result<Scheduler, BoxError> {
    let guard_measurements = measurements.clone();
    let guard = node_fn("guard", move |tick| {
        guard_measurements.lock().tick_started_at = Some(Instant::now());
        if tick.get(&RANGE).is_none_or(|range| range.is_stale()) {
            tick.veto("the range is missing or stale");
        }
        Ok(())
    });
    let lidar = node_fn("lidar", |tick| {
        thread::sleep(LIDAR_DURATION);
        tick.write(&RANGE, 2.0);
        Ok(())
    });

    let mut robot = Scheduler::new();
    robot.add(guard).tier(Tier::Safety).reads_optional(&RANGE).done()?;
    robot.add(lidar).tier(Tier::Perception).blocking().background().writes(&RANGE).done()?;
    let planner = if is_planner_blocking {
        let planner = node_fn("planner", |tick| {
            let started_at = Instant::now();
            while started_at.elapsed() < PLANNER_DURATION {
                std::hint::spin_loop();
            }
            tick.write(&SPEED, 1.0);
            Ok(())
        });
        robot.add(planner).blocking()
    } else {
        robot.add(async_node_fn("planner", |mut tick| async move {
            tokio::time::sleep(PLANNER_DURATION).await;
            tick.write(&SPEED, 1.0);
            Ok(tick)
        }))
    };
    planner.tier(Tier::Planning).background().reads(&RANGE).writes(&SPEED).done()?;
    robot.add(Motor(measurements.clone())).tier(Tier::Execution).reads(&SPEED).done()?;
    // Without a tier it has no breaker, so a call is pending throughout the measurement.
    let telemetry = create_hung_telemetry(measurements.clone()).await?;
    robot.add(telemetry).order(Tier::Execution as u32).background().done()?;
    Ok(robot)
}

/// Distributes the nodes evenly over the tiers. Each writes one value.
fn build_fast_nodes(
    node_count: usize,
    measurements: &SharedMeasurements,
) -> Result<Scheduler, BoxError> {
    const TIERS: [Tier; 5] =
        [Tier::Safety, Tier::Knowledge, Tier::Perception, Tier::Planning, Tier::Execution];
    let mut scheduler = Scheduler::new();
    for index in 0..node_count {
        let key = Key::<u64>::named(format!("key.{index}"));
        let (output, measurements) = (key.clone(), measurements.clone());
        let node = node_fn(format!("node.{index}"), move |tick| {
            if index == 0 {
                measurements.lock().tick_started_at = Some(Instant::now());
            }
            if index == node_count - 1 {
                measurements.lock().has_last_node_run = true;
            }
            tick.write(&output, tick.id());
            Ok(())
        });
        scheduler.add(node).tier(TIERS[index * TIERS.len() / node_count]).writes(&key).done()?;
    }
    Ok(scheduler)
}

async fn run_scheduler(
    workload: Workload,
    period: Duration,
    ends_at: Instant,
) -> Result<Vec<Sample>, BoxError> {
    let measurements = SharedMeasurements::default();
    let mut scheduler = match workload {
        Workload::Robot { is_planner_blocking } => {
            build_robot(is_planner_blocking, &measurements).await?
        }
        Workload::FastNodes { node_count } => build_fast_nodes(node_count, &measurements)?,
    };
    let (control, listener_measurements) = (scheduler.control(), measurements.clone());
    let mut due_at = Instant::now();
    scheduler.on_tick(move |summary, _| {
        due_at += period * u32::try_from(summary.missed_ticks).unwrap_or(u32::MAX);
        let mut measurements = listener_measurements.lock();
        let is_complete = std::mem::take(&mut measurements.has_last_node_run);
        if let Some(started_at) = measurements.tick_started_at.take() {
            let lateness = started_at - due_at;
            measurements.samples.push(Sample { started_at, lateness, is_complete });
        }
        due_at += period;
        if Instant::now() >= ends_at {
            control.stop();
        }
    });
    scheduler.run(period).await?;

    let mut measurements = measurements.lock();
    if matches!(workload, Workload::Robot { .. }) && measurements.connection_count == 0 {
        return Err("the telemetry server accepted no connection".into());
    }
    Ok(std::mem::take(&mut measurements.samples))
}

/// Skips each tick whose whole period has passed, as the scheduler does.
fn run_bare_loop(period: Duration, ends_at: Instant) -> Vec<Sample> {
    let (mut due_at, mut samples) = (Instant::now(), Vec::new());
    while due_at < ends_at {
        thread::sleep(due_at.saturating_duration_since(Instant::now()));
        let started_at = Instant::now();
        while started_at - due_at >= period {
            due_at += period;
        }
        samples.push(Sample { started_at, lateness: started_at - due_at, is_complete: true });
        due_at += period;
    }
    samples
}

/// The percentages are of the ticks that were due in the window.
struct Statistics {
    started_percent: f64,
    complete_percent: f64,
    p99_lateness_micros: u128,
}

fn compute_statistics(
    mut samples: Vec<Sample>,
    window: &Range<Instant>,
    period: Duration,
) -> Result<Statistics, BoxError> {
    samples.retain(|sample| window.contains(&sample.started_at));
    samples.sort_unstable_by_key(|sample| sample.lateness);
    let p99_index = (samples.len() * 99).div_ceil(100).checked_sub(1).ok_or("no tick ran")?;
    let due_count = (window.end - window.start).div_duration_f64(period);
    let complete_count = samples.iter().filter(|sample| sample.is_complete).count();
    Ok(Statistics {
        started_percent: 100.0 * samples.len() as f64 / due_count,
        complete_percent: 100.0 * complete_count as f64 / due_count,
        p99_lateness_micros: samples[p99_index].lateness.as_micros(),
    })
}

fn read_row_duration() -> Result<Duration, BoxError> {
    let text = std::env::var("SECONDS_PER_ROW").unwrap_or_else(|_| "10".to_owned());
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    let error = || format!("SECONDS_PER_ROW must be from 0.1 to 3600, but is `{text}`");
    Ok(Duration::from_secs_f64(seconds.ok_or_else(error)?))
}

fn main() -> Result<(), BoxError> {
    let row_duration = read_row_duration()?;
    println!("{row_duration:?} per row. The target is {TARGET_PERCENT}% of the due ticks.\n");
    println!(
        "| Workload | Rate | Runtime | Ticks run | Last node run | p99 lateness \
         | Bare thread: ticks run | Bare thread: p99 lateness | Target |"
    );
    println!("|---|--:|---|--:|--:|--:|--:|--:|---|");
    for (label, frequency, workload) in ROWS {
        for (runtime_name, mut builder) in [
            ("current-thread", Builder::new_current_thread()),
            ("multi-thread", Builder::new_multi_thread()),
        ] {
            let runtime = builder.enable_all().build()?;
            let period = Duration::from_secs(1) / frequency;
            let starts_at = Instant::now() + WARM_UP;
            let window = starts_at..starts_at + row_duration;
            let bare_thread = thread::spawn(move || run_bare_loop(period, window.end));
            let samples = runtime.block_on(run_scheduler(workload, period, window.end))?;
            let bare_samples = bare_thread.join().map_err(|_| "the bare thread panicked")?;

            let scheduler = compute_statistics(samples, &window, period)?;
            let bare = compute_statistics(bare_samples, &window, period)?;
            println!(
                "| {label} | {frequency} Hz | {runtime_name} | {:.2}% | {:.2}% | {} µs \
                 | {:.2}% | {} µs | {} |",
                scheduler.started_percent,
                scheduler.complete_percent,
                scheduler.p99_lateness_micros,
                bare.started_percent,
                bare.p99_lateness_micros,
                if scheduler.complete_percent >= TARGET_PERCENT { "met" } else { "missed" },
            );
        }
    }
    Ok(())
}
