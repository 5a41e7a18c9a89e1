//! `AxumLayer` in servers on loopback, as a plain client sees it.
#![cfg(feature = "axum")]

mod breakers;
mod default_breaker;
mod defaults;
mod handlers;
mod last_good;
#[path = "../../examples/support/loopback.rs"]
mod loopback;
mod support;
