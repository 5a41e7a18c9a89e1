//! Three invariants over random graphs with background nodes, faults, vetoes and stops: a suspended
//! node is in its safe state, no value outlives a source, and no command is consumed twice.

mod actuator;
mod topology;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};
use tower_ballast::PolicyState;
use tower_ballast::cycle::{CycleError, CycleFaultSummary, Freshness, Scheduler, SkipReason};

use self::actuator::{Actuator, Delivery, Read, SharedState};
use self::topology::{CommandId, NodeSpec, generate_specs};
use crate::oracle::Coverage;

const GRAPH_COUNT: u64 = 300;
const MAX_TICKS_PER_GRAPH: u32 = 200;

struct Checker<'a> {
    specs: Arc<[NodeSpec]>,
    shared_state: Arc<Mutex<SharedState>>,
    /// The expiry time of each node's value, while the node is failing or suspended.
    expiries: Vec<Option<Instant>>,
    consumed: HashSet<(usize, CommandId)>,
    approved: HashSet<(usize, CommandId)>,
    coverage: &'a mut Coverage,
}

impl Checker<'_> {
    fn check_safe_states(&mut self, scheduler: &Scheduler, summary: &CycleFaultSummary) {
        let shared_state = self.shared_state.lock().unwrap();
        let has_failed_check = |spec: &NodeSpec| {
            let name = spec.value_key.name();
            // A failed safe state is listed in `failed` too, even if the node then passes.
            let has_failed =
                summary.failed.get(name).is_some_and(|error| !error.contains("jammed"));
            let lacks_command = |reason: &SkipReason| matches!(reason, SkipReason::MissingInput(key) if key.starts_with('c'));
            let is_skipped = summary.skipped.get(name).is_some_and(|reason| !lacks_command(reason));
            has_failed || is_skipped || summary.vetoes.contains_key(name)
        };
        for (index, spec) in self.specs.iter().enumerate() {
            let name = spec.value_key.name();
            // A gate that refuses one command lets a background run finish another.
            let may_continue = |gate: &NodeSpec| {
                spec.is_background
                    && !spec.command_inputs.is_empty()
                    && !gate.command_inputs.is_empty()
            };
            let is_behind = |check: &NodeSpec| {
                check.is_safety() || (check.is_gate_of(spec) && !may_continue(check))
            };
            let is_blocked = summary.emergency_mode
                || summary.open_circuits.iter().any(|open| open == name)
                || self.specs.iter().any(|check| is_behind(check) && has_failed_check(check));
            let state = scheduler.handler(name).unwrap().state();
            let is_held_back = (is_blocked && !spec.is_safety())
                || summary.skipped.contains_key(name)
                || matches!(state, PolicyState::Backoff | PolicyState::Suppressed);
            if summary.unsafe_nodes.contains_key(name) {
                self.coverage.record("failed safe state");
            } else if is_held_back {
                assert!(!shared_state.is_running[index], "{name} is still running after {summary}");
                self.coverage.record(if spec.is_background {
                    "held in background"
                } else {
                    "held"
                });
            }
        }
    }

    /// Checks the reads since the last call against the expiries as of that call.
    fn check_expiries(&mut self, scheduler: &Scheduler) {
        let reads = std::mem::take(&mut self.shared_state.lock().unwrap().reads);
        let previous_expiries = self.expiries.clone();
        for (index, spec) in self.specs.iter().enumerate().filter(|(_, spec)| spec.interval == 1) {
            self.expiries[index] = match scheduler.blackboard().get(&spec.value_key) {
                Some(value) if value.freshness == Freshness::LastGood => {
                    Some(value.written_at + spec.ttl)
                }
                Some(_) => None,
                // The node may have written a value that expired with a source at once.
                None => self.expiries[index],
            };
        }
        for Read { time, value } in reads {
            for (&source, &expiry_at_read) in &value.sources {
                let is_still_down = previous_expiries[source] == self.expiries[source];
                let later_expiry = previous_expiries[source].filter(|_| is_still_down);
                let later_expiry = later_expiry.filter(|&expiry| value.written_at < expiry);
                if let Some(expiry) = expiry_at_read.into_iter().chain(later_expiry).min() {
                    assert!(time < expiry, "{value:?} outlived n{source} at {time:?}");
                    self.coverage.record("stale source");
                }
            }
        }
    }

    fn check_commands(&mut self) {
        let mut shared_state = self.shared_state.lock().unwrap();
        self.approved.extend(
            shared_state.approvals.drain(..).map(|delivery| (delivery.reader, delivery.command)),
        );
        for Delivery { reader, command } in shared_state.deliveries.drain(..) {
            assert!(self.consumed.insert((reader, command)), "n{reader} got {command:?} twice");
            self.coverage.record("command");
            for (index, gate) in self.specs.iter().enumerate().filter(|(_, spec)| spec.is_gate) {
                let reviews_it = gate.command_inputs.iter().any(|input| input.0 == command.0);
                if reviews_it && gate.is_gate_of(&self.specs[reader]) {
                    assert!(
                        self.approved.contains(&(index, command)),
                        "{command:?} bypassed n{index}"
                    );
                    self.coverage.record("gated command");
                }
            }
        }
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate(seed: u64, coverage: &mut Coverage) {
    // For the jitter of retries.
    fastrand::seed(seed);
    let mut rng = Rng::with_seed(seed);
    let specs = Arc::<[NodeSpec]>::from(generate_specs(&mut rng));
    let shared_state = Arc::new(Mutex::new(SharedState {
        is_running: vec![false; specs.len()],
        ..SharedState::default()
    }));
    let mut scheduler = Scheduler::new();
    for (index, spec) in specs.iter().enumerate() {
        let (specs_copy, shared_state, rng) = (specs.clone(), shared_state.clone(), rng.fork());
        let actuator = Actuator { index, specs: specs_copy, shared_state, rng, last_tick_id: 0 };
        spec.configure(&specs, scheduler.add(actuator)).done().unwrap();
    }
    let mut checker = Checker {
        expiries: vec![None; specs.len()],
        specs: specs.clone(),
        shared_state: shared_state.clone(),
        consumed: HashSet::new(),
        approved: HashSet::new(),
        coverage,
    };

    let control = scheduler.control();
    for tick_index in 0..MAX_TICKS_PER_GRAPH {
        if tick_index % 20 == 0 {
            let rates = specs.iter().map(|_| rng.choice([0.0, 0.0, 0.0, 0.1, 0.4, 1.0]).unwrap());
            shared_state.lock().unwrap().fault_rates = rates.collect();
            control.reset_emergency();
        }
        // An operator's command lands during this tick or after it.
        let (roll, delay, operator) = (rng.u32(..400), rng.u64(..40), control.clone());
        tokio::spawn(async move {
            sleep(Duration::from_millis(delay)).await;
            match roll {
                0 => operator.stop(),
                1..4 => operator.emergency_stop(),
                _ => {}
            }
        });
        let result = scheduler.tick().await;
        checker.check_commands();
        match result {
            Ok(summary) if !control.is_stopped() => checker.check_safe_states(&scheduler, &summary),
            _ => break,
        }
        checker.check_expiries(&scheduler);
        sleep(Duration::from_millis(rng.choice([10, 10, 100, 1_000]).unwrap())).await;
    }

    checker.coverage.record(if control.is_stopped() { "stop" } else { "shutdown" });
    shared_state.lock().unwrap().fault_rates.fill(0.0);
    scheduler.shutdown().await;
    let is_reported = matches!(scheduler.tick().await, Err(CycleError::SafeStateFailed { .. }));
    let is_fatal_and_reported =
        control.summary().is_some_and(|summary| !summary.unsafe_nodes.is_empty());
    let is_all_safe = !shared_state.lock().unwrap().is_running.contains(&true);
    assert!(is_all_safe || is_reported || is_fatal_and_reported);
}

#[test]
fn held_nodes_are_safe_values_expire_with_their_sources_and_commands_run_once() {
    let mut coverage = Coverage::default();
    for seed in 0..GRAPH_COUNT {
        // The test harness shows this output only if the test fails.
        println!("seed {seed}");
        simulate(seed, &mut coverage);
    }
    println!("{coverage:?}");
    let common = coverage.0.iter().filter(|(_, count)| **count >= 20).map(|(name, _)| *name);
    let expected = [
        "command",
        "failed safe state",
        "gated command",
        "held",
        "held in background",
        "shutdown",
        "stale source",
        "stop",
    ];
    assert_eq!(common.collect::<Vec<_>>(), expected);
}
