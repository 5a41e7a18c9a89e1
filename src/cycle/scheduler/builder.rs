//! The builder of one node's settings.

use std::fmt;
use std::time::Duration;

use super::graph::Graph;
use crate::breaker::{BreakerConfig, CircuitBreaker};
use crate::classify::Classifier;
use crate::cycle::blackboard::Key;
use crate::cycle::node::{Input, NodeConfig, Port, ProgressRule};
use crate::error::config::ConfigError;
use crate::policy::FailurePolicy;
use crate::retry::RetryBudget;
use crate::tier::Tier;

/// Configures a node that is being added. Each setting overrides the tier's, in any call order.
///
/// By default, a node has order 0, one attempt of up to 1 s, no breaker, and the `Ignore` policy.
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::Tier;
/// use tower_ballast::cycle::{Key, Scheduler, node_fn};
///
/// const PATH: Key<Vec<u32>> = Key::new("path");
///
/// let mut scheduler = Scheduler::new();
/// scheduler
///     .add(node_fn("planner", |tick| Ok(tick.write(&PATH, vec![1, 2, 3]))))
///     .tier(Tier::Planning)
///     .writes(&PATH)
///     .deadline(Duration::from_secs(2))
///     .background()
///     .done()?;
/// # Ok::<(), tower_ballast::ConfigError>(())
/// ```
#[must_use = "the node is added by `done`"]
pub struct NodeBuilder<'a> {
    graph: &'a mut Graph,
    config: NodeConfig,
}

impl<'a> NodeBuilder<'a> {
    pub(super) fn new(graph: &'a mut Graph, config: NodeConfig) -> Self {
        Self { graph, config }
    }

    /// Sets the order to the tier's number, and gives the node the tier's retry budget and breaker.
    pub fn tier(mut self, tier: Tier) -> Self {
        self.config.tier = Some(tier);
        self
    }

    /// Sets only the order. Lower orders run first, after all safety nodes.
    pub fn order(mut self, order: u32) -> Self {
        self.config.order = Some(order);
        self
    }

    /// Declares a required input, which an earlier order writes. While it is missing, the node is
    /// skipped and stays in its safe state.
    pub fn reads<T: 'static>(mut self, key: &Key<T>) -> Self {
        self.config.inputs.push(Input::new(key, true));
        self
    }

    /// Declares an optional input. If the same or a later order writes the key, the node sees the
    /// previous tick's value.
    pub fn reads_optional<T: 'static>(mut self, key: &Key<T>) -> Self {
        self.config.inputs.push(Input::new(key, false));
        self
    }

    /// Treats the declared input `key` as missing while its age exceeds `max_age`, even if it is
    /// fresh. A command older than `max_age` is dropped.
    pub fn max_age<T>(mut self, key: &Key<T>, max_age: Duration) -> Self {
        self.config.max_ages.push((key.name().to_owned(), max_age));
        self
    }

    /// Declares an output, which no other node may write.
    pub fn writes<T: 'static>(mut self, key: &Key<T>) -> Self {
        self.config.outputs.push(Port::new(key));
        self
    }

    /// Fails the node's ticks once it has not written the declared output `key` for `limit`. The
    /// failures count for its breaker and its policy.
    pub fn max_unwritten<T>(mut self, key: &Key<T>, limit: Duration) -> Self {
        self.config.progress_rules.push(ProgressRule::require_write(key, limit));
        self
    }

    /// Fails the node's ticks once the declared output `key` has been unchanged or unwritten for
    /// `limit`, as with a frozen sensor. The failures count for its breaker and its policy.
    pub fn max_unchanged<T: PartialEq + 'static>(mut self, key: &Key<T>, limit: Duration) -> Self {
        self.config.progress_rules.push(ProgressRule::require_change(key, limit));
        self
    }

    /// Sets the failure policy. A safety node cannot have `Skip`.
    pub fn failure_policy(mut self, policy: impl Into<FailurePolicy>) -> Self {
        self.config.policy = policy.into();
        self
    }

    /// Sets the attempts, delays and deadline of one run.
    pub fn retry_budget(mut self, budget: RetryBudget) -> Self {
        self.config.budget = Some(budget);
        self
    }

    /// Sets the timeout of one run, including its retries. The rest of the retry budget is
    /// unchanged.
    #[doc(alias = "timeout")]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.config.deadline = Some(deadline);
        self
    }

    /// Creates a breaker for this node from `config`.
    pub fn breaker_config(self, config: BreakerConfig) -> Self {
        let breaker = CircuitBreaker::new(&self.config.name, config);
        self.breaker(breaker)
    }

    /// Gives the node `breaker`, which other nodes may share.
    pub fn breaker(mut self, breaker: CircuitBreaker) -> Self {
        self.config.breaker = Some(breaker);
        self
    }

    /// Sets the classifier for node errors that are not marked as
    /// [`transient`](crate::cycle::transient).
    pub fn classifier(mut self, classifier: Classifier) -> Self {
        self.config.classifier = classifier;
        self
    }

    /// Sets how long the node's outputs are served while it fails or is skipped, and how long its
    /// commands stay queued: 5 s by default. A safety node's outputs are never served stale.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.config.ttl = ttl;
        self
    }

    /// Runs the node once in every `ticks` ticks. Its outputs stay fresh in between, and their TTL
    /// starts at its first run that fails or is skipped.
    pub fn every(mut self, ticks: u32) -> Self {
        self.config.interval = ticks;
        self
    }

    /// Runs the node on a dedicated thread, so that it may block. While a call is blocked past its
    /// deadline, the node fails each tick and is not called again. This requires real time, not
    /// Tokio's paused time.
    pub fn blocking(mut self) -> Self {
        self.config.is_blocking = true;
        self
    }

    /// Runs the node without making the tick wait for it. A run reads its inputs when it starts,
    /// and may span many ticks. Its outputs are published at the start of the first tick after it
    /// ends.
    ///
    /// The [`deadline`](Self::deadline) still limits each run, and a run is cancelled when the node
    /// must enter its safe state. Add [`blocking`](Self::blocking) if the node blocks or computes for
    /// long. A safety node or a gate cannot run in the background.
    pub fn background(mut self) -> Self {
        self.config.is_background = true;
        self
    }

    /// Makes the node a gate, which runs before the other nodes of its order and may
    /// [`veto`](crate::cycle::Tick::veto). If the gate vetoes, fails or is skipped, the remaining
    /// nodes of the tick are skipped. Later nodes receive only the commands that the gate has
    /// passed.
    ///
    /// `.tier(Tier::Execution).gate()` puts it between planning and execution.
    pub fn gate(mut self) -> Self {
        self.config.is_gate = true;
        self
    }

    /// Adds the node.
    ///
    /// # Errors
    ///
    /// Returns an error that names the node and its invalid setting, or the name or key that
    /// another node already uses. After the first tick, it also returns wiring errors. On an error,
    /// the scheduler is unchanged.
    pub fn done(self) -> Result<(), ConfigError> {
        self.graph.add_node(self.config)
    }
}

impl fmt::Debug for NodeBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NodeBuilder").field(&self.config.name).finish()
    }
}
