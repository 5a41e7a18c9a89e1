//! Adds retries, a circuit breaker and limiters to any closure, async or blocking.
//!
//! See the [guide](crate::guide::pipeline) for error classification and all options.
//!
//! ```
//! use std::io;
//! use tower_ballast::{CallError, Class, Pipeline};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let files = Pipeline::new("files").classify(|error: &io::Error| match error.kind() {
//!     io::ErrorKind::NotFound => Class::Declined,
//!     _ => Class::Transient,
//! });
//!
//! let path = "no such file";
//! let error: CallError<io::Error> = files.run(|| tokio::fs::read(path)).await.unwrap_err();
//! assert_eq!(error.attempts(), 1);
//! assert_eq!(error.into_inner().unwrap().kind(), io::ErrorKind::NotFound);
//! # }
//! ```

// A method in `run.rs` wraps the closure in a `Call`, which is a Tower service. `Stack` then applies
// the breaker, retry and limiter layers to that service.

mod call;
mod error;
mod handle;
mod hooks;
mod last_good;
mod nested;
mod run;
mod stack;

pub use error::CallError;
pub use handle::Pipeline;
pub use last_good::LastGoodPipeline;
pub(crate) use nested::find_nested_state;
