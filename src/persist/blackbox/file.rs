//! The public handle of a black box file, and its queue of unwritten records.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::appender::{Appender, get_rotated_path};
use super::format::{self, RecordId};
use crate::cycle::{Record, Scheduler};
use crate::event::{Emitter, Event};
use crate::persist::disk::{self, LockedFile};
use crate::persist::error::PersistError;
use crate::persist::writer::{FlushUrgency, Writer};
use crate::registry::Register;

/// The maximum number of unwritten records. At this limit, the oldest record is dropped.
const MAX_QUEUED_RECORDS: usize = 10_000;

/// A file for [`Scheduler::blackbox_file`]. Clones refer to the same file.
///
/// A background thread appends each record immediately, so that the records survive a crash. At
/// half the size limit, the file is rotated: it replaces `<path>.1`, and a new file is created.
///
/// ```
/// use tower_ballast::cycle::{Scheduler, node_fn};
/// use tower_ballast::persist::BlackBoxFile;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("blackbox.log");
/// let file = BlackBoxFile::open(&path, 16)?;
/// let mut scheduler = Scheduler::new().blackbox_file(file.clone());
/// scheduler.add(node_fn("camera", |_| Err("no frame".into()))).done()?;
/// scheduler.tick().await?;
///
/// file.flush()?;
/// assert!(BlackBoxFile::read(&path)?[0].is_anomaly());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct BlackBoxFile(Arc<BlackBoxShared>);

struct BlackBoxShared {
    writer: Writer,
    queue: Arc<Mutex<RecordQueue>>,
}

/// The result of [`BlackBoxFile::read_contents`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BlackBoxContents {
    /// Every intact record, oldest first.
    pub records: Vec<Record>,
    /// The number of lines that are not valid records. A zeroed block counts as one line, however
    /// many records it replaced. A last line that a crash left incomplete does not count.
    pub damaged_line_count: usize,
}

#[derive(Default)]
struct RecordQueue {
    records: VecDeque<Record>,
    /// The latest version of each record whose `repeat_count` is not queued yet.
    deferred_repeats: HashMap<RecordId, Record>,
    dropped_count: u64,
}

impl RecordQueue {
    /// Returns whether `record` was queued. A repeat is queued only when its count has doubled, or
    /// before the next new record, so that an error in every tick does not fill the file.
    fn push(&mut self, record: Record) -> bool {
        if record.repeat_count == 0 {
            self.queue_deferred_repeats();
        } else if record.repeat_count.is_power_of_two() {
            self.deferred_repeats.remove(&RecordId::new(&record));
        } else {
            self.deferred_repeats.insert(RecordId::new(&record), record);
            return false;
        }
        self.records.push_back(record);
        self.enforce_limit();
        true
    }

    fn queue_deferred_repeats(&mut self) {
        for record in std::mem::take(&mut self.deferred_repeats).into_values() {
            self.records.push_back(record);
            self.enforce_limit();
        }
    }

    fn enforce_limit(&mut self) {
        if self.records.len() > MAX_QUEUED_RECORDS {
            self.records.pop_front();
            self.dropped_count += 1;
        }
    }
}

impl BlackBoxFile {
    /// Locks the file at `path`, to append after its last record. `megabytes` limits the total size
    /// of the active and rotated files, in units of 1,000,000 bytes. A limit of 0 is treated as 1.
    ///
    /// # Errors
    ///
    /// Fails if either file is not a black box, is from a newer release, is in use or is
    /// inaccessible. Neither file is modified in that case. Damaged lines are not an error, and
    /// stay in the file.
    pub fn open(path: impl AsRef<Path>, megabytes: u64) -> Result<Self, PersistError> {
        let locked_file = LockedFile::acquire(path.as_ref())?;
        let path = locked_file.path.clone();
        let mut appender = Appender::open(locked_file, megabytes.max(1).saturating_mul(500_000))?;
        let queue = Arc::<Mutex<RecordQueue>>::default();
        let writer_queue = queue.clone();
        let write =
            Box::new(move |is_flush| write_queued_records(&mut appender, &writer_queue, is_flush));
        let writer = Writer::spawn(&path, Emitter::new("blackbox_file"), write)?;
        Ok(Self(Arc::new(BlackBoxShared { writer, queue })))
    }

