//! Identifies the component and the key that an error or an event refers to.

use std::fmt;
use std::sync::Arc;

use crate::sync::sharded_arc::ShardedArc;
use crate::sync::unwind;

/// The length at which a formatted key is truncated, because a key may come from a request.
const MAX_KEY_BYTES: usize = 256;

/// The name of a breaker, node or layer, and optionally one of its keys.
#[derive(Clone, Debug)]
pub(crate) enum Label {
    /// Only the first clone on each thread allocates.
    Component(ShardedArc<Box<str>>),
    /// It is not sharded, because there may be thousands of keys.
    Key(Arc<KeyLabel>),
}

#[derive(Debug)]
pub(crate) struct KeyLabel {
    name: Box<str>,
    key: Option<Box<str>>,
}

impl Label {
    pub(crate) fn new(name: impl Into<String>) -> Self {
        Self::Component(ShardedArc::new(name.into().into()))
    }

    /// Returns a label with the same name and the `Debug` output of `key`.
    pub(crate) fn with_key(&self, key: &dyn fmt::Debug) -> Self {
        let key = format_key(key).map(Into::into);
        Self::Key(Arc::new(KeyLabel { name: self.name().into(), key }))
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Component(name) => name,
            Self::Key(label) => &label.name,
        }
    }

    pub(crate) fn key(&self) -> Option<&str> {
        match self {
            Self::Component(_) => None,
            Self::Key(label) => label.key.as_deref(),
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.name())?;
        self.key().map_or(Ok(()), |key| write!(f, " for {key}"))
    }
}

/// Returns the truncated `Debug` output of `key`, or `None` if `key` is the empty string, which is
/// the key of a whole channel.
fn format_key(key: &dyn fmt::Debug) -> Option<String> {
    let mut key = unwind::catch(|| format!("{key:?}")).unwrap_or_default();
    key.truncate(key.floor_char_boundary(MAX_KEY_BYTES));
    (key != r#""""#).then_some(key)
}

/// Formats `key` as operators read and enter it: the `Debug` output without enclosing quotes.
pub(crate) fn format_key_unquoted(key: &dyn fmt::Debug) -> Option<String> {
    format_key(key).map(|key| strip_quotes(&key).to_owned())
}

/// Removes the enclosing quotes from the `Debug` output of a string, unless it contains escapes.
pub(crate) fn strip_quotes(formatted: &str) -> &str {
    let inner = formatted.strip_circumfix('"', '"');
    inner.filter(|inner| !inner.contains(['\\', '"'])).unwrap_or(formatted)
}
