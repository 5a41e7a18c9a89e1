//! A node's inputs and outputs in one tick.

use std::any::type_name;
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::context::{Input, RunContext};
use super::outputs::Outputs;
use crate::cycle::blackboard::{Data, Key, KeyName, Reading, Value};
use crate::error::BoxError;
use crate::time::Timestamp;

/// Gives a node its inputs, and collects its outputs.
///
/// Using a key that the node did not declare fails the tick, with an error that names the key.
///
/// ```
/// use tower_ballast::cycle::{Key, node_fn};
///
/// const RANGE: Key<f64> = Key::new("range");
/// const SPEED: Key<f64> = Key::new("speed");
///
/// let planner = node_fn("planner", |tick| {
///     let speed = if *tick.read(&RANGE)? < 1.0 { 0.0 } else { 0.5 };
///     tick.write(&SPEED, speed);
///     Ok(())
/// });
/// ```
#[derive(Clone, Debug)]
pub struct Tick {
    context: Arc<RunContext>,
    values: Vec<(KeyName, Data)>,
    veto: Option<String>,
    usage_error: OnceLock<Box<str>>,
}

impl Tick {
    /// Creates a request for a [`NodeService`](crate::cycle::NodeService), outside a scheduler.
    pub fn new(id: u64) -> Self {
        Self::from_context(Arc::new(RunContext {
            tick_id: id,
            started_at: Timestamp::now(),
            deadline: Timestamp::MAX,
            can_veto: true,
            ..RunContext::default()
        }))
    }

    /// Adds a fresh input.
    #[must_use]
    pub fn with<T: Send + Sync + 'static>(mut self, key: &Key<T>, value: T) -> Self {
        let context = Arc::make_mut(&mut self.context);
        let value = Some(Value::new(Data::new::<T>(value), context.started_at, None));
        let input = Input { value, ..Input::new(key, false) };
        match context.find_input(key.name()) {
            Ok(index) => context.inputs[index] = input,
            Err(index) => context.inputs.insert(index, input),
        }
        self
    }

    #[inline]
    pub(super) fn from_context(context: Arc<RunContext>) -> Self {
        Self { context, values: Vec::new(), veto: None, usage_error: OnceLock::new() }
    }

    /// Returns the number of the tick in which the run started, from 1.
    pub fn id(&self) -> u64 {
        self.context.tick_id
    }

    /// Returns whether the scheduler is in emergency mode, in which only safety nodes run.
    pub fn is_emergency(&self) -> bool {
        self.context.is_emergency
    }

    /// Returns the value of an input, whether it is fresh or stale.
    ///
    /// # Errors
    ///
    /// Fails if the input is missing. Only a safety node runs without a required input.
    pub fn read<T: 'static>(&self, key: &Key<T>) -> Result<&T, BoxError> {
        let reading = self.get(key).ok_or_else(|| format!("input `{}` is missing", key.name()))?;
        Ok(reading.value)
    }

    /// Returns an input with its age and freshness, or `None` if it is missing. Every attempt of a
    /// run sees the input as it was at the start of the run.
    pub fn get<T: 'static>(&self, key: &Key<T>) -> Option<Reading<'_, T>> {
        match self.context.find_input(key.name()).map(|index| &self.context.inputs[index]) {
            Ok(input) if input.port.matches(key) => {
                input.value.as_ref()?.to_reading(self.context.started_at)
            }
            Err(_) if !self.context.has_declarations => None,
            _ => {
                self.report_undeclared_key("read", key);
                None
            }
        }
    }

    /// Sets an output, or queues a command. If the tick succeeds, `value` becomes visible to other
    /// nodes when all nodes of this order have finished. If a successful tick does not write a
    /// declared output, the previous value is removed from the blackboard.
    pub fn write<T: Send + Sync + 'static>(&mut self, key: &Key<T>, value: T) {
        let is_declared =
            self.context.find_output(key.name()).is_some_and(|port| port.matches(key));
        if is_declared || !self.context.has_declarations {
            self.values.push((key.clone_name(), Data::new::<T>(value)));
        } else {
            self.report_undeclared_key("wrote", key);
        }
    }

    /// Makes the scheduler skip other nodes in this tick. A safety node's veto skips all non-safety
    /// nodes, and a [`gate`](crate::cycle::NodeBuilder::gate)'s veto skips the nodes that run after
    /// the gate. A veto is not a failure.
    ///
    /// A veto by any other node fails that node's tick, and also skips the later orders.
    pub fn veto(&mut self, reason: impl Into<String>) {
        self.veto = Some(reason.into());
    }

    #[cold]
    fn report_undeclared_key<T>(&self, verb: &str, key: &Key<T>) {
        let kind = if key.is_command() { "command" } else { "value" };
        let (name, type_name) = (key.name(), type_name::<T>());
        self.usage_error.get_or_init(|| {
            format!("the node {verb} `{name}`, which it did not declare as a {type_name} {kind}")
                .into()
        });
    }

    pub(super) fn context(&self) -> &RunContext {
        &self.context
    }

    /// A usage error takes precedence over `result`, because it may be the cause of that error.
    #[inline]
    pub(super) fn take_outputs(
        &mut self,
        result: Result<(), BoxError>,
    ) -> Result<Outputs, BoxError> {
        if let Some(reason) = self.veto.take_if(|_| !self.context.can_veto) {
            return Err(UndeclaredVeto { reason }.into());
        }
        if let Some(usage_error) = self.usage_error.take() {
            return Err(usage_error.into_string().into());
        }
        result.map(|()| Outputs::new(std::mem::take(&mut self.values), self.veto.take()))
    }
}

/// The error of a node that vetoed, but is neither a safety node nor a gate.
#[derive(Debug)]
pub(super) struct UndeclaredVeto {
    reason: String,
}

impl fmt::Display for UndeclaredVeto {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = &self.reason;
        write!(f, "only a node of the safety tier or one added with `gate()` can veto: {reason}")
    }
}

impl std::error::Error for UndeclaredVeto {}
