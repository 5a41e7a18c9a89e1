//! Scripted nodes, and a scheduler fixture that logs their hook calls.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tower_ballast::FailurePolicy;
use tower_ballast::cycle::{
    BlackBoxEvent, CycleError, CycleFaultSummary, Freshness, Key, Node, NodeBuilder, NodeResult,
    Scheduler, Tick, transient,
};
use tower_ballast::policy::PolicySnapshot;

use crate::common::ms;

pub const A: Key<u64> = Key::new("a");
pub const B: Key<u64> = Key::new("b");
pub const C: Key<u64> = Key::new("c");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    Init,
    Tick,
    Safe,
    Shutdown,
}

/// The value of an input, its freshness, and its age in milliseconds.
pub type ObservedInput = Option<(u64, Freshness, u128)>;

#[derive(Default)]
struct Log {
    calls: Vec<(String, Hook, Instant)>,
    last_input: HashMap<String, ObservedInput>,
}

/// A node whose hooks each follow a script with one letter per call: `S` succeeds, `F` fails, `T`
/// fails as transient, `P` panics, `H` hangs and `V` vetoes. The last letter repeats.
pub struct ScriptedNode {
    name: String,
    scripts: HashMap<Hook, &'static str>,
    delays: HashMap<Hook, Duration>,
    input: Option<Key<u64>>,
    output: Option<Key<u64>>,
    log: Arc<Mutex<Log>>,
}

pub fn node(name: impl Into<String>, ticks: &'static str) -> ScriptedNode {
    ScriptedNode {
        name: name.into(),
        scripts: [(Hook::Tick, ticks)].into(),
        delays: HashMap::new(),
        input: None,
        output: None,
        log: Arc::default(),
    }
}

impl ScriptedNode {
    pub fn on(mut self, hook: Hook, script: &'static str) -> Self {
        self.scripts.insert(hook, script);
        self
    }

    pub fn with_delay(mut self, hook: Hook, millis: u64) -> Self {
        self.delays.insert(hook, ms(millis));
        self
    }

    /// Reads `key` in each tick and logs the result. The test must declare the input.
    pub fn with_input(self, key: Key<u64>) -> Self {
        Self { input: Some(key), ..self }
    }

    /// Writes the tick ID to `key` in each tick, even if the tick then fails.
    pub fn with_output(self, key: Key<u64>) -> Self {
        Self { output: Some(key), ..self }
    }

    async fn run_script(&mut self, hook: Hook, tick: Option<&mut Tick>) -> NodeResult {
        self.log.lock().unwrap().calls.push((self.name.clone(), hook, Instant::now()));
        let script = self.scripts.entry(hook).or_insert("S");
        let (letter, rest) = script.split_at(1);
        *script = if rest.is_empty() { letter } else { rest };
        if let Some(&delay) = self.delays.get(&hook) {
            sleep(delay).await;
        }
        match letter {
            "S" => {}
            "V" => tick.unwrap().veto("too close"),
            "F" => return Err("broken".into()),
            "T" => return Err(transient("busy")),
            "P" => panic!("boom"),
            "H" => std::future::pending().await,
            _ => unreachable!("unknown script letter {letter}"),
        }
        Ok(())
    }
}

impl Node for ScriptedNode {
    fn name(&self) -> &str {
        &self.name
    }

    async fn init(&mut self) -> NodeResult {
        self.run_script(Hook::Init, None).await
    }

    async fn tick(&mut self, tick: &mut Tick) -> NodeResult {
        if let Some(key) = &self.input {
            let last_input =
                tick.get(key).map(|input| (*input, input.freshness, input.age.as_millis()));
            self.log.lock().unwrap().last_input.insert(self.name.clone(), last_input);
        }
        if let Some(key) = &self.output {
            tick.write(key, tick.id());
        }
        self.run_script(Hook::Tick, Some(tick)).await
    }

    async fn enter_safe_state(&mut self) -> NodeResult {
        self.run_script(Hook::Safe, None).await
    }

    async fn shutdown(&mut self) -> NodeResult {
        self.run_script(Hook::Shutdown, None).await
    }
}

