//! Moves a node's inputs and outputs between the blackboard and its runs.

use std::sync::Arc;

use super::config::NodeConfig;
use super::context::{Input, Port, RunContext};
use super::outputs::Outputs;
use super::settings::NodeTtl;
use crate::cycle::blackboard::{
    Blackboard, CommandReader, Feedback, Rank, Source, Staleness, Value,
};
use crate::time::Timestamp;

/// What a turn does to a node's outputs.
pub(crate) enum Effect {
    Publish {
        outputs: Outputs,
        written_at: Timestamp,
    },
    /// The outputs stay as they are, but expire with their sources.
    Retain,
    /// The outputs become `LastGood`.
    MarkStale,
    Withdraw,
}

/// Why a node cannot run. The greatest reason among its inputs counts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MissingInput {
    /// `failing_key` is set if the writer is failing or skipped.
    Command {
        failing_key: Option<String>,
    },
    Value {
        key: String,
    },
}

pub(super) struct Bindings {
    node_index: usize,
    context: Arc<RunContext>,
    ttl: Arc<NodeTtl>,
    /// A safety node's outputs are never served stale.
    is_safety: bool,
    /// The TTL starts at the first missed run instead of at the write, as for `every(n)`.
    is_ttl_deferred: bool,
    /// The values from which the published outputs were derived.
    sources: Vec<Source>,
}

impl Bindings {
    pub(super) fn new(
        node_index: usize,
        context: RunContext,
        ttl: Arc<NodeTtl>,
        config: &NodeConfig,
    ) -> Self {
        Self {
            node_index,
            context: Arc::new(context),
            ttl,
            is_safety: config.is_safety(),
            is_ttl_deferred: config.interval > 1,
            sources: Vec::new(),
        }
    }

    pub(super) fn context(&self) -> &Arc<RunContext> {
        &self.context
    }

    /// Copies the context if an earlier run still holds it.
    #[inline]
    pub(super) fn context_mut(&mut self) -> &mut RunContext {
        Arc::make_mut(&mut self.context)
    }

    pub(super) fn set_feedback(&mut self, input_index: usize, feedback: Feedback) {
        self.context_mut().inputs[input_index].feedback = Some(feedback);
    }

    /// Resolves the slot of each key, and creates an inbox for each command that the node reads.
    pub(super) fn connect(&mut self, board: &mut Blackboard, rank: Rank) {
        let node_index = self.node_index;
        let context = self.context_mut();
        for port in &mut context.outputs {
            port.slot = board.resolve_slot(&port.name);
        }
        for Input { port, max_age, .. } in &mut context.inputs {
            port.slot = board.resolve_slot(&port.name);
            if port.is_command {
                let reader = CommandReader { node_index, rank, max_age: *max_age };
                board.commands().add_reader(port.slot, port.name.clone(), reader);
            }
        }
    }

    /// Copies the current inputs into the context. Commands stay queued until
    /// [`consume_commands`](Self::consume_commands).
    #[inline]
    pub(super) fn read_inputs(
        &mut self,
        board: &mut Blackboard,
        now: Timestamp,
    ) -> Option<MissingInput> {
        let node_index = self.node_index;
        let mut missing = None;
        for input in &mut self.context_mut().inputs {
            let Port { slot, is_command, .. } = input.port;
            let value = if is_command {
                board.commands().peek(slot, node_index, now)
            } else {
                board.get_value(slot, input.feedback, now)
            };
            input.value = value.filter(|value| value.get_age(now) <= input.max_age).cloned();
            // An expiry that followed a previous-tick edge would circulate in the feedback loop.
            let closes_loop = input.feedback.is_some_and(|edge| edge.is_from_previous_tick);
            let is_source = input.value.is_some() && !is_command && !closes_loop;
            input.source = is_source.then(|| board.get_source(slot, input.is_required));
            if input.value.is_some() || !input.is_required {
                continue;
            }
            let get_key = || input.port.name.to_string();
            missing = missing.max(Some(if is_command {
                MissingInput::Command {
                    failing_key: board.commands().is_writer_down(slot).then(get_key),
                }
            } else {
                MissingInput::Value { key: get_key() }
            }));
        }
        missing
    }

    /// Returns a required input of the latest run whose value has expired since.
    pub(super) fn find_expired_input(&self, board: &Blackboard, now: Timestamp) -> Option<&str> {
        let has_expired = |input: &&Input| {
            input.is_required && board.get_source_expiry(input.source.as_slice(), now) <= now
        };
        self.context.inputs.iter().find(has_expired).map(|input| &*input.port.name)
    }

    #[inline]
    pub(super) fn consume_commands(&self, board: &mut Blackboard) {
        for input in self.context.inputs.iter().filter(|input| input.has_command()) {
            board.commands().consume(input.port.slot, self.node_index);
        }
    }

    /// Reports the commands of a cancelled run, which may or may not have acted on them.
    pub(super) fn abandon_commands(&self, board: &mut Blackboard) {
        for input in self.context.inputs.iter().filter(|input| input.has_command()) {
            board.commands().report_cancelled(input.port.slot, self.node_index);
        }
    }

    pub(super) fn apply(&mut self, effect: Effect, board: &mut Blackboard, now: Timestamp) {
        match effect {
            Effect::Publish { outputs, written_at } => {
                self.limit_to_sources(board, now);
                self.publish(&outputs, written_at, board, now);
            }
            Effect::Retain => self.limit_to_sources(board, now),
            Effect::MarkStale if !self.is_safety => {
                for slot in self.get_output_slots() {
                    board.mark_last_good(slot, self.ttl.get(), self.is_ttl_deferred.then_some(now));
                    board.commands().set_writer_down(slot, true);
                }
                self.limit_to_sources(board, now);
            }
            Effect::MarkStale | Effect::Withdraw => {
                for slot in self.get_output_slots() {
                    board.remove_value(slot, self.ttl.get(), now);
                    board.commands().set_writer_down(slot, true);
                }
            }
        }
    }

    fn publish(
        &mut self,
        outputs: &Outputs,
        written_at: Timestamp,
        board: &mut Blackboard,
        now: Timestamp,
    ) {
        let inputs = &self.context.inputs;
        let staleness = inputs
            .iter()
            .filter_map(|input| input.value.as_ref()?.propagate_staleness(input.feedback))
            .reduce(Staleness::merge);
        self.sources.clear();
        self.sources.extend(inputs.iter().filter_map(|input| input.source));

        for port in &self.context.outputs {
            if port.is_command {
                board.commands().set_writer_down(port.slot, false);
            } else {
                board.remove_value(port.slot, self.ttl.get(), now);
            }
        }
        for (name, data) in outputs.values() {
            // A node can replace its `Tick` with one that accepts undeclared keys.
            let Some(port) = self.context.find_output(name) else { continue };
            let value = Value::new(data.clone(), written_at, staleness);
            if port.is_command {
                let source_expiry = board.get_source_expiry(&self.sources, now);
                let expiry = source_expiry.min(written_at + self.ttl.get());
                board.commands().push(port.slot, &value, expiry);
            } else {
                board.set_value(port.slot, value);
            }
        }
    }

    fn limit_to_sources(&self, board: &mut Blackboard, now: Timestamp) {
        board.limit_to_sources(self.get_output_slots(), &self.sources, now);
    }

    fn get_output_slots(&self) -> impl Iterator<Item = usize> {
        self.context.outputs.iter().map(|port| port.slot)
    }
}
