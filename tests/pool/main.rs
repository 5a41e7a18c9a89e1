//! Endpoint pools through hyper, reqwest, tonic and plain services.
#![cfg(feature = "full")]

#[path = "../common/mod.rs"]
mod common;

mod clients;
mod failover;
mod hedging;
mod membership;
mod mock;
mod operations;
mod selection;
mod services;
#[cfg(unix)]
mod sockets;
mod uris;
