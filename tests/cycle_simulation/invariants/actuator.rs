//! A node that runs until its safe state, fails at random, and logs what it reads.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};
use tower_ballast::cycle::{Freshness, Node, NodeResult, Tick, transient};

use super::topology::{CommandId, NodeSpec, Value};

pub struct Read {
    pub time: Instant,
    pub value: Value,
}

pub struct Delivery {
    pub reader: usize,
    pub command: CommandId,
}

#[derive(Default)]
pub struct SharedState {
    pub fault_rates: Vec<f64>,
    pub is_running: Vec<bool>,
    pub reads: Vec<Read>,
    pub deliveries: Vec<Delivery>,
    /// The commands that each gate has passed.
    pub approvals: Vec<Delivery>,
}

pub struct Actuator {
    pub index: usize,
    pub specs: Arc<[NodeSpec]>,
    pub shared_state: Arc<Mutex<SharedState>>,
    pub rng: Rng,
    pub last_tick_id: u64,
}

impl Actuator {
    fn roll_fault(&mut self) -> bool {
        self.rng.f64() < self.shared_state.lock().unwrap().fault_rates[self.index]
    }

    /// Returns the sources of the output, and the commands that were received.
    fn read_inputs(&mut self, tick: &Tick) -> (BTreeMap<usize, Option<Instant>>, Vec<CommandId>) {
        let is_first_attempt = std::mem::replace(&mut self.last_tick_id, tick.id()) != tick.id();
        let mut shared_state = self.shared_state.lock().unwrap();
        shared_state.is_running[self.index] = true;
        let mut sources = BTreeMap::from([(self.index, None)]);
        for &(writer, _) in &self.specs[self.index].value_inputs {
            let spec = &self.specs[writer];
            let Some(reading) = tick.get(&spec.value_key) else { continue };
            let mut value = Value::clone(&reading);
            if reading.freshness == Freshness::LastGood && spec.interval == 1 {
                value.sources.insert(writer, Some(value.written_at + spec.ttl));
            }
            for (&source, &expiry) in &value.sources {
                let known = sources.entry(source).or_default();
                *known = known.iter().copied().chain(expiry).min();
            }
            // A retry sees the inputs as they were at the start of its run.
            if is_first_attempt {
                shared_state.reads.push(Read { time: Instant::now(), value });
            }
        }
        let command_inputs = self.specs[self.index].command_inputs.iter();
        let commands: Vec<_> = command_inputs
            .filter_map(|&(writer, _)| Some(*tick.get(&self.specs[writer].command_key)?))
            .collect();
        shared_state
            .deliveries
            .extend(commands.iter().map(|&command| Delivery { reader: self.index, command }));
        (sources, commands)
    }
}

impl Node for Actuator {
    fn name(&self) -> &str {
        self.specs[self.index].value_key.name()
    }

    async fn init(&mut self) -> NodeResult {
        if self.roll_fault() && self.rng.bool() { Err("no device".into()) } else { Ok(()) }
    }

    async fn tick(&mut self, tick: &mut Tick) -> NodeResult {
        let (sources, commands) = self.read_inputs(tick);
        let spec = self.specs[self.index].clone();
        if spec.is_background || self.rng.u8(..10) == 0 {
            sleep(Duration::from_millis(self.rng.u64(1..45))).await;
        }
        tick.write(&spec.value_key, Value { written_at: Instant::now(), sources });
        for _ in 0..self.rng.u8(..3) {
            tick.write(&spec.command_key, (self.index, self.rng.u64(..)));
        }
        if self.roll_fault() {
            match self.rng.u8(..6) {
                0..3 if spec.can_veto() => tick.veto("too close"),
                0 => std::future::pending().await,
                // Unlike `panic!`, this prints nothing.
                1 => std::panic::resume_unwind(Box::new("a bug")),
                2 | 3 => return Err(transient("busy")),
                _ => return Err("broken".into()),
            }
            return Ok(());
        }
        let approvals =
            commands.into_iter().map(|command| Delivery { reader: self.index, command });
        self.shared_state.lock().unwrap().approvals.extend(approvals);
        Ok(())
    }

    async fn enter_safe_state(&mut self) -> NodeResult {
        if self.roll_fault() && self.rng.u8(..10) == 0 {
            return Err("jammed".into());
        }
        self.shared_state.lock().unwrap().is_running[self.index] = false;
        Ok(())
    }
}
