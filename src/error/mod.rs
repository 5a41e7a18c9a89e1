//! The error types, the outcome classes, and the helpers that format errors and catch panics.

pub(crate) mod class;
pub(crate) mod config;
mod kind;
pub(crate) mod label;
mod layer_error;
pub(crate) mod redact;
mod source_chain;
pub(crate) mod text;

pub use kind::ErrorKind;
pub use layer_error::{BoxError, Error};
pub(crate) use source_chain::chain;
