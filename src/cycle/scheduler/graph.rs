//! The nodes of a scheduler, and the checks that their keys fit together.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::loops::mark_feedback;
use super::plan::Plan;
use crate::cycle::blackboard::Blackboard;
use crate::cycle::node::{Input, NodeConfig, NodeEntry, Port, ReportQueue};
use crate::cycle::topics;
use crate::error::config::ConfigError;

pub(super) struct Graph {
    nodes: Vec<NodeEntry>,
    index_by_name: HashMap<Arc<str>, usize>,
    writer_by_key: HashMap<Box<str>, usize>,
    /// `None` from when a node is added until the next tick.
    plan: Option<Arc<Plan>>,
    /// From the first tick on, a node is refused unless it fits the others.
    has_ticked: bool,
    reports: Arc<ReportQueue>,
    /// The addresses of the safety nodes' breakers, which a fleet must not share.
    safety_breakers: Arc<Mutex<HashSet<usize>>>,
}

impl Graph {
    pub(super) fn new(reports: Arc<ReportQueue>) -> Self {
        Self {
            nodes: Vec::new(),
            index_by_name: HashMap::new(),
            writer_by_key: HashMap::new(),
            plan: None,
            has_ticked: false,
            reports,
            safety_breakers: Arc::default(),
        }
    }

    pub(super) fn nodes(&self) -> &[NodeEntry] {
        &self.nodes
    }

    pub(super) fn nodes_mut(&mut self) -> &mut [NodeEntry] {
        &mut self.nodes
    }

    pub(super) fn find_node(&self, name: &str) -> Option<&NodeEntry> {
        Some(&self.nodes[*self.index_by_name.get(name)?])
    }

    #[cfg(feature = "redis")]
    pub(super) fn safety_breakers(&self) -> Arc<Mutex<HashSet<usize>>> {
        self.safety_breakers.clone()
    }

    pub(super) fn mark_ticked(&mut self) {
        self.has_ticked = true;
    }

    /// Adds a node, or changes nothing.
    pub(super) fn add_node(&mut self, config: NodeConfig) -> Result<(), ConfigError> {
        let (name, index) = (config.name.clone(), self.nodes.len());
        let node = self
            .check_names(&config)
            .and_then(|()| NodeEntry::new(config, index, &self.reports))
            .map_err(|error| error.within(&name))?;
        self.index_by_name.insert(node.name().clone(), index);
        self.writer_by_key.extend(node.outputs().iter().map(|port| ((*port.name).into(), index)));
        self.nodes.push(node);

        let node = &self.nodes[index];
        let is_affected = |reader: &NodeEntry, input: &Input| {
            reader.name() == node.name() || node.find_output(&input.port.name).is_some()
        };
        if self.has_ticked
            && let Err(error) = self.check_inputs(is_affected)
        {
            self.index_by_name.remove(&*name);
            self.writer_by_key.retain(|_, writer| *writer != index);
            self.nodes.pop();
            return Err(error);
        }
        if let Some(breaker) = node.breaker().filter(|_| node.is_safety()) {
            self.safety_breakers.lock().insert(breaker.get_address());
        }
        node.register();
        self.plan = None;
        Ok(())
    }

    /// Returns the plan. After a change, it first checks every input and connects the nodes to `board`.
    pub(super) fn prepare_plan(
        &mut self,
        board: &mut Blackboard,
    ) -> Result<Arc<Plan>, ConfigError> {
        if let Some(plan) = &self.plan {
            return Ok(plan.clone());
        }
        self.check_inputs(|_, _| true)?;
        let find_writer = |key: &str| self.writer_by_key.get(key).copied();
        mark_feedback(&mut self.nodes, find_writer);
        self.nodes.iter_mut().for_each(|node| node.connect(board));
        let plan = Arc::new(Plan::new(&self.nodes, find_writer));
        self.connect_gates(board);
        Ok(self.plan.insert(plan).clone())
    }

    /// A gate or a safety node reviews each command that it reads. A gate also reviews those that are
    /// written before it, by itself or beside it.
    fn connect_gates(&self, board: &mut Blackboard) {
        let commands: Vec<(&Port, &NodeEntry)> = (self.nodes.iter())
            .flat_map(|writer| writer.outputs().iter().map(move |port| (port, writer)))
            .filter(|(port, _)| port.is_command)
            .collect();
        let gates =
            self.nodes.iter().enumerate().filter(|(_, node)| node.is_gate() || node.is_safety());
        for (index, gate) in gates {
            for (port, writer) in &commands {
                let is_input = gate.inputs().iter().any(|input| *input.port.name == *port.name);
                if is_input || (gate.is_gate() && writer.rank() <= gate.rank()) {
                    let slot = board.resolve_slot(&port.name);
                    board.commands().add_gate(slot, index, gate.rank());
                }
            }
        }
    }

    fn check_names(&self, config: &NodeConfig) -> Result<(), ConfigError> {
        if self.index_by_name.contains_key(&*config.name) {
            return Err(ConfigError::new("name", "another node has this name"));
        }
        for key in config.outputs.iter().map(|port| &*port.name) {
            let writer = match self.writer_by_key.get(key) {
                Some(&writer) => format!("`{}`", self.nodes[writer].name()),
                None if topics::find_topic(key).is_some() => "the scheduler".to_owned(),
                None => continue,
            };
            return Err(ConfigError::new("writes", format_args!("`{key}` is written by {writer}")));
        }
        Ok(())
    }

    fn check_inputs(&self, filter: impl Fn(&NodeEntry, &Input) -> bool) -> Result<(), ConfigError> {
        for reader in &self.nodes {
            for input in reader.inputs().iter().filter(|input| filter(reader, input)) {
                self.check_input(input, reader).map_err(|problem| {
                    ConfigError::new("reads", format_args!("`{}` {problem}", &*input.port.name))
                        .within(reader.name())
                })?;
            }
        }
        Ok(())
    }

    fn check_input(&self, input: &Input, reader: &NodeEntry) -> Result<(), String> {
        let (key, type_name) = (&*input.port.name, input.port.type_name);
        if let Some(&writer) = self.writer_by_key.get(key) {
            return check_writer(input, reader, &self.nodes[writer]);
        }
        match topics::find_topic(key) {
            _ if input.is_required => Err("is required, but no node writes it".into()),
            Some((type_id, _)) if type_id != input.port.type_id || input.port.is_command => {
                Err(format!("is the scheduler's own key, and not a {type_name}"))
            }
            Some((_, Some(node)))
                if self.find_node(node).and_then(NodeEntry::breaker).is_none() =>
            {
                Err(format!("refers to `{node}`, which is not a node with a breaker"))
            }
            _ => Ok(()),
        }
    }
}

fn check_writer(input: &Input, reader: &NodeEntry, writer: &NodeEntry) -> Result<(), String> {
    let output = writer.find_output(&input.port.name).expect("the writer declared the key");
    let name = writer.name();
    let describe_kind = |port: &Port| if port.is_command { "command" } else { "value" };
    if output.type_id != input.port.type_id {
        let (read_type, written_type) = (input.port.type_name, output.type_name);
        Err(format!("is read as a {read_type}, but `{name}` writes a {written_type}"))
    } else if output.is_command != input.port.is_command {
        let (read_kind, written_kind) = (describe_kind(&input.port), describe_kind(output));
        Err(format!("is read as a {read_kind}, but `{name}` writes a {written_kind}"))
    } else if input.is_required && writer.rank() >= reader.rank() {
        Err(format!("is required, but its writer `{name}` does not run earlier"))
    } else {
        Ok(())
    }
}
