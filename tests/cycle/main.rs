//! The scheduler, through its public interface.
#![cfg(feature = "cycle")]

#[path = "../common/mod.rs"]
mod common;

mod background;
mod blackboard;
mod blackbox;
mod blocking;
mod breakers;
mod commands;
mod display;
mod dropped_ticks;
mod emergency;
mod expiry;
mod feedback;
mod fixed_rate;
mod gates;
#[cfg(feature = "http")]
mod http_node;
mod init;
mod interrupts;
mod late_nodes;
mod lower_rates;
mod network_breaker;
mod ordering;
mod policies;
mod progress;
mod public_api;
mod retries;
mod safe_state;
mod safety;
mod services;
mod stopping;
mod support;
mod suspension;
mod wiring;
