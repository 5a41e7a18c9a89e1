//! Counts concurrent probes. The breakers of the monitored keys cannot close during a fault phase,
//! so each call that they admit is a probe.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use tower::Service;
use tower_ballast::{BreakerConfig, CircuitBreakers, CircuitState, Class, Error};

use crate::dependency::{FaultProfile, Key, Request, Response};

/// The `max_probes` of each monitored key, indexed by key.
const LIMITS: [u32; 4] = [1, 1, 2, 3];
pub const MONITORED_KEY_COUNT: Key = LIMITS.len() as Key;

/// Returns whether failures of `key` are hidden from the breaker. A failed probe starts a new
/// half-open period while earlier probes may still be in flight. If `max_probes` exceeds 1, hiding
/// failures makes one half-open period last for the whole fault phase.
pub fn hides_failures(key: Key) -> bool {
    key < MONITORED_KEY_COUNT && LIMITS[key as usize] > 1
}

#[derive(Default)]
struct Gauge {
    now: AtomicU32,
    peak: AtomicU32,
}

#[derive(Clone, Default)]
pub struct Probes([Arc<Gauge>; LIMITS.len()]);

impl Probes {
    /// Sets a new random cooldown for the monitored `key`.
    pub fn configure(breakers: &CircuitBreakers<Key>, key: Key, random: &mut Rng) {
        let config = BreakerConfig::builder()
            .cooldown(Duration::from_micros(random.u64(1..1000)))
            .max_probes(LIMITS[key as usize])
            .probe_timeout(Duration::MAX)
            .success_threshold(u32::MAX);
        breakers.override_config(&key, config.build().unwrap());
    }

    pub fn trip(&self, breakers: &CircuitBreakers<Key>, random: &mut Rng) {
        for key in 0..MONITORED_KEY_COUNT {
            Self::configure(breakers, key, random);
            while breakers.state(&key) == CircuitState::Closed {
                breakers.try_acquire(key).unwrap().record(Class::Transient);
            }
        }
    }

    /// Checks the probe counts, and allows the breakers to close. A leaked probe slot still
    /// prevents its breaker from closing.
    pub fn assert_within_limits_and_release(&self, breakers: &CircuitBreakers<Key>) {
        for ((key, gauge), limit) in (0..).zip(&self.0).zip(LIMITS) {
            let peak = gauge.peak.load(SeqCst);
            assert!(peak <= limit, "key {key} had {peak} probes at once, not {limit}");
            assert_eq!(gauge.now.load(SeqCst), 0);
            let config = BreakerConfig::builder().cooldown(Duration::from_millis(1)).max_probes(1);
            breakers.override_config(&key, config.build().unwrap());
        }
    }

    pub fn assert_limits_were_reached(&self) {
        assert_eq!(
            self.0.each_ref().map(|gauge| gauge.peak.load(SeqCst)),
            LIMITS,
            "a probe limit was not reached"
        );
    }
}

struct InFlightGuard(Arc<Gauge>);

impl InFlightGuard {
    fn begin(gauge: &Arc<Gauge>) -> Self {
        gauge.peak.fetch_max(gauge.now.fetch_add(1, SeqCst) + 1, SeqCst);
        Self(gauge.clone())
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, SeqCst);
    }
}

/// Counts in-flight probes. This service is the direct inner service of the breaker.
#[derive(Clone)]
pub struct ProbeCounter<S>(pub S, pub Probes);

impl<S> Service<Request> for ProbeCounter<S>
where
    S: Service<Request, Response = Response, Error = Error, Future: Send + 'static>,
{
    type Response = Response;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let Request { key, id, fault_profile, .. } = request;
        let is_probe =
            key < MONITORED_KEY_COUNT && matches!(fault_profile, FaultProfile::Random { .. });
        let probe = is_probe.then(|| InFlightGuard::begin(&self.1.0[key as usize]));
        let future = self.0.call(request);
        Box::pin(async move {
            let _guard = probe;
            match future.await {
                Err(_) if is_probe && hides_failures(key) => Ok(Response { key, id }),
                outcome => outcome,
            }
        })
    }
}
