//! Saves breaker and policy state across restarts, and writes a scheduler's black box to a file
//! that survives a crash.
//!
//! See the [guide](crate::guide::persist) for what is saved and restored.
//!
//! ```
//! use tower_ballast::persist::StateFile;
//! use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitState};
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("state.json");
//! let restore_breaker = || {
//!     let breaker = CircuitBreaker::new("payments", BreakerConfig::network());
//!     StateFile::open(&path)?.keep(&breaker)?;
//!     Ok::<_, tower_ballast::BoxError>(breaker)
//! };
//!
//! restore_breaker()?.force_open();
//! assert_eq!(restore_breaker()?.state(), CircuitState::Open);
//! # Ok::<(), tower_ballast::BoxError>(())
//! ```

#[cfg(feature = "cycle")]
mod blackbox;
mod disk;
mod document;
mod error;
mod persister;
mod state_file;
mod unix_millis;
mod writer;

#[cfg(feature = "cycle")]
pub use blackbox::{BlackBoxContents, BlackBoxFile};
pub use error::{PersistError, PersistErrorKind};
pub use state_file::StateFile;
