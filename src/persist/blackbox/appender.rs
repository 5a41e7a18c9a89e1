//! Appends lines to a black box file, and rotates the file at its size limit.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::format::{self, HEADER};
use crate::persist::disk::{self, LockedFile};
use crate::persist::error::PersistError;
use crate::persist::writer::FlushUrgency;
use crate::time::Timestamp;

const SYNC_INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn get_rotated_path(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

/// The write position in the active file.
pub(super) struct Appender {
    locked_file: LockedFile,
    /// The length of the active file in bytes, without an incomplete last line.
    length: u64,
    /// The maximum length of the active file in bytes.
    max_length: u64,
    /// The file that has unsynced lines, and the time at which the oldest of them was written.
    unsynced: Option<(Arc<File>, Timestamp)>,
}

impl Appender {
    pub(super) fn open(locked_file: LockedFile, max_length: u64) -> Result<Self, PersistError> {
        // Rotation overwrites the rotated file, so check that it is a black box too.
        read_complete_length(&get_rotated_path(&locked_file.path))?;
        let length = read_complete_length(&locked_file.path)?;
        locked_file.check_not_mount_point()?;
        Ok(Self { locked_file, length, max_length, unsynced: None })
    }

    pub(super) fn is_within_line_limit(&self, line: &[u8]) -> bool {
        line.len() as u64 <= self.max_length / 2
    }

    /// Appends `line`. `batch_file` caches the open file for one batch of lines only, because
    /// another process may move or truncate the file between batches.
    pub(super) fn append_line(
        &mut self,
        batch_file: &mut Option<Arc<File>>,
        line: &[u8],
    ) -> io::Result<()> {
        let file = match batch_file {
            Some(file) => file,
            None => batch_file.insert(self.open_for_append()?),
        };
        if self.length + line.len() as u64 > self.max_length {
            file.sync_data()?;
            fs::rename(&self.locked_file.path, get_rotated_path(&self.locked_file.path))?;
            *file = self.open_for_append()?;
        }
        file.write_all(line).inspect_err(|_| drop(file.set_len(self.length)))?;
        self.length += line.len() as u64;
        let written_at = self.unsynced.take().map_or_else(Timestamp::now, |(_, time)| time);
        self.unsynced = Some((file.clone(), written_at));
        Ok(())
    }

    /// Syncs the appended lines, so that they survive a power failure. Unless `is_flush` is true,
    /// the sync is deferred until the oldest unsynced line is `SYNC_INTERVAL` old.
    pub(super) fn sync_lines(&mut self, is_flush: bool) -> io::Result<FlushUrgency> {
        if let Some((file, written_at)) = &self.unsynced {
            if !is_flush && Timestamp::now() - *written_at < SYNC_INTERVAL {
                return Ok(FlushUrgency::Delayed);
            }
            file.sync_data()?;
        }
        self.unsynced = None;
        Ok(FlushUrgency::Idle)
    }

    /// Opens the active file, positioned after its last complete line. If the file is missing or
    /// empty, creates it with a header.
    fn open_for_append(&mut self) -> io::Result<Arc<File>> {
        let path = &self.locked_file.path;
        let actual_length = if path.try_exists()? { fs::metadata(path)?.len() } else { 0 };
        if actual_length == 0 {
            let header = format::encode_line(&HEADER)?;
            self.locked_file.replace_contents(&header)?;
            self.length = header.len() as u64;
        } else if actual_length != self.length {
            self.length = read_complete_length(path).map_err(io::Error::other)?;
        }
        let mut file = File::options().read(true).write(true).open(path)?;
        if actual_length > self.length {
            file.set_len(self.length)?;
        }
        let mut last_byte = [0];
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last_byte)?;
        if last_byte != *b"\n" {
            file.write_all(b"\n")?;
            self.length += 1;
        }
        Ok(Arc::new(file))
    }
}

/// Returns the file's length without an incomplete last line, or 0 if the file does not exist.
/// Fails if the file is not a black box.
fn read_complete_length(path: &Path) -> Result<u64, PersistError> {
    let Some(bytes) = disk::read_if_exists(path)? else { return Ok(0) };
    let file = format::parse_file(path, &bytes)?;
    file.format_check.map(|()| file.length as u64)
}
