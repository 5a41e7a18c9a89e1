//! Restores components from a state file, and records their changes in it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::disk::{self, LockedFile};
#[cfg(feature = "cycle")]
use super::document::SavedEmergency;
use super::document::{BreakerEntry, Document, RestartEntry};
use super::error::PersistError;
use super::writer::{FlushUrgency, Writer};
use crate::breaker::{JsonKeyedBreakers, ReplicationCommand};
use crate::error::config::ConfigError;
use crate::event::{Emitter, EventKind};
use crate::policy::{FailureHandler, PolicyCore};
use crate::registry::NameRegistry;

/// The shared state behind a `StateFile`.
///
/// Each persisted component has a strong reference to the persister, and the persister has only
/// weak references to the components.
pub(super) struct StatePersister {
    pending: Arc<Mutex<PendingState>>,
    pub(super) writer: Writer,
    breakers: NameRegistry<dyn JsonKeyedBreakers>,
    handlers: NameRegistry<PolicyCore>,
    #[cfg(feature = "cycle")]
    schedulers: NameRegistry<crate::cycle::SchedulerState>,
}

struct PendingState {
    document: Document,
    /// True if `document` has changes that the file lacks.
    is_dirty: bool,
}

impl StatePersister {
    pub(super) fn open(path: &Path) -> Result<Self, PersistError> {
        let file = LockedFile::acquire(path)?;
        let path = file.path.clone();
        let document = match disk::read_if_exists(&path)? {
            Some(json) => {
                let document = Document::from_json(&path, &json)?;
                file.check_replaceable(&json)?;
                document
            }
            None => Document::default(),
        };
        let pending = Arc::new(Mutex::new(PendingState { document, is_dirty: false }));
        let writer_pending = pending.clone();
        let write_document = move |_is_flush| {
            let Some(document) = writer_pending.lock().take_dirty_snapshot() else {
                return Ok(FlushUrgency::Idle);
            };
            let json = document.into_json().map_err(Into::into);
            let result = json.and_then(|json| file.replace_contents(&json));
            writer_pending.lock().is_dirty |= result.is_err();
            result.map(|()| FlushUrgency::Idle)
        };
        Ok(Self {
            writer: Writer::spawn(&path, Emitter::new("state_file"), Box::new(write_document))?,
            pending,
            breakers: NameRegistry::default(),
            handlers: NameRegistry::default(),
            #[cfg(feature = "cycle")]
            schedulers: NameRegistry::default(),
        })
    }

    /// Runs `update` under the document's lock, and schedules a write with the urgency that it
    /// returns. `update` must read the component's state itself, so that the later of two
    /// concurrent changes is the one that is saved.
    fn update_document(&self, update: impl FnOnce(&mut Document) -> FlushUrgency) {
        let mut pending = self.pending.lock();
        let urgency = update(&mut pending.document);
        pending.is_dirty |= urgency != FlushUrgency::Idle;
        drop(pending);
        self.writer.schedule_write(urgency);
    }

    /// Restores the breakers that are stored under `name`, and records their changes from now on.
    pub(super) fn persist_breakers(
        self: &Arc<Self>,
        name: &str,
        breakers: Arc<dyn JsonKeyedBreakers>,
    ) -> Result<(), ConfigError> {
        let persister = self.clone();
        let on_release =
            move |name: &str, next_owner| drop(persister.persist_breakers(name, next_owner));
        let Some(guard) = self.breakers.acquire_with_guard(name, &breakers, on_release)? else {
            return Ok(());
        };
        let saved_entries = self.normalize_keys(name, &*breakers);
        let persister = self.clone();
        breakers.clone().subscribe_to_changes(Box::new(move |breakers, key| {
            persister.record_breaker(guard.name(), breakers, key);
        }));
        for (key, entry) in saved_entries {
            let command = ReplicationCommand::Resume(entry.to_open_state());
            breakers.apply_command(&key, command, entry.cause.as_deref());
        }
        // Restoring may have shortened a cooldown to the configured maximum. Record the result, or
        // the next process would start that cooldown again.
        for key in breakers.list_open_keys() {
            self.record_breaker(name, &*breakers, key);
        }
        Ok(())
    }

    /// Rewrites the stored keys of `name` in their canonical form, and returns the entries.
    /// Otherwise a reset would not find an entry that was edited by hand or written with an earlier
    /// key type.
    fn normalize_keys(
        &self,
        name: &str,
        breakers: &dyn JsonKeyedBreakers,
    ) -> BTreeMap<String, BreakerEntry> {
        let mut pending = self.pending.lock();
        let Some(entries) = pending.document.breakers.get_mut(name) else { return BTreeMap::new() };
        *entries = std::mem::take(entries)
            .into_iter()
            .map(|(key, entry)| (breakers.normalize_key(&key).unwrap_or(key), entry))
            .collect();
        entries.clone()
    }

