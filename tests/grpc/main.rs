//! The gRPC layers against real servers: on loopback, or in memory where time is paused.

#![cfg(feature = "grpc")]

#[path = "../common/mod.rs"]
mod common;

mod balance;
mod breakers;
mod deadlines;
mod default_breaker;
mod hedging;
mod last_good;
mod passthrough;
mod proxies;
mod public_api;
mod retries;
mod retry_policy;
mod service_config;
mod support;
mod unprocessed;
