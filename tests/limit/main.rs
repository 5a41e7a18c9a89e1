//! The rate limiter and the adaptive concurrency limit.
#![cfg(all(feature = "axum", feature = "grpc", feature = "reqwest"))]

#[path = "../common/mod.rs"]
mod common;

mod composition;
mod concurrency;
mod fixed_limits;
mod handles;
mod isolation;
#[cfg(all(feature = "health", feature = "metrics", feature = "serde"))]
mod operations;
mod overload;
mod quotas;
mod support;