    fn record_breaker(&self, name: &str, breakers: &dyn JsonKeyedBreakers, key: String) {
        self.update_document(|document| {
            let entries = document.breakers.entry(name.to_owned()).or_default();
            let Some(status) = breakers.get_status(&key) else {
                let was_stored = entries.remove(&key).is_some();
                return if was_stored { FlushUrgency::Immediate } else { FlushUrgency::Idle };
            };
            // While `Fleet::force_open` applies, keep the previous entry, which may also require a
            // reset.
            let cause = breakers.get_cause(&key);
            let Some(mut entry) = BreakerEntry::from_open_state(status.open_state, cause) else {
                return FlushUrgency::Idle;
            };
            let mut urgency = FlushUrgency::Immediate;
            if let Some(previous) = entries.get(&key) {
                entry = entry.preserve_cooldown_end(previous);
                if entry.is_equivalent_to(previous) {
                    return FlushUrgency::Idle;
                }
                // With a short cooldown, probes fail many times per second, so batch the writes.
                if entry.has_short_cooldown() {
                    urgency = FlushUrgency::Delayed;
                }
            }
            entries.insert(key, entry);
            urgency
        });
    }

    /// Restores the restart count that is stored under `name`, and records each later restart.
    pub(super) fn persist_restarts(
        self: &Arc<Self>,
        name: &str,
        core: Arc<PolicyCore>,
    ) -> Result<(), ConfigError> {
        if !self.handlers.acquire(name, &core)? {
            return Ok(());
        }
        let weak_core = Arc::downgrade(&core);
        let handler = FailureHandler(core);
        let saved_entry = self.pending.lock().document.restarts.get(name).copied();
        if let Some(entry) = saved_entry {
            handler.restore_restarts(entry.to_restarts());
        }
        let persister = self.clone();
        handler.0.events.subscribe_first(move |event| {
            if let (EventKind::Restarting { .. }, Some(core)) = (event.kind, weak_core.upgrade()) {
                persister.record_restarts(&FailureHandler(core));
            }
        });
        self.record_restarts(&handler);
        Ok(())
    }

    fn record_restarts(&self, handler: &FailureHandler) {
        self.update_document(|document| {
            let Some(restarts) = handler.restarts() else { return FlushUrgency::Idle };
            let entry = RestartEntry::from_restarts(restarts);
            document.restarts.insert(handler.name().to_owned(), entry);
            FlushUrgency::Immediate
        });
    }

    /// Restores the stored emergency of `scheduler`, and records each later start and end of one.
    #[cfg(feature = "cycle")]
    pub(super) fn persist_emergency(
        self: &Arc<Self>,
        scheduler: &crate::cycle::Scheduler,
    ) -> Result<(), ConfigError> {
        let name = scheduler.name().to_owned();
        let control = scheduler.control();
        if !self.schedulers.acquire(&name, &control.0)? {
            return Ok(());
        }
        let saved_emergency = self.pending.lock().document.get_emergency(&name);
        match saved_emergency {
            Some(SavedEmergency::Latched) => control.emergency_stop(),
            Some(SavedEmergency::Active) => control.begin_emergency(),
            None => {}
        }
        let persister = self.clone();
        let weak_state = Arc::downgrade(&control.0);
        let record_emergency = move || {
            persister.update_document(|document| {
                let Some(control) = weak_state.upgrade().map(crate::cycle::Control) else {
                    return FlushUrgency::Idle;
                };
                let emergency = if control.is_emergency_latched() {
                    Some(SavedEmergency::Latched)
                } else {
                    control.is_emergency().then_some(SavedEmergency::Active)
                };
                if document.get_emergency(&name) == emergency {
                    return FlushUrgency::Idle;
                }
                document.set_emergency(&name, emergency);
                FlushUrgency::Immediate
            });
        };
        record_emergency();
        scheduler.events().subscribe_first(move |event| {
            if let EventKind::EmergencyBegan | EventKind::EmergencyEnded = event.kind {
                record_emergency();
            }
        });
        Ok(())
    }
}

impl PendingState {
    /// Clears `is_dirty`, and returns a copy of the document if the flag was set.
    fn take_dirty_snapshot(&mut self) -> Option<Document> {
        std::mem::take(&mut self.is_dirty).then(|| {
            self.document.remove_expired_entries();
            self.document.clone()
        })
    }
}
