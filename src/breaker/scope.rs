//! Selects the breaker for a request.

use std::sync::Arc;
use std::time::Duration;

use super::group::{Group, HasGroup};
use super::handle::CircuitBreaker;
use super::keyed::CircuitBreakers;
use crate::service::dispatch::opaque_debug;
use crate::sync::bounded_map::Key;

/// Selects the breaker for a request of type `Req`.
#[diagnostic::on_unimplemented(
    message = "the breaker's key function does not take a `&{Req}`",
    note = "pass `CircuitBreakerLayer::keyed` a closure that takes the service's request type"
)]
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait Scope<Req>: HasGroup {
    /// Returns the key of the breaker for `request`.
    fn key(&self, request: &mut Req) -> Self::Key;

    /// Returns what a call keeps of `request`.
    fn route(&self, request: &Req) -> Self::Route;

    /// Returns the time that the deadline of `request` leaves for waiting at an open breaker.
    fn get_timeout(&self, _request: &Req) -> Duration {
        Duration::MAX
    }

    /// Tells the inner layers that `request` has `waited` for part of its timeout.
    fn record_wait(&self, _request: &mut Req, _waited: Duration) {}

    /// Returns the breaker if it is the same for all requests, and therefore known in `poll_ready`.
    #[inline]
    fn get_unkeyed_breaker(&self) -> Option<&CircuitBreaker> {
        None
    }
}

impl HasGroup for CircuitBreaker {
    type Key = ();
    type Route = ();

    #[inline]
    fn group(&self) -> &Group<()> {
        &self.0
    }
}

impl<Req> Scope<Req> for CircuitBreaker {
    #[inline]
    fn key(&self, _: &mut Req) {}

    #[inline]
    fn route(&self, _: &Req) {}

    #[inline]
    fn get_unkeyed_breaker(&self) -> Option<&CircuitBreaker> {
        Some(self)
    }
}

impl<K: Key> HasGroup for CircuitBreakers<K> {
    type Key = K;
    type Route = ();

    #[inline]
    fn group(&self) -> &Group<K> {
        &self.0
    }
}

/// The type parameter of a keyed breaker layer, which maps each `Req` to the breaker of a key `K`.
pub struct ByKey<Req, K> {
    pub(super) breakers: CircuitBreakers<K>,
    pub(super) key_fn: Arc<dyn Fn(&Req) -> K + Send + Sync>,
}

impl<Req, K: Key> HasGroup for ByKey<Req, K> {
    type Key = K;
    type Route = ();

    #[inline]
    fn group(&self) -> &Group<K> {
        self.breakers.group()
    }
}

impl<Req, K: Key> Scope<Req> for ByKey<Req, K> {
    #[inline]
    fn key(&self, request: &mut Req) -> K {
        (self.key_fn)(request)
    }

    #[inline]
    fn route(&self, _: &Req) {}
}

impl<Req, K> Clone for ByKey<Req, K> {
    fn clone(&self) -> Self {
        Self { breakers: self.breakers.clone(), key_fn: self.key_fn.clone() }
    }
}

opaque_debug!(ByKey<Req, K>);
