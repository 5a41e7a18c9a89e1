//! Synchronization primitives and concurrent containers.
//!
//! With `--cfg ballast_loom`, unit tests use the `loom` versions of the primitives, and the
//! `models` modules run the production code under each thread interleaving.

pub(crate) mod bounded_map;
pub(crate) mod counters;
#[cfg(all(test, ballast_loom))]
pub(crate) mod model;
pub(crate) mod reloadable;
pub(crate) mod sharded_arc;
pub(crate) mod unwind;
pub(crate) mod versioned;

#[cfg(all(test, ballast_loom))]
pub(crate) use {
    loom::sync::atomic,
    model::{HashMap, Mutex, OnceLock},
};
#[cfg(not(all(test, ballast_loom)))]
pub(crate) use {
    papaya::HashMap,
    parking_lot::Mutex,
    std::sync::{OnceLock, atomic},
};
