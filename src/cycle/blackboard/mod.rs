//! The values and commands that nodes pass to each other.

mod board;
mod commands;
mod key;
mod rank;
mod value;

pub use board::Blackboard;
pub(super) use board::Source;
pub(super) use commands::{CommandReader, DropReason, DroppedCommands};
pub use key::Key;
pub(super) use key::KeyName;
pub(super) use rank::Rank;
pub(super) use value::{Data, Feedback, Staleness, Value};
pub use value::{Freshness, Reading};
