//! The scheduler: the graph of nodes, the tick, and the loop of ticks.

mod api;
mod builder;
mod checks;
mod component;
mod control;
mod emergency;
mod executor;
mod graph;
mod journal;
mod loops;
mod pacer;
mod plan;
mod shutdown;
mod signal;
mod startup;
mod tick_sinks;

pub use api::Scheduler;
pub use builder::NodeBuilder;
pub use component::SchedulerSnapshot;
pub use control::Control;
pub(crate) use control::SchedulerState;
pub(crate) use tick_sinks::TickSink;