    /// Returns the intact records of the rotated and active files at `path`, oldest first, and logs
    /// a warning if there are damaged lines. The files may be in use.
    ///
    /// # Errors
    ///
    /// As for [`read_contents`](Self::read_contents).
    pub fn read(path: impl AsRef<Path>) -> Result<Vec<Record>, PersistError> {
        let path = path.as_ref();
        let BlackBoxContents { records, damaged_line_count } = Self::read_contents(path)?;
        if damaged_line_count > 0 {
            tracing::warn!(target: "tower_ballast", ?path, damaged_line_count, "skipped damaged lines in a black box file");
        }
        Ok(records)
    }

    /// Returns the same records as [`read`](Self::read), with the number of damaged lines.
    ///
    /// # Errors
    ///
    /// Fails if neither file exists, neither is a black box, or either is from a newer release.
    pub fn read_contents(path: impl AsRef<Path>) -> Result<BlackBoxContents, PersistError> {
        let path = path.as_ref();
        let path = &disk::resolve_path(path).map_err(|error| PersistError::io(path, error))?;
        let rotated_path = &get_rotated_path(path);
        let files = loop {
            let rotated_bytes = disk::read_if_exists(rotated_path)?;
            let active_bytes = disk::read_if_exists(path)?;
            // If the rotated file has changed, a rotation occurred between the reads, so retry.
            if disk::read_if_exists(rotated_path)? == rotated_bytes {
                break [(rotated_path, rotated_bytes), (path, active_bytes)];
            }
        };
        let mut contents = BlackBoxContents::default();
        let mut format_check = Err(PersistError::io(path, io::ErrorKind::NotFound.into()));
        for (path, bytes) in files.into_iter().filter_map(|(path, bytes)| Some((path, bytes?))) {
            let file = format::parse_file(path, &bytes)?;
            contents.records.extend(file.records);
            contents.damaged_line_count += file.damaged_line_count;
            format_check = format_check.or(file.format_check);
        }
        contents.records = format::merge_repeats(contents.records);
        format_check.map(|()| contents)
    }

    /// Blocks until all queued records are written and synced.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be written. The newest 10,000 records stay queued, and the write is
    /// retried every second.
    pub fn flush(&self) -> Result<(), PersistError> {
        self.0.writer.flush()
    }

    /// Returns the number of records that were dropped because the queue was full or the record
    /// exceeded a quarter of the size limit.
    pub fn dropped(&self) -> u64 {
        self.0.queue.lock().dropped_count
    }

    /// Calls `listener` when writes start to fail, and when they succeed again.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.events().subscribe(listener);
    }

    fn queue_record(&self, record: Record) {
        if self.0.queue.lock().push(record) {
            self.0.writer.schedule_write(FlushUrgency::Immediate);
        }
    }
}

impl Scheduler {
    /// Writes every black box record to `file`, whether or not the in-memory black box is enabled.
    #[must_use]
    pub fn blackbox_file(mut self, file: BlackBoxFile) -> Self {
        self.events().include(file.events());
        self.add_record_sink(move |record| file.queue_record(record));
        self
    }
}

impl Register for BlackBoxFile {
    fn events(&self) -> &Emitter {
        self.0.writer.events()
    }
}

impl fmt::Debug for BlackBoxFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BlackBoxFile").field(&self.0.writer.path()).finish()
    }
}

/// Appends the records that are queued at the start of the call. After an I/O error, the unwritten
/// records stay in the queue.
fn write_queued_records(
    appender: &mut Appender,
    queue: &Mutex<RecordQueue>,
    is_flush: bool,
) -> io::Result<FlushUrgency> {
    if is_flush {
        queue.lock().queue_deferred_repeats();
    }
    let queued_count = queue.lock().records.len();
    let mut file = None;
    for record in std::iter::from_fn(|| queue.lock().records.pop_front()).take(queued_count) {
        let line = format::encode_record(&record)?;
        if !appender.is_within_line_limit(&line) {
            queue.lock().dropped_count += 1;
        } else if let Err(error) = appender.append_line(&mut file, &line) {
            let mut queue = queue.lock();
            queue.records.push_front(record);
            queue.enforce_limit();
            return Err(error);
        }
    }
    appender.sync_lines(is_flush)
}
