//! The building blocks that the services of all layers share.

pub(crate) mod boxed;
pub(crate) mod dispatch;
#[cfg(any(feature = "http", feature = "health", feature = "redis"))]
pub(crate) mod origin;
pub(crate) mod retry_signal;
pub(crate) mod wait_signal;
pub(crate) mod watch;
