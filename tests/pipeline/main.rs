//! `Pipeline`, through the public API.

#[path = "../common/mod.rs"]
mod common;

mod anyhow_in_layers;
mod blocking;
mod calls;
mod errors;
mod handles;
mod last_good;
mod nesting;
mod spawning;
mod support;
