//! Runs the nodes of a control loop in order, and continues when some of them fail.
//!
//! See the [guide](crate::guide::scheduler) for tiers, safe states and emergency mode.
//!
//! ```
//! use tower_ballast::Tier;
//! use tower_ballast::cycle::{Key, Scheduler, node_fn};
//!
//! const RANGE: Key<f64> = Key::new("range");
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
//! let mut scheduler = Scheduler::new();
//! let lidar = node_fn("lidar", |tick| Ok(tick.write(&RANGE, 2.5)));
//! let display = node_fn("display", |tick| Ok(println!("{} m ahead", tick.read(&RANGE)?)));
//! scheduler.add(lidar).tier(Tier::Perception).writes(&RANGE).done()?;
//! scheduler.add(display).tier(Tier::Execution).reads(&RANGE).done()?;
//!
//! assert!(scheduler.tick().await?.is_healthy());
//! # Ok(()) }
//! ```

mod blackboard;
mod blackbox;
mod error;
mod interrupt;
mod node;
mod scheduler;
mod single_line;
mod summary;
pub mod topics;

pub use blackboard::{Blackboard, Freshness, Key, Reading};
pub use blackbox::{BlackBox, BlackBoxEvent, Record, Severity};
pub use error::CycleError;
#[cfg(feature = "http")]
pub use node::check_status;
pub use node::{
    Node, NodeResult, NodeService, Outputs, Tick, async_node_fn, node_fn, service_node, transient,
};
#[cfg(feature = "serde")]
pub(crate) use node::{NodeTtl, SafetyBreaker, SafetyNode};
pub use scheduler::SchedulerSnapshot;
pub use scheduler::{Control, NodeBuilder, Scheduler};
pub(crate) use scheduler::{SchedulerState, TickSink};
pub use summary::{CycleFaultSummary, OrderTime, SkipReason};
