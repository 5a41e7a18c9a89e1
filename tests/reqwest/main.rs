//! `ReqwestLayer` against servers on loopback, as a Tower service and as middleware.
#![cfg(feature = "reqwest")]

#[path = "../common/mod.rs"]
mod common;

mod bodies;
mod client;
mod default_breaker;
mod errors;
mod last_good;
#[path = "../../examples/support/loopback.rs"]
mod loopback;
mod middleware;
mod redirects;
mod refused_streams;
mod requests;
mod server;
mod timeouts;
