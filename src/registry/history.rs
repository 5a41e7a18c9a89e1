//! The recent events and last errors that a registry keeps.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::updates::Notice;
use crate::event::EventKind;

const MAX_RECENT_EVENTS: usize = 200;
/// In a full history, a name with more events than this loses its own before other names do.
const RESERVED_EVENTS_PER_NAME: usize = 20;
/// Last errors are kept in two generations. When the newer one has this many, the older is dropped.
const ERRORS_PER_GENERATION: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ErrorSource {
    Breaker,
    Policy,
}

/// The source, the name and the key.
type ErrorId = (ErrorSource, String, Option<String>);

#[derive(Default)]
pub(super) struct History {
    recent: VecDeque<Arc<Notice>>,
    /// The number of events in `recent` for each name.
    event_counts: HashMap<String, usize>,
    dropped_event_count: u64,
    /// The newer generation is first.
    errors: [HashMap<ErrorId, Arc<Notice>>; 2],
}

impl History {
    pub(super) fn accepts(kind: EventKind) -> bool {
        kind == EventKind::Failed
            || (kind.is_transition() && !matches!(kind, EventKind::Probing { .. }))
    }

    pub(super) fn add(&mut self, notice: &Arc<Notice>) {
        let source = match notice.kind {
            EventKind::Opened { .. } | EventKind::Reopened { .. } => Some(ErrorSource::Breaker),
            EventKind::Failed => Some(ErrorSource::Policy),
            _ => None,
        };
        if let Some(source) = source {
            if self.errors[0].len() == ERRORS_PER_GENERATION {
                self.errors = [HashMap::new(), std::mem::take(&mut self.errors[0])];
            }
            self.errors[0]
                .insert((source, notice.name.clone(), notice.key.clone()), notice.clone());
        }
        // These two occur several times a second during an outage, and would displace the others.
        if !matches!(notice.kind, EventKind::Reopened { .. } | EventKind::Failed) {
            self.recent.push_front(notice.clone());
            *self.event_counts.entry(notice.name.clone()).or_default() += 1;
            if self.recent.len() > MAX_RECENT_EVENTS {
                self.drop_event();
            }
        }
    }

    /// Drops the oldest event of the names that exceed their reserve, or else the oldest of all.
    fn drop_event(&mut self) {
        let exceeds_reserve =
            |notice: &Arc<Notice>| self.event_counts[&notice.name] > RESERVED_EVENTS_PER_NAME;
        let index = self.recent.iter().rposition(exceeds_reserve).unwrap_or(self.recent.len() - 1);
        let Some(notice) = self.recent.remove(index) else { return };
        self.dropped_event_count += 1;
        match self.event_counts.get_mut(&notice.name) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.event_counts.remove(&notice.name),
        }
    }

    pub(super) fn get_dropped_event_count(&self) -> u64 {
        self.dropped_event_count
    }

    pub(super) fn list_recent(&self) -> Vec<Arc<Notice>> {
        self.recent.iter().cloned().collect()
    }

    pub(super) fn get_last_error(&self, id: &ErrorId) -> Option<String> {
        self.errors.iter().find_map(|errors| errors.get(id))?.error.clone()
    }
}
