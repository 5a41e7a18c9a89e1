//! Refuses settings that would disable or delay the check of a safety node.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use crate::breaker::BreakerConfig;
use crate::cycle::{SafetyBreaker, SafetyNode};
use crate::error::config::ConfigError;
use crate::error::label::Label;
use crate::policy::FailurePolicy;
use crate::retry::RetryBudget;

/// The names of the safety nodes and of their breakers. Each check accepts what the code has set.
pub(super) struct SafetyRules {
    nodes: HashSet<String>,
    breakers: HashSet<String>,
}

impl SafetyRules {
    pub(super) fn new(
        nodes: Vec<(Label, Arc<SafetyNode>)>,
        breakers: Vec<(Label, Arc<SafetyBreaker>)>,
    ) -> Self {
        Self {
            nodes: nodes.iter().map(|(label, _)| label.name().to_owned()).collect(),
            breakers: breakers.iter().map(|(label, _)| label.name().to_owned()).collect(),
        }
    }

    /// Returns whether `name` is a safety node or its breaker, to which no default section applies.
    pub(super) fn is_protected(&self, name: &str) -> bool {
        self.nodes.contains(name) || self.breakers.contains(name)
    }

    pub(super) fn check_budget(
        &self,
        name: &str,
        original: &RetryBudget,
        budget: &RetryBudget,
    ) -> Result<(), ConfigError> {
        let (field, problem) = if !self.nodes.contains(name) {
            return Ok(());
        } else if budget.max_attempts > original.max_attempts {
            ("max_attempts", "a safety node cannot be given retries")
        } else if budget.deadline == Duration::MAX && original.deadline != Duration::MAX {
            ("deadline", "a safety node must have a deadline")
        } else {
            return Ok(());
        };
        Err(ConfigError::new(format!("retry.{name}.{field}"), problem))
    }

    pub(super) fn check_breaker(
        &self,
        name: &str,
        original: &BreakerConfig,
        config: &BreakerConfig,
    ) -> Result<(), ConfigError> {
        if self.breakers.contains(name) && config.observe_only && !original.observe_only {
            let problem = "the breaker of a safety node must be able to start an emergency";
            return Err(ConfigError::new(format!("breaker.{name}.observe_only"), problem));
        }
        Ok(())
    }

    pub(super) fn check_policy(
        &self,
        name: &str,
        policy: FailurePolicy,
    ) -> Result<(), ConfigError> {
        if self.nodes.contains(name) && matches!(policy, FailurePolicy::Skip { .. }) {
            let problem = "a safety node cannot be skipped";
            return Err(ConfigError::new(format!("policy.{name}.skip"), problem));
        }
        Ok(())
    }
}
