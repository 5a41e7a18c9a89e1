//! The layers together: with each other, with Tower's own, and with users' code that misbehaves.

#[path = "../common/mod.rs"]
mod common;

mod accessors;
mod classes;
mod debug;
mod errors;
mod fault_layer;
mod hooks;
mod load_shed;
mod longest_duration;
mod nested_retries;
mod public_api;
mod readiness;
mod script;
mod support;
mod types;
mod waiting;
