//! The health and admin services, as their clients and a real browser see them.
#![cfg(all(feature = "health", feature = "cycle"))]

#[path = "../common/mod.rs"]
mod common;

mod admin;
#[cfg(unix)]
mod chromium;
mod events;
#[path = "../../examples/support/loopback.rs"]
mod loopback;
mod mounting;
#[cfg(unix)]
mod page;
mod readiness;
#[cfg(feature = "persist")]
mod scheduler;
mod secrets;
mod status;
mod support;
mod traffic;
