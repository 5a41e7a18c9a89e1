//! The failure policy layer, in paused time.

#[path = "../common/mod.rs"]
mod common;

mod ignore;
mod init;
mod logs;
mod model;
mod readiness;
mod rebuild;
mod restart;
mod settings;
mod skip;
mod stop;
mod support;
