//! Turns events into records, and counts repeats instead of recording them again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::record::{BlackBoxEvent, Record};
use super::ring::{BlackBox, Entry};
use crate::time::Timestamp;

/// An event repeats an identical one from the previous tick, or from within this time.
const REPEAT_WINDOW: Duration = Duration::from_secs(1);

/// Receives each new record, and the updated record after each repeat.
type Sink = Box<dyn Fn(Record) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Recorder {
    blackbox: Option<Arc<BlackBox>>,
    sinks: Vec<Sink>,
    /// The errors and vetoes that can still be repeated.
    recent: HashMap<BlackBoxEvent, Recent>,
}

struct Recent {
    entry: Arc<Entry>,
    last_seen: Timestamp,
}

impl Recent {
    fn is_repeatable(&self, tick_id: u64, now: Timestamp) -> bool {
        let is_in_window =
            tick_id <= self.entry.last_tick_id() + 1 || now - self.last_seen <= REPEAT_WINDOW;
        is_in_window && !self.entry.is_evicted()
    }
}

impl Recorder {
    pub(crate) fn create_blackbox(&mut self, max_bytes: usize) -> Arc<BlackBox> {
        self.recent.clear();
        self.blackbox.insert(Arc::new(BlackBox::new(max_bytes))).clone()
    }

    pub(crate) fn blackbox(&self) -> Option<&BlackBox> {
        self.blackbox.as_deref()
    }

    #[cfg(feature = "persist")]
    pub(crate) fn add_sink(&mut self, sink: Sink) {
        self.sinks.push(sink);
    }

    pub(crate) fn record(&mut self, tick_id: u64, event: BlackBoxEvent) {
        if self.blackbox.is_none() && self.sinks.is_empty() {
            return;
        }
        let now = Timestamp::now();
        let entry = match self.recent.get_mut(&event) {
            Some(recent) if recent.is_repeatable(tick_id, now) => {
                recent.entry.add_repeat(tick_id);
                recent.last_seen = now;
                recent.entry.clone()
            }
            _ => self.insert_entry(tick_id, event, now),
        };
        self.sinks.iter().for_each(|sink| sink(entry.to_record()));
    }

    fn insert_entry(&mut self, tick_id: u64, event: BlackBoxEvent, now: Timestamp) -> Arc<Entry> {
        let entry = Arc::new(Entry::new(Record {
            tick_id,
            time: SystemTime::now(),
            event: event.clone(),
            repeat_count: 0,
            last_tick_id: tick_id,
        }));
        if matches!(event, BlackBoxEvent::NodeError { .. } | BlackBoxEvent::Veto { .. }) {
            self.recent.insert(event, Recent { entry: entry.clone(), last_seen: now });
        }
        if let Some(blackbox) = &self.blackbox {
            blackbox.push(entry.clone());
        }
        entry
    }

    /// Forgets the events that can no longer be repeated. At most `max_count` of those from before
    /// the last tick are kept, so that errors whose texts all differ use no more memory than that.
    pub(crate) fn prune(&mut self, tick_id: u64, max_count: usize, now: Timestamp) {
        let is_over_limit = self.recent.len() > max_count;
        self.recent.retain(|_, recent| {
            if is_over_limit {
                recent.entry.last_tick_id() == tick_id
            } else {
                recent.is_repeatable(tick_id + 1, now)
            }
        });
    }
}
