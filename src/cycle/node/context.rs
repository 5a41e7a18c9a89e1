//! A node's declared keys, and the inputs of one run.

use std::any::{TypeId, type_name};
use std::time::Duration;

use super::progress::ProgressRule;
use crate::cycle::blackboard::{Feedback, Key, KeyName, Source, Value};
use crate::time::Timestamp;

/// A key that a node has declared, without its type parameter.
#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub(crate) name: KeyName,
    pub(crate) type_id: TypeId,
    pub(crate) type_name: &'static str,
    pub(crate) is_command: bool,
    /// The index of the key on the blackboard.
    pub(super) slot: usize,
}

impl Port {
    pub(crate) fn new<T: 'static>(key: &Key<T>) -> Self {
        Self {
            name: key.clone_name(),
            type_id: TypeId::of::<T>(),
            type_name: type_name::<T>(),
            is_command: key.is_command(),
            slot: 0,
        }
    }

    pub(super) fn matches<T: 'static>(&self, key: &Key<T>) -> bool {
        self.type_id == TypeId::of::<T>() && self.is_command == key.is_command()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Input {
    pub(crate) port: Port,
    pub(crate) is_required: bool,
    pub(super) max_age: Duration,
    pub(super) feedback: Option<Feedback>,
    /// The value at the start of the run.
    pub(super) value: Option<Value>,
    /// Set if the outputs of the run must expire with `value`.
    pub(super) source: Option<Source>,
}

impl Input {
    pub(crate) fn new<T: 'static>(key: &Key<T>, is_required: bool) -> Self {
        let port = Port::new(key);
        Self {
            port,
            is_required,
            max_age: Duration::MAX,
            feedback: None,
            value: None,
            source: None,
        }
    }

    pub(super) fn has_command(&self) -> bool {
        self.port.is_command && self.value.is_some()
    }
}

/// The request that passes through a node's layers. All attempts of a run share it.
#[derive(Clone, Debug, Default)]
pub(super) struct RunContext {
    pub(super) tick_id: u64,
    pub(super) started_at: Timestamp,
    pub(super) deadline: Timestamp,
    pub(super) is_emergency: bool,
    /// Sorted by name.
    pub(super) inputs: Vec<Input>,
    /// Sorted by name.
    pub(super) outputs: Vec<Port>,
    pub(super) progress_rules: Vec<ProgressRule>,
    /// `false` outside a scheduler, where a node may use keys that it has not declared.
    pub(super) has_declarations: bool,
    pub(super) can_veto: bool,
}

impl RunContext {
    /// Returns the index of the input, or else the index at which to insert it.
    pub(super) fn find_input(&self, name: &str) -> Result<usize, usize> {
        self.inputs.binary_search_by(|input| (*input.port.name).cmp(name))
    }

    pub(super) fn find_output(&self, name: &str) -> Option<&Port> {
        let index = self.outputs.binary_search_by(|port| (*port.name).cmp(name)).ok()?;
        Some(&self.outputs[index])
    }

    /// A second attempt would act on a command twice, or delay the checks of an emergency.
    pub(super) fn allows_retry(&self) -> bool {
        !self.is_emergency && !self.has_command()
    }

    pub(super) fn has_command(&self) -> bool {
        self.inputs.iter().any(Input::has_command)
    }
}
