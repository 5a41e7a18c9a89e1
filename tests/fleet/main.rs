//! Fleets against a real `redis-server`, which each test starts for itself on loopback.

#![cfg(all(feature = "redis", target_os = "linux"))]

#[path = "../common/mod.rs"]
mod common;

mod access;
mod acl;
mod causes;
mod child;
mod cluster;
mod data_loss;
mod kinds;
#[cfg(feature = "http")]
mod layers;
mod leases;
mod load;
mod mixed_versions;
mod operators;
mod partial_outage;
mod quorum;
mod redis_faults;
#[cfg(feature = "cycle")]
mod scheduler;
mod secrets;
mod sentinel;
mod server;
mod support;
