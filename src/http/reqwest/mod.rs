//! The stack around reqwest, whose service has request and response types of its own.

mod convert;
pub(super) mod cookie_support;
mod layer;
mod middleware;
mod timeout;
mod wrap_error;

pub(crate) use self::convert::insert_extension;
pub use layer::{ReqwestFuture, ReqwestLayer, ReqwestService};
