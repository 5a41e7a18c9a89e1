//! Exclusive ownership of component names.
//!
//! Outside its process, a component is identified by its name alone, so each name has one owner.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::error::config::ConfigError;
use crate::event::{is_alive, push_and_prune};

/// For each name, its owner followed by the components that wait for it, oldest first.
type OwnerQueues<T> = Mutex<HashMap<String, Vec<Weak<T>>>>;

type ReleaseCallback<T> = Box<dyn Fn(&str, Arc<T>) + Send + Sync>;

/// Maps names to the components that own them, without keeping those components alive.
pub(crate) struct NameRegistry<T: ?Sized>(Arc<OwnerQueues<T>>);

/// The owner of a name stores this guard. Dropping it offers the name to the newest waiter.
pub(crate) struct NameGuard<T: ?Sized> {
    name: String,
    queues: Arc<OwnerQueues<T>>,
    on_release: ReleaseCallback<T>,
}

impl<T: ?Sized> Default for NameRegistry<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: ?Sized> NameRegistry<T> {
    /// Makes `component` the owner of `name` until it is dropped. Returns `false` if `component`
    /// is already the owner. If another component is, queues `component` and returns an error.
    pub(crate) fn acquire(&self, name: &str, component: &Arc<T>) -> Result<bool, ConfigError> {
        let component = Arc::downgrade(component);
        let mut queues = self.0.lock();
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| queue.iter().any(is_alive));
        }
        let queue = queues.entry(name.to_owned()).or_default();
        match queue.first_mut() {
            None => queue.push(component),
            Some(owner) if !is_alive(owner) => *owner = component,
            Some(owner) if owner.ptr_eq(&component) => return Ok(false),
            Some(_) => {
                push_and_prune(queue, component, is_alive);
                let problem = format_args!(
                    "{name:?} is taken by another component; stored state requires unique names"
                );
                return Err(ConfigError::new("name", problem));
            }
        }
        Ok(true)
    }

    /// Like [`acquire`](Self::acquire), but returns a guard in place of `true`.
    ///
    /// Dropping the guard calls `on_release` with the newest live waiter, for which the callback
    /// must acquire the name. This supports a component whose replacement is created before it is
    /// dropped, such as a gRPC channel that reconnects.
    pub(crate) fn acquire_with_guard(
        &self,
        name: &str,
        component: &Arc<T>,
        on_release: impl Fn(&str, Arc<T>) + Send + Sync + 'static,
    ) -> Result<Option<NameGuard<T>>, ConfigError> {
        Ok(self.acquire(name, component)?.then(|| NameGuard {
            name: name.to_owned(),
            queues: self.0.clone(),
            on_release: Box::new(on_release),
        }))
    }

    #[cfg(feature = "redis")]
    pub(crate) fn get_owner(&self, name: &str) -> Option<Arc<T>> {
        self.0.lock().get(name)?.first()?.upgrade()
    }

    #[cfg(feature = "redis")]
    pub(crate) fn list_names(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }
}

impl<T: ?Sized> NameGuard<T> {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

impl<T: ?Sized> Drop for NameGuard<T> {
    fn drop(&mut self) {
        let find_newest_waiter =
            |queue: &Vec<Weak<T>>| queue.iter().skip(1).rev().find_map(Weak::upgrade);
        // A statement of its own releases the lock, which `on_release` acquires again.
        let next_owner = self.queues.lock().get(&self.name).and_then(find_newest_waiter);
        if let Some(next_owner) = next_owner {
            (self.on_release)(&self.name, next_owner);
        }
    }
}
