//! Settings from files: reading them, refusing them, and applying them to running stacks.
#![cfg(all(feature = "serde", feature = "http"))]

#[path = "../common/mod.rs"]
mod common;

mod defaults;
mod embedded_config;
mod environment;
mod escaping;
#[cfg(feature = "grpc")]
mod grpc;
mod http_layers;
mod live;
mod saved_files;
mod scaling;
#[cfg(feature = "cycle")]
mod scheduler;
mod support;
mod validation;
