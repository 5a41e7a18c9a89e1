//! Typed names for the values and commands on the blackboard.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

/// Names a value or a command of type `T` on the blackboard.
///
/// A value can be read until its writer replaces it or it expires. A command is queued, and each
/// reader receives it at most once.
///
/// ```
/// use tower_ballast::cycle::Key;
///
/// const SPEED: Key<f64> = Key::new("speed");
/// const PAYMENT: Key<u64> = Key::command("payment");
/// let wheels: Vec<Key<f64>> = (0..4).map(|index| Key::named(format!("wheel.{index}"))).collect();
/// ```
pub struct Key<T> {
    name: KeyName,
    is_command: bool,
    value_type: PhantomData<fn() -> T>,
}

impl<T> Key<T> {
    /// Creates the key of a value. Use it to define a constant.
    pub const fn new(name: &'static str) -> Self {
        Self::from_name(KeyName::Static(name), false)
    }

    /// Creates the key of a value, with a name that is built at run time.
    pub fn named(name: impl Into<String>) -> Self {
        Self::from_name(KeyName::Shared(name.into().into()), false)
    }

    /// Creates the key of a command, for an action that must not be repeated.
    ///
    /// Each `Tick::write` queues one command. A reader receives one command per run, oldest first,
    /// and that run is not retried. A command is never served as a last-good value.
    pub const fn command(name: &'static str) -> Self {
        Self::from_name(KeyName::Static(name), true)
    }

    /// Creates the key of a [`command`](Self::command), with a name that is built at run time.
    pub fn named_command(name: impl Into<String>) -> Self {
        Self::from_name(KeyName::Shared(name.into().into()), true)
    }

    /// Returns the name.
    pub fn name(&self) -> &str {
        &self.name
    }

    const fn from_name(name: KeyName, is_command: bool) -> Self {
        Self { name, is_command, value_type: PhantomData }
    }

    pub(crate) fn clone_name(&self) -> KeyName {
        self.name.clone()
    }

    pub(crate) fn is_command(&self) -> bool {
        self.is_command
    }
}

impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        Self::from_name(self.clone_name(), self.is_command)
    }
}

impl<T> fmt::Debug for Key<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.name()).finish()
    }
}

/// The name of a key. Cloning it does not allocate.
#[derive(Clone, Debug)]
pub(crate) enum KeyName {
    Static(&'static str),
    Shared(Arc<str>),
}

impl Deref for KeyName {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Static(name) => name,
            Self::Shared(name) => name,
        }
    }
}
