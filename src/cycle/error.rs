//! The errors of a scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use crate::error::Error;
use crate::error::config::ConfigError;

/// The reason that a scheduler cannot tick.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum CycleError {
    /// The configuration or the declared inputs and outputs of the nodes are invalid. Nothing has
    /// run.
    Wiring(ConfigError),
    /// A node's failure policy has stopped the scheduler. All nodes have been put in their safe
    /// state and shut down.
    #[non_exhaustive]
    Fatal {
        /// The name of the node.
        node: String,
        /// The tick in which the node failed.
        tick_id: u64,
        /// The `Stopped` error, whose source is the node's error.
        cause: Arc<Error>,
    },
    /// The scheduler was shut down on request.
    ShutDown,
    /// The scheduler was shut down on request, but some nodes did not reach their safe state.
    #[non_exhaustive]
    SafeStateFailed {
        /// The names of those nodes, with their last errors.
        nodes: BTreeMap<String, String>,
    },
    /// The timer thread or a signal handler could not be set up. No tick has run.
    Io(Arc<io::Error>),
}

impl fmt::Display for CycleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wiring(error) => error.fmt(f),
            Self::Fatal { tick_id, cause, .. } => {
                write!(f, "fatal stop in tick {tick_id}: {cause}")
            }
            Self::ShutDown => f.write_str("the scheduler has been shut down"),
            Self::SafeStateFailed { nodes } => {
                f.write_str("the scheduler has stopped, but not every node is in its safe state")?;
                nodes.iter().try_for_each(|(node, error)| write!(f, "; `{node}`: {error}"))
            }
            Self::Io(error) => write!(f, "failed to start the scheduler: {error}"),
        }
    }
}

impl std::error::Error for CycleError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Fatal { cause, .. } => Some(&**cause),
            Self::Io(error) => Some(&**error),
            Self::Wiring(_) | Self::ShutDown | Self::SafeStateFailed { .. } => None,
        }
    }
}

impl From<ConfigError> for CycleError {
    fn from(error: ConfigError) -> Self {
        Self::Wiring(error)
    }
}
