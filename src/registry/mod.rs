//! Lists every breaker, throttle, policy, store, scheduler and other component by name.
//!
//! See the [guide](crate::guide::metrics) for what to register, and for snapshots and events.
//!
//! ```
//! use tower_ballast::registry::{Registry, Update};
//! use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitState};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let (registry, breaker) = (Registry::new(), CircuitBreaker::new("prices", BreakerConfig::network()));
//! registry.register(&breaker);
//!
//! let mut changes = registry.changes();
//! breaker.force_open();
//! assert!(matches!(changes.next().await, Update::Event(event) if event.name == "prices"));
//! assert_eq!(registry.snapshot().breakers[0].status.state, CircuitState::Open);
//! # }
//! ```

mod history;
mod inner;
#[cfg(any(feature = "persist", feature = "redis"))]
mod name_registry;
mod register;
#[cfg(feature = "serde")]
pub(crate) mod sections;
mod snapshot;
#[cfg(any(feature = "persist", feature = "redis"))]
pub(crate) mod stateful;
#[cfg(feature = "health")]
pub(crate) mod traffic;
mod updates;

use std::fmt;
use std::sync::Arc;

pub use register::Register;
pub use snapshot::{Entry, Snapshot};
pub use updates::{Notice, Update, Updates};

#[cfg(feature = "serde")]
pub(crate) use self::inner::ActiveSettings;
#[cfg(feature = "metrics")]
pub(crate) use self::inner::Observer;
pub(crate) use self::inner::RegistryInner;
#[cfg(any(feature = "persist", feature = "redis"))]
pub(crate) use self::name_registry::NameRegistry;
#[cfg(feature = "cycle")]
pub use crate::cycle::SchedulerSnapshot;
use crate::event::RegistrySink;
pub use crate::last_good::component::StoreSnapshot;
pub use crate::retry::component::ThrottleSnapshot;

/// Lists the layers that are registered with it, and forwards their events. Clones share one registry.
///
/// The registry holds weak references, so a dropped layer is removed from the list. A healthy call
/// does not access the registry.
///
/// ```
/// use tower_ballast::registry::Registry;
/// use tower_ballast::{CircuitState, Pipeline};
///
/// let registry = Registry::new();
/// let pipeline = Pipeline::new("prices");
/// registry.register(&pipeline);
///
/// let breaker = &registry.snapshot().breakers[0];
/// assert_eq!((breaker.name.as_str(), breaker.status.state), ("prices", CircuitState::Closed));
/// ```
#[derive(Clone, Default)]
pub struct Registry(pub(crate) Arc<RegistryInner>);

impl Registry {
    /// Creates an empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a handle, a layer or a scheduler, with all its current and future components. Adding
    /// `item` twice has no effect. The clones of a layer are added too, even those with another
    /// name.
    pub fn register(&self, item: &impl Register) -> &Self {
        let events = item.events();
        #[cfg(any(feature = "serde", feature = "health"))]
        if let Some(schema) = item.settings_schema() {
            events.bus().set_schema(events.label().name(), schema);
        }
        events.bus().connect(&(self.0.clone() as Arc<dyn RegistrySink>));
        self
    }

    /// Returns the current state of everything that is registered, without changing it.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::capture(&self.0)
    }

    /// Subscribes to all future events and ticks.
    pub fn events(&self) -> Updates {
        Updates::new(&self.0.events, self.0.clone())
    }

    /// Subscribes to state changes and ticks only, so that a burst of retry events cannot overflow
    /// the subscriber's queue.
    pub fn changes(&self) -> Updates {
        Updates::new(&self.0.changes, self.0.clone())
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}
