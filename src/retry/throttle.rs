//! Token buckets that limit retries across calls.

use std::sync::Arc;

use crate::error::config::{ConfigError, require, require_nonzero_count};
use crate::error::label::format_key_unquoted;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use crate::sync::bounded_map::{BoundedMap, DEFAULT_CAPACITY, Key};

/// One token in fixed-point units. Integer arithmetic keeps 10 × 0.6 at exactly 6.
const TOKEN: u64 = 1_000_000;

/// A token bucket that successes fill and retries drain, so that retries cannot multiply the load
/// on a failing dependency. The bucket starts full and never rejects a first attempt.
///
/// ```
/// use tower_ballast::{RetryBudget, Throttle};
///
/// // Allow a burst of 50 retries, and then one retry for every 10 successes.
/// let throttle = Throttle::new(0.1, 50);
/// let budget = RetryBudget::network().to_builder().throttle(throttle).build()?;
/// # Ok::<(), tower_ballast::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throttle {
    pub(crate) earn: f64,
    pub(crate) capacity: u32,
    /// Selects the rule of gRPC's service config: each failure removes a token, and retries stop at
    /// half of `capacity`. Only the protocol can detect a success, so the protocol adds the tokens.
    pub(crate) counts_failures: bool,
}

impl Throttle {
    /// Each success adds `earn` tokens, up to `capacity`. Each retry costs one token.
    pub const fn new(earn: f64, capacity: u32) -> Self {
        Self { earn, capacity, counts_failures: false }
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let earn = self.earn;
        require(earn.is_finite() && earn >= 0.0, "earn", "a finite number of at least 0", earn)?;
        require_nonzero_count("capacity", self.capacity)
    }

    /// Returns `capacity` in the fixed-point units of [`TOKEN`].
    fn get_scaled_capacity(&self) -> u64 {
        u64::from(self.capacity) * TOKEN
    }
}

/// The state of a [`Throttle`]. It stores the withdrawn amount, not the balance, so that `is_full`
/// needs no settings and a successful call only reads a full bucket.
#[derive(Debug, Default)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub struct Bucket {
    withdrawn: AtomicU64,
}

impl Bucket {
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.withdrawn.load(Relaxed) == 0
    }

    /// Adds the tokens for one success. If `throttle` is `None`, refills the bucket completely.
    pub(crate) fn deposit(&self, throttle: Option<Throttle>) {
        let (amount, limit) = throttle.map_or((0, 0), |throttle| {
            ((throttle.earn * TOKEN as f64).round() as u64, throttle.get_scaled_capacity())
        });
        // `capacity` may have been lowered since the tokens were withdrawn.
        let refill = |withdrawn: u64| Some(withdrawn.min(limit).saturating_sub(amount));
        let _ = self.withdrawn.try_update(Relaxed, Relaxed, refill);
    }

    /// Returns the number of available tokens.
    pub(crate) fn get_token_count(&self, throttle: Throttle) -> f64 {
        throttle.get_scaled_capacity().saturating_sub(self.withdrawn.load(Relaxed)) as f64
            / TOKEN as f64
    }

    /// Removes one token for a failure, saturating at an empty bucket.
    pub(crate) fn drain(&self, throttle: Throttle) {
        let drain = |withdrawn: u64| Some((withdrawn + TOKEN).min(throttle.get_scaled_capacity()));
        let _ = self.withdrawn.try_update(Relaxed, Relaxed, drain);
    }

    /// Returns whether a retry is allowed, and withdraws its token. With `counts_failures`, the
    /// failure has already removed the token.
    pub(super) fn try_withdraw(&self, throttle: Throttle) -> bool {
        if throttle.counts_failures {
            return self.withdrawn.load(Relaxed) < throttle.get_scaled_capacity() / 2;
        }
        let withdraw = |withdrawn| {
            Some(withdrawn + TOKEN).filter(|&withdrawn| withdrawn <= throttle.get_scaled_capacity())
        };
        self.withdrawn.try_update(Relaxed, Relaxed, withdraw).is_ok()
    }
}

/// The purpose of a lookup in [`KeyedBuckets`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub enum Lookup {
    /// Returns the bucket only if it exists and is not full, so that a success can refill it.
    IfDepleted,
    /// Creates the bucket if necessary, so that a retry can withdraw from it.
    OrCreate,
}

/// One bucket for each key that has had a retry. At the key limit, the buckets with the most tokens
/// are evicted.
pub(crate) struct KeyedBuckets<K> {
    buckets: BoundedMap<K, Bucket>,
    /// False until the first retry, so that calls can skip computing their key.
    has_buckets: AtomicBool,
}

impl<K: Key> KeyedBuckets<K> {
    pub(crate) fn new() -> Self {
        Self { buckets: BoundedMap::new(), has_buckets: AtomicBool::new(false) }
    }

    #[inline]
    pub(crate) fn get(&self, key: impl FnOnce() -> K, lookup: Lookup) -> Option<Arc<Bucket>> {
        if lookup == Lookup::IfDepleted {
            let key = self.has_buckets.load(Relaxed).then(key)?;
            return self
                .buckets
                .read(&key, |bucket| bucket.filter(|bucket| !bucket.is_full()).cloned());
        }
        let key = key();
        self.buckets.read(&key, |bucket| bucket.cloned()).or_else(|| {
            self.has_buckets.store(true, Relaxed);
            let withdrawn = |bucket: &Bucket| Some(bucket.withdrawn.load(Relaxed));
            self.buckets.get_or_insert(&key, DEFAULT_CAPACITY, withdrawn, |_| true, Bucket::default)
        })
    }
}

/// [`KeyedBuckets`] with the key type erased.
pub(crate) trait DynBuckets: Send + Sync {
    /// Returns each bucket that is not full, with its key as text.
    fn list_depleted(&self) -> Vec<(Option<String>, Arc<Bucket>)>;
}

impl<K: Key> DynBuckets for KeyedBuckets<K> {
    fn list_depleted(&self) -> Vec<(Option<String>, Arc<Bucket>)> {
        let list_depleted =
            self.buckets.entries().into_iter().filter(|(_, bucket)| !bucket.is_full());
        list_depleted.map(|(key, bucket)| (format_key_unquoted(&key), bucket)).collect()
    }
}
