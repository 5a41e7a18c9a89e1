//! The public handle of a state file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::error::PersistError;
use super::persister::StatePersister;
use crate::breaker::Group;
use crate::error::config::ConfigError;
use crate::event::{Emitter, Event};
use crate::policy::PolicyCore;
use crate::registry::Register;
use crate::registry::stateful::Stateful;

/// Saves open breakers, restart counts and emergencies as they change, and restores them.
///
/// A background thread writes the file. Saving continues, and the file stays locked, until this
/// handle and every component passed to [`keep`](Self::keep) have been dropped. Dropping the handle
/// blocks until the pending changes are written.
///
/// ```
/// use tower_ballast::{Pipeline, persist::StateFile};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("state.json");
/// let pipeline = Pipeline::new("payments");
/// let state_file = StateFile::open(&path)?;
/// state_file.keep(&pipeline)?;
///
/// pipeline.breaker().force_open();
/// state_file.flush()?;
/// assert!(std::fs::read_to_string(&path)?.contains("payments"));
/// # Ok::<(), tower_ballast::BoxError>(())
/// ```
pub struct StateFile(Arc<StatePersister>);

impl StateFile {
    /// Locks and reads the file at `path`. If the file does not exist, the first change creates it.
    ///
    /// # Errors
    ///
    /// Fails if the file is damaged, from a newer release, in use or inaccessible, or if a rename
    /// cannot replace it, as on a single-file bind mount. The file is not modified in that case.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, PersistError> {
        Ok(Self(Arc::new(StatePersister::open(path.as_ref())?)))
    }

    /// Restores the state that is saved under the name of `component`, and saves its changes from
    /// now on. This includes a scheduler's nodes and a gRPC layer's channel, even if they are added
    /// later.
    ///
    /// Apply the component's settings first, because they limit the restored state.
    ///
    /// # Errors
    ///
    /// Fails if the file already persists another component of the same kind and name. A rejected
    /// breaker acquires the name when the other breaker is dropped.
    pub fn keep<T: Stateful + 'static>(&self, component: &T) -> Result<&Self, ConfigError> {
        // This listener keeps the persister alive for child components that are added later. The
        // visitor must use a weak reference, because a black box file also stores the visitor and
        // may outlive `component`.
        let persister = self.0.clone();
        component.events().subscribe(move |_| _ = &persister);
        let weak_persister = Arc::downgrade(&self.0);
        component.events().visit_components(move |name, child| {
            let Some(persister) = weak_persister.upgrade() else { return Ok(()) };
            if let Some(breakers) = child.downcast::<Group<T::Key>>() {
                return persister.persist_breakers(name, breakers);
            }
            match child.downcast::<PolicyCore>() {
                Some(core) => persister.persist_restarts(name, core),
                None => Ok(()),
            }
        })?;
        #[cfg(feature = "cycle")]
        if let Some(scheduler) = component.scheduler() {
            self.0.persist_emergency(scheduler)?;
        }
        Ok(self)
    }

    /// Blocks until all pending changes are written and synced.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be written. The file keeps its previous contents, and the write is
    /// retried every second.
    pub fn flush(&self) -> Result<(), PersistError> {
        self.0.writer.flush()
    }

    /// Calls `listener` when writes start to fail, and when they succeed again.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.events().subscribe(listener);
    }
}

impl Register for StateFile {
    fn events(&self) -> &Emitter {
        self.0.writer.events()
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        // A component may keep the persister alive until the process exits, so flush now. The
        // writer reports a failure as an event.
        let _ = self.flush();
    }
}

impl fmt::Debug for StateFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StateFile").field(&self.0.writer.path()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::breaker::ReplicationCommand;
    use crate::{BreakerConfig, CircuitBreaker, CircuitState, Class};

    #[test]
    fn fleet_force_is_not_saved_and_does_not_erase_a_manual_reset_entry() {
        let directory = tempfile::tempdir().unwrap();
        let restore_breaker = || {
            let config = BreakerConfig::builder().failure_threshold(1).manual_reset(true);
            let breaker = CircuitBreaker::new("guard", config.build().unwrap());
            StateFile::open(directory.path().join("state")).unwrap().keep(&breaker).unwrap();
            breaker
        };
        assert!(restore_breaker().0.apply_command(&(), ReplicationCommand::Force, None));
        let breaker = restore_breaker();
        breaker.try_acquire().unwrap().record(Class::Transient);
        breaker.0.apply_command(&(), ReplicationCommand::Force, None);
        drop(breaker);
        assert_eq!(restore_breaker().state(), CircuitState::Open);
    }
}
