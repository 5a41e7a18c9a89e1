//! A setting that can be replaced while calls read it.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::sync::OnceLock;

/// A value that can be replaced atomically. Until the first `set`, `get` writes no shared memory.
pub(crate) struct Reloadable<T> {
    /// The value that was passed to `new`.
    pub(crate) first: T,
    replaced: OnceLock<ArcSwap<T>>,
}

impl<T: Copy> Reloadable<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { first: value, replaced: OnceLock::new() }
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> T {
        self.replaced.get().map_or(self.first, |current| **current.load())
    }

    /// Returns whether `set` has been called.
    #[cfg(feature = "serde")]
    pub(crate) fn is_replaced(&self) -> bool {
        self.replaced.get().is_some()
    }

    pub(crate) fn set(&self, value: T) {
        self.replaced.get_or_init(|| ArcSwap::from_pointee(value)).store(Arc::new(value));
    }
}

#[cfg(all(test, ballast_loom))]
mod models {
    use super::*;
    use crate::sync::model::{check, race};

    #[test]
    fn initial_value_is_never_read_after_set_and_no_update_is_lost() {
        fn set_and_get(setting: &Reloadable<u8>, value: u8) -> u8 {
            setting.set(value);
            setting.get()
        }

        check(|| {
            let setting = Arc::new(Reloadable::new(0));
            let observed = race(
                &setting,
                |setting| set_and_get(setting, 1),
                |setting| set_and_get(setting, 2),
            );
            // The thread that wrote last has read its own value.
            assert!(
                matches!((observed, setting.get()), ((1, 1 | 2), 1) | ((1 | 2, 2), 2)),
                "{observed:?}"
            );
            assert_eq!(set_and_get(&setting, 3), 3);
        });
    }
}
