//! The interface of a breaker group without its key type.

use std::sync::{Arc, Weak};

#[cfg(feature = "serde")]
use super::config::BreakerConfig;
use super::snapshot::BreakerSnapshot;
use crate::component::Component;

/// Sets the settings of one key. `None` removes its override.
#[cfg(feature = "serde")]
pub(super) type OverrideSetter = Box<dyn FnOnce(Option<BreakerConfig>)>;

/// A single breaker, or one breaker for each key.
pub(crate) trait DynBreakerGroup: Send + Sync {
    /// Returns each tracked key. A single breaker has no key, and keyed breakers that track none are
    /// listed as one closed breaker without a key.
    fn list_snapshots(&self) -> Vec<(Option<String>, BreakerSnapshot)>;

    /// Returns `None` if `key` can neither be parsed nor found among the tracked keys.
    #[cfg(feature = "serde")]
    fn prepare_override(self: Arc<Self>, key: &str) -> Option<OverrideSetter>;

    /// Returns the settings that were set in code.
    #[cfg(feature = "serde")]
    fn get_original_config(&self) -> BreakerConfig;

    #[cfg(feature = "serde")]
    fn set_config(&self, config: BreakerConfig);
}

/// The component through which snapshots and settings find a group of any key type. The group
/// owns it, and provides its own gauges and commands.
pub(crate) struct ErasedGroup(pub(super) Weak<dyn DynBreakerGroup>);

impl ErasedGroup {
    /// Returns `None` if the group has been dropped.
    pub(crate) fn upgrade(&self) -> Option<Arc<dyn DynBreakerGroup>> {
        self.0.upgrade()
    }
}

impl Component for ErasedGroup {
    fn kind(&self) -> &'static str {
        "breaker"
    }
}
