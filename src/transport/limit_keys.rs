//! The keys under which the limiters track an HTTP or gRPC request.

use std::sync::atomic::{AtomicU64, Ordering};

use http::Request;
use http::header::AUTHORIZATION;

use crate::breaker::Route;
use crate::limit::{Keys, hash_key};

/// The endings of the names of headers and query parameters that usually carry a credential.
const CREDENTIAL_SUFFIXES: [&str; 15] = [
    "auth",
    "authorization",
    "key",
    "token",
    "cookie",
    "secret",
    "session",
    "session-id",
    "session_id",
    "tenant",
    "tenant-id",
    "appid",
    "app_id",
    "client-id",
    "client_id",
];
/// Parts of the names of such fields that have a new value in each request.
const PER_REQUEST_WORDS: [&str; 5] = ["idempotency", "websocket", "page", "next", "continuation"];

/// A request extension that identifies the owner of the `Authorization` header, so that a learned
/// quota outlives a token refresh.
#[derive(Clone, Copy)]
pub(crate) struct AccountId(u64);

impl AccountId {
    /// Returns an ID that is unique in the process.
    pub(crate) fn generate() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(NEXT_ID.fetch_add(1, Ordering::Relaxed))
    }
}

/// Returns the keys of `request`. `destination` is the hash of its origin or custom key, and
/// `is_static` is true if its path is the name of a gRPC method.
///
/// A quota may belong to one credential or to one route, so each combination has its own.
#[inline]
pub(crate) fn compute_keys<B>(request: &Request<B>, destination: u64, is_static: bool) -> Keys {
    let uri = request.uri();
    let account_id = request.extensions().get().map(|&AccountId(id)| hash_key(id));
    let headers = request.headers().iter().filter(|(name, value)| match *name == AUTHORIZATION {
        true => account_id.is_none(),
        false => value.is_sensitive() || is_credential(name.as_str()),
    });
    let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
    let parameters = pairs.filter(|pair| pair.split('=').next().is_some_and(is_credential));
    // A sum does not depend on the order of the headers.
    let credentials =
        headers.map(|(_, value)| hash_key(value.as_bytes())).chain(parameters.map(hash_key));
    let account = credentials.chain(account_id).fold(destination, u64::wrapping_add);
    let route =
        Route { method: request.method().as_str(), path: uri.path(), query: None, is_static };
    Keys { destination, quota: account ^ route.hash_template(), is_scheduled: false }
}

#[inline]
fn is_credential(name: &str) -> bool {
    const ENDINGS: [u32; CREDENTIAL_SUFFIXES.len()] = {
        let mut endings = [0; _];
        let mut index = 0;
        while index < endings.len() {
            endings[index] = pack_ending(CREDENTIAL_SUFFIXES[index]);
            index += 1;
        }
        endings
    };
    // One comparison of integers excludes most names.
    ENDINGS.contains(&pack_ending(name)) && has_credential_suffix(name)
}

/// Returns the last three bytes of `name` in lower case, or 0 if it is shorter.
#[inline]
const fn pack_ending(name: &str) -> u32 {
    let [.., first, second, third] = *name.as_bytes() else { return 0 };
    u32::from_le_bytes([first, second, third, 0]) | 0x20_20_20
}

fn has_credential_suffix(name: &str) -> bool {
    let strip_suffix = |suffix: &&str| {
        let (prefix, ending) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
        ending.eq_ignore_ascii_case(suffix).then_some(prefix)
    };
    CREDENTIAL_SUFFIXES.iter().find_map(strip_suffix).is_some_and(|prefix| {
        prefix.is_empty() || !PER_REQUEST_WORDS.iter().any(|word| prefix.contains(word))
    })
}
