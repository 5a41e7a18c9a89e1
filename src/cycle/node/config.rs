//! The settings of one node, and their validation.

use std::time::Duration;

use super::context::{Input, Port, RunContext};
use super::interface::Node;
use super::progress::ProgressRule;
use super::service::NodeService;
use crate::breaker::CircuitBreaker;
use crate::classify::Classifier;
use crate::cycle::blackboard::Rank;
use crate::error::config::{ConfigError, require, require_nonzero_count, require_nonzero_duration};
use crate::policy::FailurePolicy;
use crate::retry::RetryBudget;
use crate::tier::Tier;

/// The deadline of a node that has neither a tier nor a retry budget.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(1);
const DEFAULT_TTL: Duration = Duration::from_secs(5);

/// What a `NodeBuilder` collects. A `None` takes the tier's value.
pub(crate) struct NodeConfig {
    pub(crate) name: String,
    pub(super) service: NodeService,
    pub(super) has_safe_state: bool,
    pub(crate) tier: Option<Tier>,
    pub(crate) order: Option<u32>,
    pub(crate) budget: Option<RetryBudget>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) breaker: Option<CircuitBreaker>,
    pub(crate) policy: FailurePolicy,
    pub(crate) classifier: Classifier,
    pub(crate) ttl: Duration,
    /// The number of ticks from one run to the next.
    pub(crate) interval: u32,
    pub(crate) is_blocking: bool,
    pub(crate) is_background: bool,
    pub(crate) is_gate: bool,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<Port>,
    /// By the name of the input.
    pub(crate) max_ages: Vec<(String, Duration)>,
    pub(crate) progress_rules: Vec<ProgressRule>,
}

impl NodeConfig {
    pub(crate) fn new(node: impl Node) -> Self {
        Self {
            name: node.name().to_owned(),
            has_safe_state: node.has_safe_state(),
            service: NodeService::new(node),
            tier: None,
            order: None,
            budget: None,
            deadline: None,
            breaker: None,
            policy: FailurePolicy::Ignore,
            classifier: Classifier::new(),
            ttl: DEFAULT_TTL,
            interval: 1,
            is_blocking: false,
            is_background: false,
            is_gate: false,
            inputs: Vec::new(),
            outputs: Vec::new(),
            max_ages: Vec::new(),
            progress_rules: Vec::new(),
        }
    }

    pub(super) fn is_safety(&self) -> bool {
        self.tier == Some(Tier::Safety)
    }

    pub(super) fn get_rank(&self) -> Rank {
        let order = self.order.or(self.tier.map(|tier| tier as u32)).unwrap_or(0);
        Rank::new(self.is_safety(), order, self.is_gate)
    }

    /// A node that other nodes wait for must produce a result in every tick.
    pub(super) fn check_schedule(&self) -> Result<(), ConfigError> {
        require_nonzero_count("every", self.interval)?;
        if self.is_safety() || self.is_gate {
            require(self.interval == 1, "every", "1 for a safety node or a gate", self.interval)?;
            if self.is_background {
                let problem = "a safety node or a gate cannot run in the background";
                return Err(ConfigError::new("background", problem));
            }
        }
        if self.is_safety() && matches!(self.policy, FailurePolicy::Skip { .. }) {
            return Err(ConfigError::new("failure_policy", "a safety node cannot be skipped"));
        }
        Ok(())
    }

    pub(super) fn build_budget(&self) -> Result<RetryBudget, ConfigError> {
        let builder = match self.budget.or(self.tier.map(Tier::retry_budget)) {
            Some(budget) => budget.to_builder(),
            None => RetryBudget::builder().max_attempts(1).deadline(DEFAULT_DEADLINE),
        };
        self.deadline.map_or(builder, |deadline| builder.deadline(deadline)).build()
    }

    pub(super) fn build_context(&self) -> Result<RunContext, ConfigError> {
        let mut context = RunContext {
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            progress_rules: self.progress_rules.clone(),
            has_declarations: true,
            can_veto: self.is_safety() || self.is_gate,
            ..RunContext::default()
        };
        context.inputs.sort_by(|left, right| (*left.port.name).cmp(&right.port.name));
        context.outputs.sort_by(|left, right| (*left.name).cmp(&right.name));
        check_unique("reads", context.inputs.iter().map(|input| &*input.port.name))?;
        check_unique("writes", context.outputs.iter().map(|port| &*port.name))?;

        for (key, max_age) in &self.max_ages {
            require_nonzero_duration("max_age", *max_age)?;
            let index = context.find_input(key).map_err(|_| {
                ConfigError::new("max_age", format_args!("`{key}` is not an input of this node"))
            })?;
            context.inputs[index].max_age = *max_age;
        }
        for rule in &self.progress_rules {
            let (setting, key) = (rule.get_setting_name(), rule.key());
            require_nonzero_duration(setting, rule.limit())?;
            context.find_output(key).ok_or_else(|| {
                ConfigError::new(setting, format_args!("`{key}` is not an output of this node"))
            })?;
        }
        Ok(context)
    }
}

fn check_unique<'a>(
    field: &str,
    sorted_names: impl Iterator<Item = &'a str> + Clone,
) -> Result<(), ConfigError> {
    match sorted_names.clone().zip(sorted_names.skip(1)).find(|(name, next)| name == next) {
        Some((name, _)) => Err(ConfigError::new(field, format_args!("`{name}` is declared twice"))),
        None => Ok(()),
    }
}
