//! Random acyclic graphs with background nodes, gates and commands.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;
use tower_ballast::cycle::{Key, NodeBuilder};
use tower_ballast::{FailurePolicy, Tier};

use crate::graph::random_policy;

#[derive(Clone, Debug)]
pub struct Value {
    pub written_at: Instant,
    /// The writer and all nodes behind it. A node has an expiry if its value was read as `LastGood`.
    pub sources: BTreeMap<usize, Option<Instant>>,
}

/// The writer, and a number that is unique among its commands.
pub type CommandId = (usize, u64);

#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub value_key: Key<Value>,
    pub command_key: Key<CommandId>,
    pub tier: Option<Tier>,
    pub order: u32,
    pub interval: u32,
    pub ttl: Duration,
    pub policy: FailurePolicy,
    pub is_background: bool,
    pub is_gate: bool,
    /// The writer, and whether the input is required.
    pub value_inputs: Vec<(usize, bool)>,
    pub command_inputs: Vec<(usize, bool)>,
}

impl NodeSpec {
    pub fn is_safety(&self) -> bool {
        self.tier == Some(Tier::Safety)
    }

    pub fn can_veto(&self) -> bool {
        self.is_safety() || self.is_gate
    }

    pub fn is_gate_of(&self, other: &Self) -> bool {
        self.is_gate && (self.order, false) < (other.order, !other.is_gate)
    }

    pub fn configure<'a>(&self, specs: &[Self], mut node: NodeBuilder<'a>) -> NodeBuilder<'a> {
        node =
            node.order(self.order).every(self.interval).ttl(self.ttl).failure_policy(self.policy);
        node = self.tier.into_iter().fold(node, NodeBuilder::tier);
        node = if self.is_background { node.background() } else { node };
        node = if self.is_gate { node.gate() } else { node };
        for &(writer, is_required) in &self.value_inputs {
            node = add_input(node, &specs[writer].value_key, is_required);
        }
        for &(writer, is_required) in &self.command_inputs {
            node = add_input(node, &specs[writer].command_key, is_required);
        }
        node.writes(&self.value_key).writes(&self.command_key)
    }
}

fn add_input<'a, T: 'static>(
    node: NodeBuilder<'a>,
    key: &Key<T>,
    is_required: bool,
) -> NodeBuilder<'a> {
    if is_required { node.reads(key) } else { node.reads_optional(key) }
}

/// Node 0 is a safety node, and the others are sorted by order.
pub fn generate_specs(rng: &mut Rng) -> Vec<NodeSpec> {
    let mut specs: Vec<NodeSpec> = Vec::new();
    let mut order = 0;
    for index in 0..rng.usize(3..9) {
        order += u32::from(rng.u8(..4) > 0);
        let tiers = [None, Some(Tier::Perception), Some(Tier::Planning), Some(Tier::Execution)];
        let tier = if index == 0 { Some(Tier::Safety) } else { rng.choice(tiers).unwrap() };
        let is_gate = index > 0 && rng.u8(..5) == 0;
        let is_every_tick = index == 0 || is_gate;
        let mut choose_inputs = |one_in: u8| -> Vec<_> {
            let writers = (1..index).filter(|&writer| specs[writer].order < order);
            let writers: Vec<_> = writers.filter(|_| rng.u8(..one_in) == 0).collect();
            writers.into_iter().map(|writer| (writer, rng.bool())).collect()
        };
        let (value_inputs, command_inputs) = (choose_inputs(2), choose_inputs(4));
        specs.push(NodeSpec {
            value_key: Key::named(format!("n{index}")),
            command_key: Key::named_command(format!("c{index}")),
            interval: if is_every_tick || rng.u8(..4) > 0 { 1 } else { rng.u32(2..6) },
            ttl: Duration::from_millis(rng.choice([30, 400, 5_000]).unwrap()),
            policy: random_policy(rng, tier),
            is_background: !is_every_tick && rng.u8(..3) == 0,
            tier,
            order,
            is_gate,
            value_inputs,
            command_inputs,
        });
    }
    specs
}
