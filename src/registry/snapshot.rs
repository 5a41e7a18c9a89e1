//! The state of everything in a registry, at one moment.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::history::ErrorSource;
use super::inner::RegistryInner;
use super::updates::Notice;
use crate::breaker::{BreakerSnapshot, ErasedGroup};
use crate::component::Status;
#[cfg(feature = "cycle")]
use crate::cycle::{SchedulerSnapshot, SchedulerState};
use crate::error::label::Label;
use crate::event::{LabeledComponents, filter_by_type};
use crate::last_good::StoreHandle;
use crate::last_good::component::StoreSnapshot;
use crate::policy::{FailureHandler, PolicyCore, PolicySnapshot};
use crate::retry::RetryCore;
use crate::retry::component::ThrottleSnapshot;
use crate::sync::unwind;

/// Everything in a [`Registry`](super::Registry). Each list is sorted by name and key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// Each unkeyed breaker, and each tracked key. Keyed breakers with no tracked key appear as one
    /// closed entry without a key.
    pub breakers: Vec<Entry<BreakerSnapshot>>,
    /// Each retry throttle, and each key whose throttle is not full. Of several throttles with the
    /// same name and key, the one with the fewest tokens is listed.
    pub throttles: Vec<Entry<ThrottleSnapshot>>,
    /// Each failure handler.
    pub policies: Vec<Entry<PolicySnapshot>>,
    /// The last-good store of each wrapped service. A scheduler's nodes have none.
    pub stores: Vec<Entry<StoreSnapshot>>,
    /// Each scheduler.
    #[cfg(feature = "cycle")]
    pub schedulers: Vec<Entry<SchedulerSnapshot>>,
    /// Each other [`Component`](crate::component::Component) that has a status.
    pub components: Vec<Entry<Status>>,
    /// Up to 200 recent state changes, newest first. If a name has more than 20 entries, its
    /// entries are evicted before those of other names.
    pub recent: Vec<Arc<Notice>>,
    /// The number of changes of state that have been dropped from `recent`.
    pub dropped_event_count: u64,
}

/// One item of a list in a [`Snapshot`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry<T> {
    /// The name of the layer or handle.
    pub name: String,
    /// The key, for keyed state. A string is shown as it is, and any other key as `Debug` prints it.
    pub key: Option<String>,
    /// The state.
    pub status: T,
    /// The cause of the breaker's last trip or failed probe, or of the policy's last failed call.
    pub last_error: Option<String>,
}

impl Snapshot {
    pub(super) fn capture(registry: &RegistryInner) -> Self {
        let components = registry.list_components();
        let (recent, dropped_event_count) = {
            let history = registry.history.lock();
            (history.list_recent(), history.get_dropped_event_count())
        };
        let mut seen_stores = HashSet::new();
        let mut snapshot = Self {
            breakers: list_entries(filter_by_type::<ErasedGroup>(&components), |group| {
                group.upgrade().map(|group| group.list_snapshots()).unwrap_or_default()
            }),
            throttles: list_throttles(filter_by_type(&components)),
            policies: list_entries(filter_by_type::<PolicyCore>(&components), |core| {
                [(None, FailureHandler(core).snapshot())]
            }),
            stores: list_entries(filter_by_type::<StoreHandle>(&components), |store| {
                seen_stores.insert(store.get_store_address()).then(|| (None, store.take_snapshot()))
            }),
            #[cfg(feature = "cycle")]
            schedulers: list_entries(filter_by_type::<SchedulerState>(&components), |scheduler| {
                [(None, scheduler.take_snapshot())]
            }),
            components: list_entries(components, |component| {
                let whole = unwind::catch(|| component.snapshot()).unwrap_or_default();
                let keyed = unwind::catch(|| component.snapshot_keys()).unwrap_or_default();
                let keyed = keyed.into_iter().map(|(key, status)| (Some(key), status));
                let statuses = whole.map(|status| (None, status)).into_iter().chain(keyed);
                statuses
                    .map(move |(key, status)| (key, Status { kind: component.kind(), ..status }))
            }),
            recent,
            dropped_event_count,
        };
        add_last_errors(&mut snapshot.breakers, ErrorSource::Breaker, registry);
        add_last_errors(&mut snapshot.policies, ErrorSource::Policy, registry);
        snapshot
    }
}

/// Returns the sorted entries that `describe` yields, with their keys, for each of `components`.
fn list_entries<C: ?Sized, T, I: IntoIterator<Item = (Option<String>, T)>>(
    components: LabeledComponents<C>,
    mut describe: impl FnMut(Arc<C>) -> I,
) -> Vec<Entry<T>> {
    let to_entries = |(label, component): (Label, Arc<C>)| {
        describe(component).into_iter().map(move |(key, status)| Entry {
            name: label.name().to_owned(),
            key,
            status,
            last_error: None,
        })
    };
    let mut entries: Vec<_> = components.into_iter().flat_map(to_entries).collect();
    entries.sort_by(|left, right| (&left.name, &left.key).cmp(&(&right.name, &right.key)));
    entries
}

fn list_throttles(cores: LabeledComponents<RetryCore>) -> Vec<Entry<ThrottleSnapshot>> {
    let mut emptiest = BTreeMap::<_, Entry<ThrottleSnapshot>>::new();
    for entry in list_entries(cores, |core| core.list_throttles()) {
        let id = (entry.name.clone(), entry.key.clone());
        if emptiest.get(&id).is_none_or(|known| entry.status.tokens < known.status.tokens) {
            emptiest.insert(id, entry);
        }
    }
    emptiest.into_values().collect()
}

/// Calls write to the history, so it is locked for one entry at a time.
fn add_last_errors<T>(entries: &mut [Entry<T>], source: ErrorSource, registry: &RegistryInner) {
    for entry in entries {
        let id = (source, entry.name.clone(), entry.key.clone());
        entry.last_error = registry.history.lock().get_last_error(&id);
    }
}
