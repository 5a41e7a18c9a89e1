//! Random graphs under random faults, in paused time. Each run is fixed by its seed.
#![cfg(feature = "cycle")]

mod actor;
mod graph;
mod invariants;
mod oracle;
mod provenance;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};
use tower_ballast::cycle::{CycleError, CycleFaultSummary, Scheduler, topics};
use tower_ballast::{FailurePolicy, PolicyState};

use actor::SharedState;
use graph::{SLOWEST_RATE, Spec};
use oracle::{Coverage, Oracle};

const TICKS: u64 = 100_000;
/// Covers a safety cooldown, then another tier's cooldown, and then the clearing of stale marks
/// from feedback loops.
const RECOVERY_TICKS: usize = 100;
const RECOVERY_PERIOD: Duration = Duration::from_secs(3);

const SITUATIONS: [&str; 13] = [
    "derived",
    "emergency",
    "expired",
    "expired with a source",
    "fatal stop",
    "fresh",
    "lapsed in a loop",
    "last-good",
    "missing",
    "recovery",
    "retry",
    "safety failure",
    "veto",
];

struct Run<'a> {
    seed: u64,
    rng: Rng,
    graph: &'a [Spec],
    shared_state: SharedState,
    scheduler: Scheduler,
    oracle: Oracle<'a>,
    ticks: u64,
}

impl Run<'_> {
    /// Runs and checks one tick. Returns `None` after a fatal stop.
    async fn tick(&mut self, pause: Duration) -> Option<Arc<CycleFaultSummary>> {
        sleep(pause).await;
        self.ticks += 1;
        let start_time = Instant::now();
        let outcome = self.scheduler.tick().await;
        let attempts = std::mem::take(&mut self.shared_state.lock().unwrap().attempts);
        let summary = self.scheduler.control().summary().unwrap_or_default();
        let is_skipped = |&node: &usize| summary.skipped.contains_key(self.graph[node].key.name());
        let skipped: Vec<_> = (0..self.graph.len()).filter(is_skipped).collect();
        self.oracle.check_tick(self.ticks, start_time..Instant::now(), &attempts, &skipped);
        match outcome {
            Ok(summary) if summary.emergency_mode => {
                assert!(
                    attempts.iter().all(|attempt| self.graph[attempt.output.writer].is_safety())
                );
                self.oracle.coverage.record("emergency");
                Some(summary)
            }
            Ok(summary) => Some(summary),
            Err(CycleError::Fatal { node, tick_id, .. }) => {
                let policy = self.graph.iter().find(|spec| spec.key.name() == node).unwrap().policy;
                assert!(matches!(policy, FailurePolicy::Fatal | FailurePolicy::Restart(_)));
                assert_eq!(tick_id, self.ticks);
                assert!(self.scheduler.tick().await.is_err());
                assert!(self.shared_state.lock().unwrap().attempts.is_empty());
                self.oracle.coverage.record("fatal stop");
                None
            }
            Err(error) => panic!("{error}"),
        }
    }

    /// Runs ticks with random faults. Safety nodes have a lower fault probability, because their
    /// failures block all other nodes.
    async fn run_fault_phase(&mut self) -> Option<()> {
        let rates = self.graph.iter().map(|spec| {
            let is_spared = self.rng.u8(..10) < if spec.is_safety() { 8 } else { 4 };
            if is_spared { 0.0 } else { self.rng.choice([0.05, 0.3, 0.7, 1.0]).unwrap() }
        });
        self.shared_state.lock().unwrap().fault_rates = rates.collect();
        let period = Duration::from_millis(self.rng.choice([10, 100, 1_000, 7_000]).unwrap());
        for _ in 0..self.rng.u32(5..60) {
            self.tick(period).await?;
        }
        Some(())
    }

    async fn recover(&mut self) -> Option<()> {
        self.shared_state.lock().unwrap().fault_rates.fill(0.0);
        let mut healthy_in_a_row = 0;
        for _ in 0..RECOVERY_TICKS {
            let is_healthy = self.tick(RECOVERY_PERIOD).await?.is_healthy();
            healthy_in_a_row = if is_healthy { healthy_in_a_row + 1 } else { 0 };
            // A value that has expired is not in the summary, and its writer may still read it.
            if healthy_in_a_row > 2 * SLOWEST_RATE {
                self.assert_nothing_is_held();
                self.oracle.coverage.record("recovery");
                return Some(());
            }
        }
        panic!("no recovery: {:#?}", self.scheduler.tick().await);
    }

    fn assert_nothing_is_held(&self) {
        assert!(self.oracle.is_all_fresh());
        assert!(!self.scheduler.control().is_emergency());
        assert!(self.scheduler.blackboard().get(&topics::EMERGENCY_STOP).is_none());
        for spec in self.graph {
            let state = self.scheduler.handler(spec.key.name()).unwrap().state();
            assert!(!matches!(state, PolicyState::Backoff | PolicyState::Suppressed), "{spec:?}");
        }
    }

    async fn run_all_phases(&mut self) -> Option<()> {
        for _ in 0..2 {
            for _ in 0..self.rng.u8(1..5) {
                self.run_fault_phase().await?;
            }
            self.recover().await?;
        }
        Some(())
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}, tick {}", self.seed, self.ticks);
            self.graph.iter().for_each(|spec| eprintln!("{spec:?}"));
        }
    }
}

/// Returns the number of ticks.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate(seed: u64, coverage: &mut Coverage) -> u64 {
    // For the jitter of retries.
    fastrand::seed(seed);
    let (mut rng, shared_state) = (Rng::with_seed(seed), SharedState::default());
    let graph = &graph::random(&mut rng);
    let (scheduler, oracle) =
        (graph::scheduler(graph, &shared_state, &mut rng), Oracle::new(graph, coverage));
    let mut run = Run { seed, rng, graph, shared_state, scheduler, oracle, ticks: 0 };
    run.run_all_phases().await;
    run.ticks
}

#[test]
fn safety_gates_every_tick_stale_values_are_marked_and_all_recovers() {
    let (mut coverage, mut seed, mut ticks) = (Coverage::default(), 0, 0);
    while ticks < TICKS {
        ticks += simulate(seed, &mut coverage);
        seed += 1;
    }
    println!("{seed} graphs, {ticks} ticks: {coverage:?}");
    let common = coverage.0.iter().filter(|(_, count)| **count >= 20).map(|(name, _)| *name);
    assert_eq!(common.collect::<Vec<_>>(), SITUATIONS);
}
