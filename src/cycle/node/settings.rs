//! The components through which a settings file finds a node.

use std::time::Duration;

use crate::component::Component;
use crate::sync::reloadable::Reloadable;

/// The TTL of a node's outputs. `last_good.<node>.ttl` replaces it.
pub(crate) struct NodeTtl(Reloadable<Duration>);

impl NodeTtl {
    pub(super) fn new(ttl: Duration) -> Self {
        Self(Reloadable::new(ttl))
    }

    pub(super) fn get(&self) -> Duration {
        self.0.get()
    }

    /// `None` restores the TTL that was set in code.
    #[cfg(feature = "serde")]
    pub(crate) fn set(&self, ttl: Option<Duration>) {
        self.0.set(ttl.unwrap_or(self.0.first));
    }
}

/// Marks the retry budget and the failure policy of its name as those of a safety node.
pub(crate) struct SafetyNode;

/// Marks the breaker of its name as that of a safety node.
pub(crate) struct SafetyBreaker;

impl Component for NodeTtl {
    fn kind(&self) -> &'static str {
        "node_ttl"
    }
}

impl Component for SafetyNode {
    fn kind(&self) -> &'static str {
        "safety_node"
    }
}

impl Component for SafetyBreaker {
    fn kind(&self) -> &'static str {
        "safety_breaker"
    }
}
