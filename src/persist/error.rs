//! The error type of state files and black box files.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

/// A file could not be opened or written. The message contains the path and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PersistError {
    kind: PersistErrorKind,
    path: PathBuf,
    detail: String,
}

/// The cause of a [`PersistError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PersistErrorKind {
    /// The file is damaged or has a different format. It was not modified.
    Damaged,
    /// A newer release wrote the file. It was not modified.
    Newer,
    /// The file is open in another process, or elsewhere in this one.
    InUse,
    /// An I/O operation failed, for example because the disk is full.
    Io(io::ErrorKind),
}

impl PersistError {
    /// Returns the cause of the error.
    pub fn kind(&self) -> PersistErrorKind {
        self.kind
    }

    pub(super) fn new(kind: PersistErrorKind, path: &Path, detail: impl fmt::Display) -> Self {
        Self { kind, path: path.to_owned(), detail: detail.to_string() }
    }

    pub(super) fn damaged(path: &Path, detail: impl fmt::Display) -> Self {
        Self::new(PersistErrorKind::Damaged, path, detail)
    }

    pub(super) fn io(path: &Path, error: io::Error) -> Self {
        Self::new(PersistErrorKind::Io(error.kind()), path, error)
    }
}

impl fmt::Display for PersistError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, path, detail } = self;
        match kind {
            PersistErrorKind::Damaged => {
                write!(
                    f,
                    "{path:?} is damaged: {detail}; repair the file, or move it away to start empty"
                )
            }
            PersistErrorKind::Newer => write!(f, "{path:?} is from a newer release: {detail}"),
            PersistErrorKind::InUse => write!(f, "{path:?} is in use {detail}"),
            PersistErrorKind::Io(_) => write!(f, "cannot use {path:?}: {detail}"),
        }
    }
}

impl std::error::Error for PersistError {}
