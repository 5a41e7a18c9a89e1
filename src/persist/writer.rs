//! The background thread that writes a file, so that no call blocks on disk I/O.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::error::PersistError;
use crate::error::Error;
use crate::event::{Emitter, EventKind};

/// The delay before a `FlushUrgency::Delayed` write, and before the retry of a failed write.
const WRITE_DELAY: Duration = Duration::from_secs(1);

/// When the thread must write next. A later variant overrides an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FlushUrgency {
    /// No write is needed.
    Idle,
    /// Write after `WRITE_DELAY`.
    Delayed,
    Immediate,
    /// The `Writer` was dropped, so the thread must exit.
    Shutdown,
}

/// Writes the pending data, and returns the urgency of the next write. The argument is `is_flush`:
/// if it is true, the function must not defer any work.
type WriteFn = Box<dyn FnMut(bool) -> io::Result<FlushUrgency> + Send>;

/// The handle of the thread. Dropping it writes the pending data and unlocks the file.
pub(super) struct Writer(Arc<WriterShared>);

struct WriterShared {
    path: PathBuf,
    urgency: Mutex<FlushUrgency>,
    urgency_raised: Condvar,
    /// `None` after the `Writer` is dropped.
    job: Mutex<Option<WriteJob>>,
    events: Emitter,
}

struct WriteJob {
    /// This function owns the `LockedFile`.
    write: WriteFn,
    /// True if the last call of `write` failed.
    is_failing: bool,
}

impl Writer {
    pub(super) fn spawn(
        path: &Path,
        events: Emitter,
        write: WriteFn,
    ) -> Result<Self, PersistError> {
        let shared = Arc::new(WriterShared {
            path: path.to_owned(),
            urgency: Mutex::new(FlushUrgency::Idle),
            urgency_raised: Condvar::new(),
            job: Mutex::new(Some(WriteJob { write, is_failing: false })),
            events,
        });
        let writer = Self(shared.clone());
        std::thread::Builder::new()
            .name("ballast-persist".to_owned())
            .spawn(move || shared.run_loop())
            .map_err(|error| PersistError::io(path, error))?;
        Ok(writer)
    }

    pub(super) fn schedule_write(&self, urgency: FlushUrgency) {
        self.0.raise_urgency(urgency);
    }

    /// Writes all pending data on the calling thread.
    pub(super) fn flush(&self) -> Result<(), PersistError> {
        self.0.run_job(true)
    }

    pub(super) fn events(&self) -> &Emitter {
        &self.0.events
    }

    pub(super) fn path(&self) -> &Path {
        &self.0.path
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.raise_urgency(FlushUrgency::Shutdown);
        // `run_job` reports a failure as an event.
        let _ = self.flush();
        self.0.job.lock().take();
    }
}

impl WriterShared {
    fn raise_urgency(&self, new_urgency: FlushUrgency) {
        let mut urgency = self.urgency.lock();
        if new_urgency > *urgency {
            *urgency = new_urgency;
            self.urgency_raised.notify_one();
        }
    }

    fn run_loop(&self) {
        let is_idle = |urgency: &mut FlushUrgency| *urgency == FlushUrgency::Idle;
        let is_delayed = |urgency: &mut FlushUrgency| *urgency == FlushUrgency::Delayed;
        loop {
            let mut urgency = self.urgency.lock();
            self.urgency_raised.wait_while(&mut urgency, is_idle);
            self.urgency_raised.wait_while_for(&mut urgency, is_delayed, WRITE_DELAY);
            if *urgency == FlushUrgency::Shutdown {
                return;
            }
            *urgency = FlushUrgency::Idle;
            drop(urgency);
            let _ = self.run_job(false);
        }
    }

    /// Runs the job once and schedules its next run. Emits an event if writes have started or
    /// stopped failing.
    fn run_job(&self, is_flush: bool) -> Result<(), PersistError> {
        let mut guard = self.job.lock();
        let Some(job) = &mut *guard else { return Ok(()) };
        let result = (job.write)(is_flush).map_err(|error| PersistError::io(&self.path, error));
        let was_failing = std::mem::replace(&mut job.is_failing, result.is_err());
        // With an unfair unlock, a busy thread would reacquire the lock and starve `flush`.
        MutexGuard::unlock_fair(guard);
        self.raise_urgency(*result.as_ref().unwrap_or(&FlushUrgency::Delayed));
        match &result {
            Err(error) if !was_failing => {
                self.events.emit(EventKind::SaveFailed, Some(&Error::from_inner(error.clone())));
            }
            Ok(_) if was_failing => self.events.emit(EventKind::SaveResumed, None),
            _ => {}
        }
        result.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn flush_is_not_starved_by_continuous_background_writes() {
        const FLUSH_COUNT: usize = 20;
        let (sender, started_writes) = channel();
        let mut remaining_writes = 25 * FLUSH_COUNT;
        let write_slowly = move |is_flush: bool| {
            remaining_writes = remaining_writes.saturating_sub(1);
            if !is_flush {
                let _ = sender.send(remaining_writes);
            }
            std::thread::sleep(Duration::from_millis(1));
            Ok(FlushUrgency::Immediate)
        };
        let writer =
            Writer::spawn(Path::new("file"), Emitter::new("file"), Box::new(write_slowly)).unwrap();
        writer.schedule_write(FlushUrgency::Immediate);
        for _ in 0..FLUSH_COUNT {
            // Wait for a new background write, so that each flush starts while one is running.
            started_writes.try_iter().for_each(drop);
            assert_ne!(started_writes.recv(), Ok(0), "the flushes were starved");
            writer.flush().unwrap();
        }
    }
}
