//! File locking, atomic replacement and header validation.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::{PersistError, PersistErrorKind};

/// Exclusive write access to a file, enforced by an advisory lock until this value is dropped.
pub(super) struct LockedFile {
    pub(super) path: PathBuf,
    /// The lock is on `<path>.lock`, because each replacement of `path` creates a new file.
    lock_file: File,
}

impl LockedFile {
    pub(super) fn acquire(path: &Path) -> Result<Self, PersistError> {
        let open_lock_file = || {
            let mut path = resolve_path(path)?;
            if let (Some(directory), Some(name)) = (path.parent(), path.file_name()) {
                fs::create_dir_all(directory)?;
                // Resolve symlinks in `directory` now, because their targets may change later.
                path = directory.canonicalize()?.join(name);
            }
            Ok((create_owner_only_options().open(path.with_added_extension("lock"))?, path))
        };
        let (lock_file, path) = open_lock_file().map_err(|error| PersistError::io(path, error))?;
        match lock_file.try_lock() {
            Ok(()) => Ok(Self { path, lock_file }),
            Err(TryLockError::Error(error)) => Err(PersistError::io(&path, error)),
            Err(TryLockError::WouldBlock) => {
                let detail = "by another process, or by a live handle or component in this process";
                Err(PersistError::new(PersistErrorKind::InUse, &path, detail))
            }
        }
    }

    /// Replaces the file atomically: a crash leaves either the old contents or the new contents.
    pub(super) fn replace_contents(&self, contents: &[u8]) -> io::Result<()> {
        self.replace_contents_with(contents, |from, to| fs::rename(from, to))
    }

    /// Checks that the file can be replaced, by replacing it with a copy of its current `contents`.
    pub(super) fn check_replaceable(&self, contents: &[u8]) -> Result<(), PersistError> {
        self.reject_permanent_error(self.replace_contents(contents))
    }

    /// Checks that the file is not a mount point, without copying it: a hard link cannot cross mounts.
    #[cfg(feature = "cycle")]
    pub(super) fn check_not_mount_point(&self) -> Result<(), PersistError> {
        self.check_hard_link(|original, link| fs::hard_link(original, link))
    }

    #[cfg(feature = "cycle")]
    fn check_hard_link(
        &self,
        create_link: impl FnOnce(&Path, &Path) -> io::Result<()>,
    ) -> Result<(), PersistError> {
        let link_path = self.path.with_added_extension("link");
        let result = create_link(&self.path, &link_path);
        // This also removes a link that a crash has left.
        let _ = fs::remove_file(link_path);
        match result {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                self.reject_permanent_error(Err(error))
            }
            // The file may not exist yet, and some file systems have no hard links.
            _ => Ok(()),
        }
    }

    /// Ignores an error that may be transient, such as a full disk, so that the state is restored.
    fn reject_permanent_error(&self, result: io::Result<()>) -> Result<(), PersistError> {
        use io::ErrorKind::{CrossesDevices, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};

        let Err(error) = result else { return Ok(()) };
        let remedy = match error.kind() {
            ResourceBusy | CrossesDevices => {
                "if the file is a bind mount, mount its directory instead"
            }
            PermissionDenied | ReadOnlyFilesystem => "the file and its directory must be writable",
            _ => return Ok(()),
        };
        let detail = format_args!("the file cannot be replaced by a rename: {error}; {remedy}");
        Err(PersistError::new(PersistErrorKind::Io(error.kind()), &self.path, detail))
    }

    fn replace_contents_with(
        &self,
        contents: &[u8],
        rename: impl FnOnce(&Path, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let temporary_path = self.path.with_added_extension("tmp");
        let write_and_sync =
            |mut file: File| file.write_all(contents).and_then(|()| file.sync_all());
        write_and_sync(create_owner_only_options().truncate(true).open(&temporary_path)?)
            .and_then(|()| rename(&temporary_path, &self.path))
            // The disk may be full, so free the space that the partial write uses.
            .inspect_err(|_| drop(fs::remove_file(&temporary_path)))?;
        if cfg!(unix)
            && let Some(directory) = self.path.parent()
        {
            File::open(directory)?.sync_all()?;
        }
        Ok(())
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Closing the file does not release the lock while a child process that is being spawned
        // has a copy of the descriptor.
        let _ = self.lock_file.unlock();
    }
}

