//! State files and black box files, through their public interface.
#![cfg(feature = "persist")]

#[path = "../common/mod.rs"]
mod common;

#[cfg(feature = "cycle")]
mod blackbox;
#[cfg(feature = "cycle")]
mod blackbox_damage;
#[cfg(feature = "cycle")]
mod blackbox_format;
mod breakers;
mod clocks;
mod full_disk;
mod keys;
#[cfg(feature = "http")]
mod layers;
mod ownership;
#[cfg(unix)]
mod processes;
mod restart_counts;
#[cfg(feature = "cycle")]
mod scheduler;
mod state_format;
mod support;
