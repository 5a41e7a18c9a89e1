//! The named handle of a pool.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use super::health::EndpointState;
use super::members::Member;
use super::state::PoolState;
use crate::event::{Emitter, Event};

/// A load balancer over the replicas of one dependency. Clones share their state.
///
/// Each attempt goes to an endpoint with little load, a low latency and recent successes. A retry
/// goes immediately to an endpoint that the call has not tried.
///
/// | `E` | Use the pool with |
/// |---|---|
/// | `http::Uri` | `with_pool` on `HttpLayer` or `ReqwestLayer` |
/// | a tonic `Channel` | `GrpcLayer::layer_pool` |
/// | any Tower service | [`service`](Self::service) |
///
/// ```
/// use tower::BoxError;
/// use tower_ballast::{EndpointPool, Pipeline};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let pool = EndpointPool::new("database", [("a", "db-a:5432"), ("b", "db-b:5432")]);
/// pool.drain("a");
///
/// let pipeline = Pipeline::new("database");
/// let selected = pipeline.run_on(&pool, |address| async move { Ok::<_, BoxError>(address) }).await?;
/// assert_eq!(selected, "db-b:5432");
/// # Ok(()) }
/// ```
#[doc(alias("load balancer", "failover"))]
pub struct EndpointPool<E>(pub(super) Arc<PoolState<E>>);

/// The state of one endpoint at one point in time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EndpointSnapshot {
    /// The name of the endpoint.
    pub name: String,
    /// Whether the endpoint receives calls.
    pub state: EndpointState,
    /// True if the endpoint is a backup.
    pub is_backup: bool,
    /// The number of attempts in flight to the endpoint.
    pub in_flight: u32,
    /// The endpoint's recent latency, as a multiple of the pool's latency.
    pub slowdown: f64,
}

impl<E: Send + Sync + 'static> EndpointPool<E> {
    /// Creates a pool from `(name, endpoint)` pairs, as in [`set_endpoints`](Self::set_endpoints).
    /// The names appear in errors, events and logs.
    pub fn new(
        name: impl Into<String>,
        endpoints: impl IntoIterator<Item = (impl Into<String>, E)>,
    ) -> Self {
        let state = Arc::new(PoolState::new(Emitter::new(name)));
        state.set_primaries(collect_endpoints(endpoints));
        state.events.attach(Arc::downgrade(&state));
        Self(state)
    }
}

impl<E> EndpointPool<E> {
    /// Adds backup endpoints. See [`set_backups`](Self::set_backups).
    #[must_use]
    pub fn with_backups(self, endpoints: impl IntoIterator<Item = (impl Into<String>, E)>) -> Self {
        self.set_backups(endpoints);
        self
    }

    /// Replaces the primary endpoints. A name that the pool already has keeps its state, and
    /// attempts in flight continue. If a name is repeated, its last value applies.
    pub fn set_endpoints(&self, endpoints: impl IntoIterator<Item = (impl Into<String>, E)>) {
        self.0.set_primaries(collect_endpoints(endpoints));
    }

    /// Replaces the backup endpoints, which receive calls only while the primary ones cannot serve
    /// them.
    pub fn set_backups(&self, endpoints: impl IntoIterator<Item = (impl Into<String>, E)>) {
        self.0.set_backups(collect_endpoints(endpoints));
    }

    /// Sends no further attempt to the endpoint `name`, until [`undrain`](Self::undrain) is called or
    /// the endpoint leaves the pool. Returns false if there is no such endpoint.
    pub fn drain(&self, name: &str) -> bool {
        self.0.set_drained(name, true)
    }

    /// Reverses [`drain`](Self::drain). Returns false if there is no endpoint `name`.
    pub fn undrain(&self, name: &str) -> bool {
        self.0.set_drained(name, false)
    }

    /// Returns the state of each endpoint, with the primary ones first.
    pub fn snapshot(&self) -> Vec<EndpointSnapshot> {
        self.0.list_snapshots()
    }

    /// Calls `listener` when an endpoint starts to fail or recovers.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.0.events.subscribe(listener);
    }

    /// Returns the name of the first endpoint that satisfies `predicate`.
    #[cfg(feature = "http")]
    pub(crate) fn find_endpoint_name(&self, predicate: impl Fn(&E) -> bool) -> Option<String> {
        let members = self.0.members.load();
        members.iter().find(|member| predicate(&member.value)).map(|member| member.name.clone())
    }

    pub(crate) fn emitter(&self) -> &Emitter {
        &self.0.events
    }
}

impl<E> PoolState<E> {
    pub(super) fn list_snapshots(&self) -> Vec<EndpointSnapshot> {
        let members = self.members.load();
        let take_snapshot = |(index, member): (usize, &Arc<Member<E>>)| {
            let health = member.health.lock();
            EndpointSnapshot {
                name: member.name.clone(),
                state: health.state(),
                is_backup: index >= members.primaries.all.len(),
                in_flight: health.in_flight_count,
                slowdown: health.slowdown(),
            }
        };
        members.iter().enumerate().map(take_snapshot).collect()
    }
}

fn collect_endpoints<E>(
    endpoints: impl IntoIterator<Item = (impl Into<String>, E)>,
) -> IndexMap<String, E> {
    endpoints.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

impl<E> Clone for EndpointPool<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E> fmt::Debug for EndpointPool<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointPool")
            .field("name", &self.0.events.label().name())
            .finish_non_exhaustive()
    }
}
