//! The route of a request: the part of a dependency that it calls.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;

/// The number of path segments that are distinguished. The rest of a path counts as one segment.
const MAX_DEPTH: usize = 8;
/// A longer name, or a name with a longer word, may be a token.
const MAX_NAME_BYTES: usize = 32;
const MAX_WORD_BYTES: usize = 15;

/// The method and target of a request.
#[derive(Clone, Copy, Debug)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub struct Route<'a> {
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    pub(crate) query: Option<&'a str>,
    /// True if `path` is the name of a gRPC method, which contains no data.
    pub(crate) is_static: bool,
}

/// What a call keeps of its request, so that its outcome can be attributed to a route.
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait AsRoute {
    /// Returns `None` if the request has no route.
    fn as_route(&self) -> Option<Route<'_>>;
}

/// A plain request has no route.
impl AsRoute for () {
    #[inline]
    fn as_route(&self) -> Option<Route<'_>> {
        None
    }
}

impl<'a> Route<'a> {
    fn segments(self) -> impl Iterator<Item = &'a str> {
        self.path.trim_start_matches('/').splitn(MAX_DEPTH, ['/'])
    }

    /// Returns a hash for each level of the route: the method, each longer prefix of the path, and
    /// the whole target. A query is a level below its path.
    pub(super) fn hash_levels(self) -> Vec<u64> {
        let mut levels = vec![compute_hash(self.method)];
        let mut segments = self.segments().chain(self.query).peekable();
        while let Some(segment) = segments.next() {
            let is_last = segments.peek().is_none();
            levels.push(compute_hash((levels.last(), segment, is_last)));
        }
        levels
    }

    /// Returns a hash that routes share if they differ only in identifiers and in the query.
    pub(crate) fn hash_template(self) -> u64 {
        let mut hasher = FixedState::default().build_hasher();
        hasher.write(self.method.as_bytes());
        for segment in self.segments() {
            let is_name = self.is_static || !is_identifier(segment);
            hasher.write(if is_name { segment.as_bytes() } else { b"/" });
            hasher.write_u8(0);
        }
        hasher.finish()
    }

    /// Returns the part of the route that is safe to log, such as `GET /api/v1/users/*`.
    ///
    /// That is the first name in the path, with any `api` or version segments before it. Later
    /// segments are omitted even if they look like names, because they may be user names or tokens.
    pub(super) fn to_label(self) -> String {
        if self.is_static {
            return self.path.to_owned();
        }
        let mut label = format!("{} ", self.method);
        let mut is_in_prefix = true;
        for segment in self.segments() {
            if !is_in_prefix || !is_name(segment) {
                return label + "/*";
            }
            label.extend(["/", segment]);
            is_in_prefix = matches!(segment.trim_end_matches(char::is_numeric), "api" | "v");
        }
        label
    }
}

/// Returns whether `segment` looks like a name from the source code, such as `orders` or `v2`.
fn is_name(segment: &str) -> bool {
    let name = segment.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_word = |word: &str| {
        word.len() <= MAX_WORD_BYTES && word.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    let has_only_words = name.len() <= MAX_NAME_BYTES && name.split(['-', '_']).all(is_word);
    has_only_words && !is_identifier(segment)
}

/// Returns whether `segment` has digits, other than one or two at the end of a name such as `v2`.
#[inline]
fn is_identifier(segment: &str) -> bool {
    let bytes = segment.as_bytes();
    let first_digit_index = bytes.iter().position(u8::is_ascii_digit);
    first_digit_index.is_some_and(|index| {
        bytes.len() - index > index.min(2) || !bytes[bytes.len() - 1].is_ascii_digit()
    })
}

pub(super) fn compute_hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::Route;

    #[test]
    fn a_label_has_only_the_first_name_of_a_path() {
        for (path, expected) in [
            ("/", "GET /"),
            ("/search", "GET /search"),
            ("/route7/1234", "GET /route7/*"),
            ("/users/alice/orders", "GET /users/*"),
            ("/api/v2/users/13", "GET /api/v2/users/*"),
            ("/v1/SECRET/send", "GET /v1/*"),
            ("/bot123:abc/send", "GET /*"),
            ("/13", "GET /*"),
            ("/deadbeef0123", "GET /*"),
        ] {
            let route = Route { method: "GET", path, query: Some("key=s"), is_static: false };
            assert_eq!(route.to_label(), expected);
        }
    }
}
