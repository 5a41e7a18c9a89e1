//! Last-good for HTTP: what is stored, who may be given it, and what ends it.
#![cfg(feature = "http")]

#[path = "../common/mod.rs"]
mod common;

#[cfg(all(feature = "axum", feature = "reqwest"))]
mod adapters;
mod cookies;
mod eviction;
mod memory;
mod model;
mod serving;
mod storing;
mod support;
mod users;
mod wire;
