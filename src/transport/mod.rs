//! The code that the HTTP and gRPC stacks share: their configuration, request body replay, response
//! body observation, end-of-stream classification, error classes and last-good settings.
//!
//! This module imports neither `http` nor `grpc`. Those modules re-export its public items.

pub(crate) mod attempt;
pub(crate) mod body;
pub(crate) mod byte_budget;
pub(crate) mod classify_eos;
pub(crate) mod config;
mod extensions;
pub(crate) mod failure;
pub(crate) mod headers;
pub(crate) mod idle_timer;
pub(crate) mod last_good;
pub(crate) mod limit_keys;
#[cfg(all(test, ballast_loom))]
mod models;
pub(crate) mod replay;
pub(crate) mod retry_after;
pub(crate) mod route;
pub(crate) mod status;
pub(crate) mod upload;
mod wakers;
