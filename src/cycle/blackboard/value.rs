//! A value on the blackboard, with its freshness, age and expiry.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crate::sync::unwind;
use crate::time::Timestamp;

/// Whether a value is current.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// The writer's last run succeeded, and all its inputs were fresh.
    Fresh,
    /// The writer's last run succeeded, but one of its inputs was stale.
    Derived,
    /// The writer has failed or been skipped since it wrote the value.
    LastGood,
}

/// A value read from the blackboard. It dereferences to the value.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reading<'a, T> {
    /// The value.
    pub value: &'a T,
    /// Whether the value is current.
    pub freshness: Freshness,
    /// The time since the value was written or, if it was derived from stale inputs, since the
    /// oldest of those inputs was written.
    pub age: Duration,
}

impl<T> Reading<'_, T> {
    /// Returns `true` unless the value is [`Freshness::Fresh`].
    pub fn is_stale(&self) -> bool {
        self.freshness != Freshness::Fresh
    }
}

impl<T> Deref for Reading<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}

/// A type-erased user value. Any part of the scheduler may drop the last clone, so `Drop` catches
/// a panic of the value's destructor.
#[derive(Clone, Debug)]
pub(crate) struct Data(Option<Arc<dyn Any + Send + Sync>>);

impl Data {
    pub(crate) fn new<T: Send + Sync + 'static>(value: impl Into<Arc<T>>) -> Self {
        Self(Some(value.into()))
    }

    pub(crate) fn downcast_ref<T: 'static>(&self) -> Option<&T> {
        self.0.as_ref()?.downcast_ref()
    }
}

impl Drop for Data {
    fn drop(&mut self) {
        drop(unwind::catch(|| drop(self.0.take())));
    }
}

/// What a value inherits from its stale sources.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Staleness {
    /// When the oldest stale source was written.
    origin: Timestamp,
    /// When the first stale source expires.
    expiry: Timestamp,
    /// How many previous-tick edges of the current feedback loop the staleness has crossed.
    hop_count: usize,
}

impl Staleness {
    pub(crate) fn merge(self, other: Self) -> Self {
        Self {
            origin: self.origin.min(other.origin),
            expiry: self.expiry.min(other.expiry),
            hop_count: self.hop_count.min(other.hop_count),
        }
    }
}

/// Describes an input whose writer depends in turn on its reader. Without a limit, staleness would
/// circulate in such a loop forever.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Feedback {
    /// The writer does not run before the reader.
    pub(crate) is_from_previous_tick: bool,
    /// The reader is the writer. Such a value is the node's own state, so it outlasts its sources.
    pub(crate) is_own_output: bool,
    /// The number of keys in the loop that are read from the previous tick. Staleness that has
    /// crossed more of them has completed the loop, and is cleared.
    pub(crate) max_hop_count: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Value {
    data: Data,
    freshness: Freshness,
    written_at: Timestamp,
    /// `None` while the value is fresh.
    staleness: Option<Staleness>,
    /// The end of the writer's TTL, once the value is `LastGood`.
    own_expiry: Timestamp,
    /// The first expiry among the sources that became stale after the value was written.
    source_expiry: Timestamp,
}

impl Value {
    pub(crate) fn new(data: Data, written_at: Timestamp, staleness: Option<Staleness>) -> Self {
        Self {
            data,
            freshness: if staleness.is_some() { Freshness::Derived } else { Freshness::Fresh },
            written_at,
            staleness,
            own_expiry: Timestamp::MAX,
            source_expiry: Timestamp::MAX,
        }
    }

    /// Returns `None` if the value is not a `T`.
    pub(crate) fn to_reading<T: 'static>(&self, now: Timestamp) -> Option<Reading<'_, T>> {
        let value = self.data.downcast_ref()?;
        Some(Reading { value, freshness: self.freshness, age: self.get_age(now) })
    }

    pub(crate) fn get_age(&self, now: Timestamp) -> Duration {
        now - self.staleness.map_or(self.written_at, |staleness| staleness.origin)
    }

    pub(super) fn is_stale(&self) -> bool {
        self.staleness.is_some()
    }

    /// Returns when the value expires: at the end of its own TTL or of any source's.
    pub(super) fn get_expiry(&self) -> Timestamp {
        let inherited = self.staleness.map_or(Timestamp::MAX, |staleness| staleness.expiry);
        inherited.min(self.own_expiry).min(self.source_expiry)
    }

    /// Returns whether an input with this `feedback` can still read the value.
    pub(super) fn is_readable(&self, feedback: Option<Feedback>, now: Timestamp) -> bool {
        let is_own_output = feedback.is_some_and(|feedback| feedback.is_own_output);
        now < if is_own_output { self.own_expiry } else { self.get_expiry() }
    }

    /// Returns the staleness that an input with this `feedback` passes to its node's outputs.
    #[inline]
    pub(crate) fn propagate_staleness(&self, feedback: Option<Feedback>) -> Option<Staleness> {
        let Staleness { origin, hop_count, .. } = self.staleness?;
        let Some(feedback) = feedback else {
            return Some(Staleness { origin, expiry: self.get_expiry(), hop_count: 0 });
        };
        let hop_count = hop_count + usize::from(feedback.is_from_previous_tick);
        let expiry = if feedback.is_own_output { Timestamp::MAX } else { self.get_expiry() };
        (hop_count <= feedback.max_hop_count).then_some(Staleness { origin, expiry, hop_count })
    }

    /// Makes the value `LastGood`, until `ttl` after `ttl_start` or, by default, after the write.
    /// Later calls do not extend that time.
    pub(super) fn mark_last_good(&mut self, ttl: Duration, ttl_start: Option<Timestamp>) {
        if self.freshness != Freshness::LastGood {
            let own = Staleness { origin: self.written_at, expiry: Timestamp::MAX, hop_count: 0 };
            self.staleness = Some(self.staleness.map_or(own, |inherited| inherited.merge(own)));
            self.freshness = Freshness::LastGood;
            self.own_expiry = ttl_start.unwrap_or(self.written_at) + ttl;
        }
    }

    /// A source that recovers in time lifts the limit, but a value that has expired stays expired.
    pub(super) fn set_source_expiry(&mut self, expiry: Timestamp, now: Timestamp) {
        if now < self.source_expiry {
            self.source_expiry = expiry;
        }
    }
}
