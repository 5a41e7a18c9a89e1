//! Interoperability with Python's `grpcio`, as a server and as the client to agree with.
//!
//! `PYTHON` names an interpreter that has it. The default is `/usr/bin/python3`.
#![cfg(feature = "grpc")]

#[path = "../common/mod.rs"]
mod common;

mod restart;
mod same_attempts;
mod support;
