//! `HttpLayer` around the hyper-util client, and around mocks where time must be paused.
#![cfg(feature = "http")]

#[path = "../common/mod.rs"]
mod common;

mod error_attribution;
mod support;

mod body_timeout;
mod breaker_cancellation;
mod breaker_coverage;
mod breaker_routes;
mod breaker_waiting;
mod classes;
mod connections;
mod endpoints;
mod graceful_shutdown;
mod handles;
mod hedging;
mod limits;
mod overrides;
mod parts;
mod passthrough;
mod public_api;
mod redirects;
mod replay;
mod replay_limits;
mod response_classification;
mod retry_after;
mod retry_eligibility;
mod safety_model;
mod secrets;
mod timeouts;
mod unprocessed;
mod unsendable;
mod writes;
