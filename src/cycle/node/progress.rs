//! Detects a node that succeeds but makes no progress.

use std::time::Duration;

use super::outputs::Outputs;
use crate::cycle::blackboard::{Data, Key, KeyName};
use crate::error::BoxError;
use crate::time::Timestamp;

/// Limits how long one output may go without progress.
#[derive(Clone, Debug)]
pub(crate) struct ProgressRule {
    key: KeyName,
    limit: Duration,
    /// `None` if every write counts as progress.
    is_equal: Option<fn(&Data, &Data) -> bool>,
}

impl ProgressRule {
    pub(crate) fn require_write<T>(key: &Key<T>, limit: Duration) -> Self {
        Self { key: key.clone_name(), limit, is_equal: None }
    }

    pub(crate) fn require_change<T: PartialEq + 'static>(key: &Key<T>, limit: Duration) -> Self {
        let is_equal = |left: &Data, right: &Data| left.downcast_ref::<T>() == right.downcast_ref();
        Self { key: key.clone_name(), limit, is_equal: Some(is_equal) }
    }

    pub(super) fn key(&self) -> &str {
        &self.key
    }

    pub(super) fn limit(&self) -> Duration {
        self.limit
    }

    /// Returns the name of the builder method that creates this rule.
    pub(super) fn get_setting_name(&self) -> &'static str {
        if self.is_equal.is_some() { "max_unchanged" } else { "max_unwritten" }
    }
}

/// The state of one node's [`ProgressRule`]s.
#[derive(Default)]
pub(super) struct ProgressMonitor {
    /// `None` while the monitor is paused.
    last_check: Option<Timestamp>,
    /// One for each rule.
    outputs: Vec<OutputProgress>,
}

#[derive(Default)]
struct OutputProgress {
    last_value: Option<Data>,
    idle_time: Duration,
    /// The output has stalled at `last_value`. Writing that value again fails, even after a pause.
    is_frozen: bool,
}

impl ProgressMonitor {
    /// Excludes the time until the next check, during which the node is not ticked.
    pub(super) fn pause(&mut self) {
        self.last_check = None;
    }

    /// Returns an error if `outputs` leave any rule without progress for its whole limit.
    pub(super) fn check(
        &mut self,
        rules: &[ProgressRule],
        outputs: &Outputs,
        now: Timestamp,
    ) -> Result<(), BoxError> {
        let elapsed = self.last_check.replace(now).map(|last_check| now - last_check);
        self.outputs.resize_with(rules.len(), OutputProgress::default);
        let mut result = Ok(());
        for (rule, progress) in rules.iter().zip(&mut self.outputs) {
            if progress.update(rule, outputs.get_data(&rule.key), elapsed) {
                let state = if rule.is_equal.is_some() { "unchanged" } else { "unwritten" };
                let (key, limit) = (rule.key(), rule.limit);
                result = Err(format!("stalled: output `{key}` was {state} for {limit:?}").into());
            }
        }
        result
    }
}

impl OutputProgress {
    /// Returns whether the output has stalled. `elapsed` is `None` after a pause.
    fn update(
        &mut self,
        rule: &ProgressRule,
        value: Option<&Data>,
        elapsed: Option<Duration>,
    ) -> bool {
        let is_repeated = match (rule.is_equal, value, &self.last_value) {
            (Some(is_equal), Some(value), Some(last_value)) => is_equal(value, last_value),
            _ => false,
        };
        if value.is_some() && !is_repeated {
            *self = Self { last_value: rule.is_equal.and(value.cloned()), ..Self::default() };
            return false;
        }
        match elapsed {
            Some(elapsed) => self.idle_time += elapsed,
            // A node that writes only occasionally needs its whole limit to recover.
            None if self.idle_time >= rule.limit => self.idle_time = Duration::ZERO,
            None => {}
        }
        let is_stalled = self.idle_time >= rule.limit || (self.is_frozen && is_repeated);
        self.is_frozen |= is_stalled;
        is_stalled
    }
}
