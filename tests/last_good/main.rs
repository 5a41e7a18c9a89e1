//! The last-good layer, in paused time.

#[path = "../common/mod.rs"]
mod common;

mod bounds;
mod last_resort;
mod model;
mod ordering;
mod serving;
mod sharing;
mod stacked;
mod support;