/// A scheduler and the log of its scripted nodes. Times are in milliseconds since its creation.
pub struct Fixture {
    scheduler: Scheduler,
    log: Arc<Mutex<Log>>,
    start: Instant,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with_scheduler(Scheduler::new())
    }

    pub fn with_scheduler(scheduler: Scheduler) -> Self {
        Self { scheduler: scheduler.blackbox(1), log: Arc::default(), start: Instant::now() }
    }

    /// Adds `subject` with `policy` in order 0, and a healthy node named `other` in order 1.
    pub fn with_policy(subject: ScriptedNode, policy: impl Into<FailurePolicy>) -> Self {
        let mut fixture = Self::new();
        fixture.add_scripted(subject).failure_policy(policy).done().unwrap();
        fixture.add_scripted(node("other", "S")).order(1).done().unwrap();
        fixture
    }

    /// Returns the builder that adds `scripted_node`, with its output already declared.
    pub fn add_scripted(&mut self, scripted_node: ScriptedNode) -> NodeBuilder<'_> {
        let output = scripted_node.output.clone();
        let builder = self.scheduler.add(ScriptedNode { log: self.log.clone(), ..scripted_node });
        output.iter().fold(builder, NodeBuilder::writes)
    }

    pub async fn run_ticks(&mut self, count: usize) -> Arc<CycleFaultSummary> {
        for _ in 1..count {
            self.tick().await.unwrap();
        }
        self.tick().await.unwrap()
    }

    pub async fn tick_at(&mut self, millis: u64) -> Arc<CycleFaultSummary> {
        sleep_until(self.start + ms(millis)).await;
        self.run_ticks(1).await
    }

    /// Ticks every `period` until a fatal stop. Returns the failed node's name and the tick ID.
    pub async fn run_to_fatal_stop(&mut self, period: Duration) -> (String, u64) {
        match tokio::time::timeout(period * 1_000, self.run(period)).await {
            Ok(Err(CycleError::Fatal { node, tick_id, .. })) => (node, tick_id),
            other => panic!("no fatal stop: {other:?}"),
        }
    }

    pub fn elapsed_millis(&self) -> u128 {
        self.start.elapsed().as_millis()
    }

    /// Returns the names of the nodes whose `hook` was called, in call order.
    pub fn callers(&self, hook: Hook) -> Vec<String> {
        let log = self.log.lock().unwrap();
        log.calls.iter().filter(|call| call.1 == hook).map(|call| call.0.clone()).collect()
    }

    pub fn call_times(&self, name: &str, hook: Hook) -> Vec<u128> {
        let log = self.log.lock().unwrap();
        let calls = log.calls.iter().filter(|call| call.0 == name && call.1 == hook);
        calls.map(|call| (call.2 - self.start).as_millis()).collect()
    }

    /// Returns whether the last call of `name` was a tick, so that a motor would still be running.
    pub fn is_running(&self, name: &str) -> bool {
        let log = self.log.lock().unwrap();
        let last_call = log.calls.iter().rfind(|call| call.0 == name && call.1 != Hook::Init);
        last_call.is_some_and(|call| call.1 == Hook::Tick)
    }

    /// Drops the scheduler, and keeps the log.
    pub fn drop_scheduler(&mut self) {
        self.scheduler = Scheduler::new();
    }

    /// Calls `run` until `duration` has passed and then stops it. Returns the number of ticks.
    pub async fn run_for(&mut self, period: Duration, duration: Duration) -> u64 {
        let control = self.control();
        let stop = async {
            sleep(duration).await;
            control.stop();
        };
        tokio::join!(self.run(period), stop).0.unwrap();
        control.summary().unwrap().tick_id
    }

    pub fn call_count(&self, name: &str, hook: Hook) -> usize {
        self.call_times(name, hook).len()
    }

    pub fn freshness(&self, key: &Key<u64>) -> Option<Freshness> {
        self.blackboard().get(key).map(|value| value.freshness)
    }

    /// Returns the input that the node `name` read in its last run.
    pub fn last_input(&self, name: &str) -> ObservedInput {
        self.log.lock().unwrap().last_input[name]
    }

    pub fn policy(&self, name: &str) -> PolicySnapshot {
        self.handler(name).unwrap().snapshot()
    }

    /// Returns the errors of `node` in the black box, with repeats expanded.
    pub fn errors(&self, node: &str) -> Vec<String> {
        let records = self.get_blackbox().unwrap().records();
        let errors = records.filter_map(|record| match &record.event {
            BlackBoxEvent::NodeError { name, error, .. } if name == node => {
                Some(vec![error.clone(); record.repeat_count as usize + 1])
            }
            _ => None,
        });
        errors.flatten().collect()
    }
}

impl Deref for Fixture {
    type Target = Scheduler;

    fn deref(&self) -> &Scheduler {
        &self.scheduler
    }
}

impl DerefMut for Fixture {
    fn deref_mut(&mut self) -> &mut Scheduler {
        &mut self.scheduler
    }
}
