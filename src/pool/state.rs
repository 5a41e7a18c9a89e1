//! The state that the clones of a pool share.

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::members::{Group, Member};
use super::statistics::Statistics;
use crate::event::Emitter;

pub(super) struct PoolState<E> {
    pub(super) members: ArcSwap<Members<E>>,
    /// Serializes the changes of `members`.
    update_lock: Mutex<()>,
    pub(super) statistics: Mutex<Statistics>,
    pub(super) events: Emitter,
}

pub(super) struct Members<E> {
    pub(super) primaries: Arc<Group<E>>,
    pub(super) backups: Arc<Group<E>>,
    /// The number of changes of the pool's members before this one.
    pub(super) generation: u64,
    /// The member that succeeded last, which a sample of a mostly failing pool would miss.
    pub(super) last_successful: Mutex<Weak<Member<E>>>,
}

/// The primary and the backup endpoints.
type Groups<E> = (Arc<Group<E>>, Arc<Group<E>>);

impl<E> Members<E> {
    fn new((primaries, backups): Groups<E>, generation: u64) -> Self {
        Self { primaries, backups, generation, last_successful: Mutex::default() }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Member<E>>> {
        self.primaries.all.iter().chain(&self.backups.all)
    }

    pub(super) fn count_active(&self) -> usize {
        self.primaries.active.len() + self.backups.active.len()
    }
}

impl<E> PoolState<E> {
    pub(super) fn new(events: Emitter) -> Self {
        let empty = Arc::new(Group::from_members(Vec::new()));
        Self {
            members: ArcSwap::from_pointee(Members::new((empty.clone(), empty), 0)),
            update_lock: Mutex::new(()),
            statistics: Mutex::default(),
            events,
        }
    }

    pub(super) fn set_primaries(&self, endpoints: IndexMap<String, E>) {
        self.update_members(|old| {
            (Arc::new(Group::new(endpoints, old.iter())), old.backups.clone())
        });
    }

    pub(super) fn set_backups(&self, endpoints: IndexMap<String, E>) {
        self.update_members(|old| {
            (old.primaries.clone(), Arc::new(Group::new(endpoints, old.iter())))
        });
    }

    /// Returns false if the pool has no endpoint `name`.
    pub(super) fn set_drained(&self, name: &str, is_drained: bool) -> bool {
        let mut is_known = false;
        self.update_members(|old| {
            for member in old.iter().filter(|member| member.name == name) {
                member.health.lock().is_drained = is_drained;
                is_known = true;
            }
            let rebuild = |group: &Group<E>| Arc::new(Group::from_members(group.all.clone()));
            (rebuild(&old.primaries), rebuild(&old.backups))
        });
        is_known
    }

    fn update_members(&self, update: impl FnOnce(&Members<E>) -> Groups<E>) {
        let guard = self.update_lock.lock();
        let old = self.members.load_full();
        self.members.store(Arc::new(Members::new(update(&old), old.generation + 1)));
        // Dropping an endpoint runs the user's code, so release the lock first.
        drop(guard);
        drop(old);
    }
}
