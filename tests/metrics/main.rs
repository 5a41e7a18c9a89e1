//! The metrics, as a real Prometheus exporter prints them.
#![cfg(feature = "metrics")]

#[path = "../common/mod.rs"]
mod common;

mod calls;
mod counts;
mod labels;
mod lifetimes;
mod promtool;
#[cfg(feature = "cycle")]
mod scheduler;
mod support;
mod waiting;
