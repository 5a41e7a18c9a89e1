//! The recent history of a scheduler, in bounded memory.

mod record;
mod recorder;
mod ring;

pub use record::{BlackBoxEvent, Record, Severity};
pub(super) use recorder::Recorder;
pub use ring::BlackBox;
