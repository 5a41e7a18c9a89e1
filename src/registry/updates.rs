//! Streams of events. A slow subscriber never blocks a call.

use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{Receiver, Sender};

use crate::error::label::strip_quotes;
use crate::event::{Coverage, Event, EventKind, RegistrySink};

/// The number of updates by which a subscriber may lag.
const CHANNEL_CAPACITY: usize = 1024;

/// An owned copy of an [`Event`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notice {
    /// The system time of the event.
    pub time: SystemTime,
    /// The name of the breaker, node or layer.
    pub name: String,
    /// The key of a keyed breaker.
    pub key: Option<String>,
    /// What happened.
    pub kind: EventKind,
    /// The cause of the event, from [`Event::describe_cause`].
    pub error: Option<String>,
    /// The calls that a breaker rejects after this event.
    pub coverage: Option<Coverage>,
}

impl Notice {
    pub(super) fn from_event(event: &Event<'_>) -> Self {
        Self {
            time: SystemTime::now(),
            name: event.name.to_owned(),
            key: event.key.map(|key| strip_quotes(key).to_owned()),
            kind: event.kind,
            error: event.describe_cause(),
            coverage: event.coverage.copied(),
        }
    }
}

/// An item that [`Updates::next`] returns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update {
    /// A layer emitted an event.
    Event(Arc<Notice>),
    /// A scheduler has ticked.
    #[cfg(feature = "cycle")]
    Tick {
        /// The scheduler's name.
        scheduler: String,
        /// What happened in the tick.
        summary: Arc<crate::cycle::CycleFaultSummary>,
    },
    /// The subscriber fell more than 1,024 updates behind, and this many of the oldest were dropped.
    Missed(u64),
}

pub(super) struct Channel(Sender<Update>);

impl Default for Channel {
    fn default() -> Self {
        Self(Sender::new(CHANNEL_CAPACITY))
    }
}

impl Channel {
    pub(super) fn send(&self, update: impl FnOnce() -> Update) {
        if self.0.receiver_count() > 0 {
            let _ = self.0.send(update());
        }
    }
}

/// A subscription to a [`Registry`](super::Registry).
pub struct Updates {
    receiver: Receiver<Update>,
    /// Keeps the registry, and so the sender, alive.
    _registry: Arc<dyn RegistrySink>,
}

impl Updates {
    pub(super) fn new(channel: &Channel, registry: Arc<dyn RegistrySink>) -> Self {
        Self { receiver: channel.0.subscribe(), _registry: registry }
    }

    /// Waits for the next update. This method is cancel safe: dropping the future loses no update.
    pub async fn next(&mut self) -> Update {
        self.receiver.recv().await.unwrap_or_else(|error| match error {
            RecvError::Lagged(missed) => Update::Missed(missed),
            RecvError::Closed => unreachable!("the subscription holds the sender"),
        })
    }
}

impl std::fmt::Debug for Updates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Updates").finish_non_exhaustive()
    }
}
