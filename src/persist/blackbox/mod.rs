//! A scheduler's black box on disk.
//!
//! A black box consists of the active file, `<path>`, and at most one rotated file, `<path>.1`.

mod appender;
mod file;
mod format;

pub use file::{BlackBoxContents, BlackBoxFile};
