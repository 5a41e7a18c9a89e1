//! Random graphs of nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use tower_ballast::cycle::{Key, Scheduler};
use tower_ballast::{FailurePolicy, Restart, Tier};

use crate::actor::{Actor, Sample, SharedState};

pub const SLOWEST_RATE: u32 = 5;
const GATED_TIERS: [Tier; 4] = [Tier::Knowledge, Tier::Perception, Tier::Planning, Tier::Execution];

/// The specification of a node, which writes one key with the node's name.
#[derive(Clone, Debug)]
pub struct Spec {
    pub key: Key<Sample>,
    pub tier: Option<Tier>,
    pub order: u32,
    pub every: u32,
    pub ttl: Duration,
    pub policy: FailurePolicy,
    pub inputs: Vec<Input>,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub writer: usize,
    pub key: Key<Sample>,
    pub required: bool,
}

impl Spec {
    fn random(node: usize, rng: &mut Rng) -> Self {
        let tier = match rng.u8(..5) {
            0 => Some(Tier::Safety),
            1 => None,
            _ => rng.choice(GATED_TIERS),
        };
        let is_slow = tier != Some(Tier::Safety) && rng.u8(..3) == 0;
        Self {
            key: Key::named(format!("n{node}")),
            tier,
            order: tier.filter(|_| rng.u8(..4) > 0).map_or(rng.u32(..6), |tier| tier as u32),
            every: if is_slow { rng.u32(2..=SLOWEST_RATE) } else { 1 },
            ttl: Duration::from_millis(rng.choice([30, 400, 5_000, 90_000]).unwrap()),
            policy: random_policy(rng, tier),
            inputs: Vec::new(),
        }
    }

    pub fn is_safety(&self) -> bool {
        self.tier == Some(Tier::Safety)
    }

    /// Nodes of the same rank run concurrently, and ranks run sequentially.
    pub fn rank(&self) -> (bool, u32) {
        (!self.is_safety(), self.order)
    }
}

pub fn random_policy(rng: &mut Rng, tier: Option<Tier>) -> FailurePolicy {
    let pause = Duration::from_millis(rng.u64(10..3_000));
    let restart = |restarts| Restart::new(restarts, pause).max_hold(2 * pause).init_timeout(pause);
    match rng.u8(..40) {
        0 => FailurePolicy::Fatal,
        1 => restart(rng.u32(1..10)).into(),
        2..12 => restart(10_000).into(),
        12..22 if tier != Some(Tier::Safety) => FailurePolicy::skip(rng.u32(1..5), pause),
        _ => FailurePolicy::Ignore,
    }
}

/// Any node may read any key, its own included, so there are feedback loops of all lengths.
pub fn random(rng: &mut Rng) -> Vec<Spec> {
    let mut graph: Vec<_> = (0..rng.usize(2..9)).map(|node| Spec::random(node, rng)).collect();
    for reader in 0..graph.len() {
        let count = rng.usize(..4);
        for writer in rng.choose_multiple(0..graph.len(), count) {
            let required = graph[writer].rank() < graph[reader].rank() && rng.bool();
            let key = graph[writer].key.clone();
            graph[reader].inputs.push(Input { writer, key, required });
        }
    }
    graph
}

pub fn scheduler(graph: &[Spec], shared_state: &SharedState, rng: &mut Rng) -> Scheduler {
    let mut scheduler = Scheduler::new();
    for (node, spec) in graph.iter().enumerate() {
        let mut builder = scheduler
            .add(Actor::new(node, spec.clone(), shared_state.clone(), rng.fork()))
            .order(spec.order)
            .every(spec.every)
            .ttl(spec.ttl)
            .failure_policy(spec.policy)
            .writes(&spec.key);
        if let Some(tier) = spec.tier {
            builder = builder.tier(tier);
        }
        let builder = spec.inputs.iter().fold(builder, |builder, input| match input.required {
            true => builder.reads(&input.key),
            false => builder.reads_optional(&input.key),
        });
        builder.done().unwrap();
    }
    scheduler
}

/// Returns the nodes whose outputs reach `readers` through nodes that satisfy `filter`.
pub fn find_sources(
    graph: &[Spec],
    mut readers: Vec<usize>,
    filter: impl Fn(&Spec) -> bool,
) -> BTreeSet<usize> {
    let mut sources = BTreeSet::new();
    while let Some(reader) = readers.pop() {
        let writers = graph[reader].inputs.iter().map(|input| input.writer);
        readers.extend(writers.filter(|&writer| filter(&graph[writer]) && sources.insert(writer)));
    }
    sources
}
