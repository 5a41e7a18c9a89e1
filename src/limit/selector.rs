//! Selects the limits that apply to a request.

use std::fmt::Debug;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, LazyLock};

use foldhash::quality::RandomState;

use crate::error::label::format_key_unquoted;
use crate::service::dispatch::opaque_debug;

/// The hashes that identify the limits of a request. A limiter stores no other part of a key.
#[derive(Clone, Copy, Debug, Default)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub struct Keys {
    /// The key of a fixed rate and of a concurrency limit.
    pub(crate) destination: u64,
    /// The key of a learned rate, if there is no fixed rate.
    pub(crate) quota: u64,
    /// True if the server has named the exact time of this attempt, so that it is not paced.
    pub(crate) is_scheduled: bool,
}

/// Returns the hash of `key`. The seed is random, and the same for all layers that share a limiter.
#[inline]
pub(crate) fn hash_key(key: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(key)
}

/// Selects the limits for a request of type `Req`.
#[diagnostic::on_unimplemented(message = "the limiter's key function does not take a `&{Req}`")]
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait Selector<Req> {
    /// Returns the keys of `request`.
    fn get_keys(&self, request: &mut Req) -> Keys;

    /// Returns the text that identifies the key of `request` in errors and events.
    fn describe_key(&self, request: &mut Req) -> Option<String>;
}

/// A type parameter of a limiter's layer: all requests share one limit.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Unkeyed;

impl<Req> Selector<Req> for Unkeyed {
    #[inline]
    fn get_keys(&self, _: &mut Req) -> Keys {
        Keys::default()
    }

    fn describe_key(&self, _: &mut Req) -> Option<String> {
        None
    }
}

/// A type parameter of a limiter's layer: each `Req` has the limit of a key `K`.
pub struct KeyFn<Req, K> {
    pub(super) key_fn: Arc<dyn Fn(&Req) -> K + Send + Sync>,
}

impl<Req, K: Hash + Debug> Selector<Req> for KeyFn<Req, K> {
    #[inline]
    fn get_keys(&self, request: &mut Req) -> Keys {
        let hash = hash_key((self.key_fn)(request));
        Keys { destination: hash, quota: hash, is_scheduled: false }
    }

    fn describe_key(&self, request: &mut Req) -> Option<String> {
        format_key_unquoted(&(self.key_fn)(request))
    }
}

impl<Req, K> Clone for KeyFn<Req, K> {
    fn clone(&self) -> Self {
        Self { key_fn: self.key_fn.clone() }
    }
}

opaque_debug!(KeyFn<Req, K>);
