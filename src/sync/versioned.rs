//! A value that can be replaced through a shared reference while borrows of it exist.

use std::ops::Deref;
use std::sync::OnceLock;

/// A linked list of versions that dereferences to the newest. Older versions are retained until the
/// list is dropped, so use it only for values that are replaced a few times, while a layer is
/// configured.
pub(crate) struct Versioned<T> {
    value: T,
    next: OnceLock<Box<Self>>,
}

impl<T> Versioned<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value, next: OnceLock::new() }
    }

    /// Appends `value` as the newest version. Has no effect if a concurrent call replaces the same
    /// version first.
    #[cfg(feature = "http")]
    pub(crate) fn replace(&self, value: T) {
        let _ = self.get_newest().next.set(Box::new(Self::new(value)));
    }

    #[inline(always)]
    fn get_newest(&self) -> &Self {
        let mut version = self;
        while let Some(next) = version.next.get() {
            version = next;
        }
        version
    }
}

impl<T> Deref for Versioned<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.get_newest().value
    }
}