/// Makes `path` absolute and follows symlinks, even if the target does not exist yet. A rename then
/// does not replace a symlink, and a change of the working directory has no effect.
pub(super) fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    loop {
        match fs::metadata(&path) {
            Ok(metadata) if metadata.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Ok(metadata) if !metadata.is_file() => {
                return Err(io::Error::other("the path is not a regular file"));
            }
            // A symlink loop fails here, so this loop terminates.
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) if path.to_string_lossy().ends_with(std::path::is_separator) => {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            _ => match fs::read_link(&path) {
                Ok(target) => path.set_file_name(target),
                Err(_) => return Ok(path),
            },
        }
    }
}

/// On Unix, only the owner may read the files, because they contain keys and error messages.
fn create_owner_only_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true);
    options
}

/// Returns the contents of the file, or `None` if it does not exist.
pub(super) fn read_if_exists(path: &Path) -> Result<Option<Vec<u8>>, PersistError> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(PersistError::io(path, error)),
    }
}

/// The format name and version at the start of a state file or a black box file.
#[derive(Serialize, Deserialize)]
pub(super) struct Header<S> {
    pub(super) format: S,
    pub(super) version: u64,
}

impl Header<&'static str> {
    /// Checks that `json` begins with this header or that of an earlier version, and returns `json`
    /// without a byte-order mark.
    pub(super) fn check_prefix<'a>(
        &self,
        path: &Path,
        json: &'a [u8],
    ) -> Result<&'a [u8], PersistError> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // Parse only the first JSON value: the rest of another format or version is unknown.
        let Header::<String> { format, version } = serde_json::Deserializer::from_slice(json)
            .into_iter()
            .next()
            .ok_or_else(|| PersistError::damaged(path, "the file is empty"))?
            .map_err(|error| PersistError::damaged(path, error))?;
        if format != self.format {
            let problem = format_args!("the format is {format:?}, expected {:?}", self.format);
            return Err(PersistError::damaged(path, problem));
        }
        let problem = format!("the version is {version}, expected 1 to {}", self.version);
        match version {
            0 => Err(PersistError::damaged(path, problem)),
            _ if version <= self.version => Ok(json),
            _ => Err(PersistError::new(PersistErrorKind::Newer, path, problem)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind::{PermissionDenied, ResourceBusy, StorageFull};

    use super::*;

    #[test]
    fn permanent_rename_error_is_reported_and_the_file_is_unchanged() {
        let directory = tempfile::tempdir().unwrap();
        let file = LockedFile::acquire(&directory.path().join("state.json")).unwrap();
        fs::write(&file.path, "saved").unwrap();
        let check_with_error = |kind: io::ErrorKind| {
            let result = file.replace_contents_with(b"copy", |_, _| Err(kind.into()));
            assert_eq!(fs::read(&file.path).unwrap(), b"saved");
            assert!(!file.path.with_added_extension("tmp").exists());
            file.reject_permanent_error(result)
        };
        for (kind, remedy) in [(ResourceBusy, "bind mount"), (PermissionDenied, "writable")] {
            let error = check_with_error(kind).unwrap_err();
            assert_eq!(error.kind(), PersistErrorKind::Io(kind));
            for expected in ["state.json", "cannot be replaced", &kind.to_string(), remedy] {
                assert!(error.to_string().contains(expected), "{error}");
            }
        }
        assert_eq!(check_with_error(StorageFull), Ok(()));
    }

    #[cfg(feature = "cycle")]
    #[test]
    fn file_on_another_mount_than_its_directory_is_rejected() {
        let directory = tempfile::tempdir().unwrap();
        let file = LockedFile::acquire(&directory.path().join("blackbox.jsonl")).unwrap();
        fs::write(&file.path, "saved").unwrap();
        assert_eq!(file.check_not_mount_point(), Ok(()));
        assert!(!file.path.with_added_extension("link").exists());

        let result = file.check_hard_link(|_, _| Err(io::ErrorKind::CrossesDevices.into()));
        assert!(result.unwrap_err().to_string().contains("bind mount"));
        assert_eq!(fs::read(&file.path).unwrap(), b"saved");
    }
}
