//! A node that fails at random and records its inputs. It makes no assertions, because the
//! scheduler would catch the panic.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};
use tower_ballast::cycle::{Freshness, Node, NodeResult, Tick, transient};

use crate::graph::Spec;

/// A value that identifies its writer and its tick.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub writer: usize,
    pub tick: u64,
    pub attempt: usize,
}

/// An input, with the metadata that the scheduler reports for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObservedInput {
    pub sample: Sample,
    pub freshness: Freshness,
    pub age: Duration,
}

#[derive(Debug)]
pub struct Attempt {
    pub output: Sample,
    pub start_time: Instant,
    pub was_initialised: bool,
    pub inputs: Vec<Option<ObservedInput>>,
    pub succeeded: Option<Instant>,
    pub vetoed: bool,
}

#[derive(Default)]
pub struct State {
    /// The fault probability of each node.
    pub fault_rates: Vec<f64>,
    /// The attempts of the current tick.
    pub attempts: Vec<Attempt>,
}

pub type SharedState = Arc<Mutex<State>>;

pub struct Actor {
    node: usize,
    spec: Spec,
    shared_state: SharedState,
    rng: Rng,
    is_initialised: bool,
}

impl Actor {
    pub fn new(node: usize, spec: Spec, shared_state: SharedState, rng: Rng) -> Self {
        Self { node, spec, shared_state, rng, is_initialised: false }
    }

    fn should_fail(&mut self) -> bool {
        self.rng.f64() < self.shared_state.lock().unwrap().fault_rates[self.node]
    }

    async fn fail(&mut self) -> NodeResult {
        match self.rng.u8(..5) {
            0 => std::future::pending().await,
            // Unlike `panic!`, this prints nothing.
            1 => std::panic::resume_unwind(Box::new("a bug")),
            _ => Err("broken".into()),
        }
    }

    /// Records the start of an attempt, and returns its index in the log.
    fn record_attempt(&self, tick: &mut Tick) -> usize {
        let inputs = self.spec.inputs.iter().map(|input| {
            let reading = tick.get(&input.key)?;
            Some(ObservedInput { sample: *reading, freshness: reading.freshness, age: reading.age })
        });
        let attempts = &mut self.shared_state.lock().unwrap().attempts;
        let output = Sample { writer: self.node, tick: tick.id(), attempt: attempts.len() };
        attempts.push(Attempt {
            output,
            start_time: Instant::now(),
            was_initialised: self.is_initialised,
            inputs: inputs.collect(),
            succeeded: None,
            vetoed: false,
        });
        // Write before any fault, so that the oracle detects if a failed attempt's output is
        // served.
        tick.write(&self.spec.key, output);
        output.attempt
    }
}

impl Node for Actor {
    fn name(&self) -> &str {
        self.spec.key.name()
    }

    async fn init(&mut self) -> NodeResult {
        self.is_initialised = false;
        if self.should_fail() {
            return self.fail().await;
        }
        self.is_initialised = true;
        Ok(())
    }

    async fn tick(&mut self, tick: &mut Tick) -> NodeResult {
        let place = self.record_attempt(tick);
        if self.rng.u8(..20) == 0 {
            sleep(Duration::from_millis(self.rng.u64(1..40))).await;
        }
        let vetoed = self.spec.is_safety() && self.rng.bool() && self.should_fail();
        if vetoed {
            tick.veto("too close");
        } else if self.should_fail() {
            return if self.rng.u8(..3) == 0 { Err(transient("busy")) } else { self.fail().await };
        }
        let attempt = &mut self.shared_state.lock().unwrap().attempts[place];
        (attempt.succeeded, attempt.vetoed) = (Some(Instant::now()), vetoed);
        Ok(())
    }
}
