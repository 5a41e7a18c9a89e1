//! The calls that an open breaker rejects.

use std::fmt;

/// The maximum length of the text that lists the routes.
const MAX_BYTES: usize = 126;

/// The calls that an open breaker rejects: all calls, or only those to routes that are failing.
///
/// A route is shown as a method and the start of a path, such as `GET /v1/users/*`. The rest of the
/// path and the query are omitted, because they may contain identifiers or secrets. The breaker can
/// therefore cover less than the text says, for example only `/v1/users/13`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Coverage {
    /// The text is inline, so that snapshots and events stay `Copy`.
    text: [u8; MAX_BYTES],
    length: u8,
}

impl Coverage {
    pub(crate) const ALL: Self = Self { text: [0; MAX_BYTES], length: 0 };

    /// Creates the coverage that `routes` lists. Longer text is truncated.
    pub(crate) fn from_routes(routes: &str) -> Self {
        let length = routes.floor_char_boundary(MAX_BYTES);
        let mut text = [0; MAX_BYTES];
        text[..length].copy_from_slice(&routes.as_bytes()[..length]);
        Self { text, length: length as u8 }
    }

    /// Returns the failing routes, separated by commas, or `None` if all calls are covered.
    pub fn routes(&self) -> Option<&str> {
        str::from_utf8(&self.text[..self.length.into()]).ok().filter(|text| !text.is_empty())
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.routes().unwrap_or("all calls"))
    }
}

impl fmt::Debug for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Coverage({self})")
    }
}
