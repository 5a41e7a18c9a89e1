//! Adds a custom layer to a [`Registry`](crate::registry::Registry), and therefore to the metrics,
//! the health page and settings files.
//!
//! See the [guide](crate::guide::architecture) for the steps to add a layer.
//!
//! Implement [`Component`] for the layer's shared state, [`attach`](Emitter::attach) that state to an
//! [`Emitter`], and implement [`Register`](crate::registry::Register) for the layer.
//!
//! ```
//! use std::sync::Arc;
//! use tower_ballast::component::{Component, Emitter, Status};
//! use tower_ballast::registry::{Register, Registry};
//!
//! struct Maintenance;
//!
//! impl Component for Maintenance {
//!     fn kind(&self) -> &'static str {
//!         "maintenance"
//!     }
//!
//!     fn snapshot(&self) -> Option<Status> {
//!         Some(Status::healthy("off"))
//!     }
//! }
//!
//! struct MaintenanceLayer {
//!     state: Arc<Maintenance>,
//!     events: Emitter,
//! }
//!
//! impl Register for MaintenanceLayer {
//!     fn events(&self) -> &Emitter {
//!         &self.events
//!     }
//! }
//!
//! let layer = MaintenanceLayer { state: Arc::new(Maintenance), events: Emitter::new("prices") };
//! layer.events.attach(Arc::downgrade(&layer.state));
//! let registry = Registry::new();
//! registry.register(&layer);
//! assert_eq!(registry.snapshot().components[0].status.state, "off");
//! ```

mod interface;
mod metrics;
#[cfg(feature = "serde")]
mod settings;
mod status;
#[cfg(feature = "serde")]
pub(crate) mod values;

pub use interface::Component;
pub use metrics::{CounterSeries, Gauge};
#[cfg(feature = "serde")]
pub use settings::{Section, SettingsChange};
pub use status::Status;

pub use crate::event::Emitter;
