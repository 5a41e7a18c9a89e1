//! Nodes, and everything that the scheduler keeps for one node.

mod adapters;
mod background;
mod bindings;
mod config;
mod context;
mod entry;
#[cfg(feature = "http")]
mod http_status;
mod init;
mod interface;
mod lifecycle;
mod outputs;
mod progress;
mod reporter;
mod service;
mod settings;
mod stack;
mod tick;
mod turn;
mod worker;

pub use adapters::{async_node_fn, node_fn, service_node};
pub(super) use bindings::Effect;
pub(super) use config::NodeConfig;
pub(super) use context::{Input, Port};
pub(super) use entry::NodeEntry;
#[cfg(feature = "http")]
pub use http_status::check_status;
pub use interface::{Node, NodeResult, transient};
pub(super) use lifecycle::SafeStateScope;
pub use outputs::Outputs;
pub(super) use progress::ProgressRule;
pub(super) use reporter::{NodeEvent, ReportQueue};
pub use service::NodeService;
#[cfg(feature = "serde")]
pub(crate) use settings::{NodeTtl, SafetyBreaker, SafetyNode};
pub use tick::Tick;
pub(super) use turn::{PendingOutput, RunResult, Turn, TurnContext};
