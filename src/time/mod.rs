//! Timestamps and timers. Only this module reads the clock, so Tokio's paused time applies to the
//! whole crate.

pub(crate) mod blocking;
mod packed_duration;
mod timer;
mod timestamp;

pub(crate) use packed_duration::PackedDuration;
pub(crate) use timer::Timer;
pub(crate) use timestamp::{AtomicTimestamp, Timestamp};
