//! The components, and random changes to their settings and endpoints at run time.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceBuilder};
use tower_ballast::registry::Registry;
use tower_ballast::*;

use super::replica::Replica;
use crate::common::ms;
use crate::dependency::{Fault, Key, Request, Response};
use crate::harness::Clock;

/// The keys below this value are always in use.
pub const PERMANENT_KEY_COUNT: Key = 4;
pub const MAX_ATTEMPTS: u32 = 4;
const BREAKER_CAPACITY: usize = 32;
/// The endpoint names below this value return to the pool. Other names are used once.
const REUSED_NAME_COUNT: u64 = 10;

pub type Client = BoxCloneSyncService<Request, Response, Error>;

pub struct Stack {
    pub clock: Clock,
    /// The number of calls in all fault phases so far.
    pub calls: Arc<AtomicU64>,
    /// `breakers` around `pool`, without and with hedging.
    pub clients: [Client; 2],
    pub pipeline: Pipeline,
    pub breakers: CircuitBreakers<Key>,
    /// Each endpoint is a `Replica` inside `rate_limiter` and `adaptive_limit`.
    pub pool: EndpointPool<Client>,
    pub rate_limiter: RateLimiter,
    pub adaptive_limit: AdaptiveLimit,
    pub registry: Registry,
    /// The number of events for each component name and event name.
    pub event_counts: Arc<Mutex<BTreeMap<(&'static str, &'static str), u64>>>,
    retry: RetryBudgetLayer,
    load: Arc<()>,
}

impl Stack {
    pub fn new(clock: Clock, calls: Arc<AtomicU64>) -> Self {
        let breakers =
            CircuitBreakers::with_capacity("breaker", BreakerConfig::network(), BREAKER_CAPACITY)
                .unwrap();
        let pool = EndpointPool::new("pool", Vec::<(String, Client)>::new());
        let retry = RetryBudgetLayer::new(RetryBudget::network()).classifier(create_classifier());
        let breaker_layer = CircuitBreakerLayer::keyed(breakers.clone(), get_key);
        let services = [pool.service_with(&retry), pool.service_with(&retry).hedged()];
        // A learned rate takes at least 15 s to expire, which is too long in real time.
        let pipeline_rate = RateConfig::builder().adaptive(clock == Clock::Paused);
        let pipeline_limit = LimitConfig::builder().max_concurrency(8).max_waiters(16);
        let stack = Self {
            clock,
            calls,
            clients: services.map(|service| Client::new(breaker_layer.layer(service))),
            pipeline: Pipeline::new("pipeline")
                .classify(|error: &Error| {
                    error.downcast_ref().map_or(error.class().into(), classify_fault)
                })
                .rate_limit(pipeline_rate.build().unwrap())
                .adaptive_limit(pipeline_limit.build().unwrap()),
            breakers,
            pool,
            rate_limiter: RateLimiter::adaptive("rate"),
            adaptive_limit: AdaptiveLimit::new("concurrency", LimitConfig::default()),
            registry: Registry::new(),
            event_counts: Arc::default(),
            retry,
            load: Arc::default(),
        };
        stack.registry.register(&stack.rate_limiter).register(&stack.adaptive_limit);
        stack.registry.register(&stack.pipeline);
        stack.breakers.subscribe(stack.create_listener("breaker"));
        stack.pool.subscribe(stack.create_listener("pool"));
        stack.rate_limiter.subscribe(stack.create_listener("rate"));
        stack.adaptive_limit.subscribe(stack.create_listener("concurrency"));
        stack.pipeline.subscribe(stack.create_listener("pipeline"));
        stack
    }

    fn create_listener(&self, name: &'static str) -> impl Fn(&Event<'_>) + Send + Sync + use<> {
        let counts = self.event_counts.clone();
        move |event| *counts.lock().unwrap().entry((name, event.kind.name())).or_default() += 1
    }

    /// Returns a `Replica` inside both limiters.
    pub fn create_endpoint(&self, is_broken: bool) -> Client {
        let rate = RateLimiterLayer::keyed(self.rate_limiter.clone(), get_key);
        let concurrency = AdaptiveLimitLayer::keyed(self.adaptive_limit.clone(), get_key);
        let builder = ServiceBuilder::new()
            .layer(rate.classifier(create_classifier()))
            .layer(concurrency.classifier(create_classifier()));
        Client::new(builder.service(Replica { is_broken, load: self.load.clone() }))
    }

    fn generate_endpoints(&self, count: usize, random: &mut Rng) -> Vec<(String, Client)> {
        let generate_endpoint = |_| {
            let name = if random.bool() { random.u64(..REUSED_NAME_COUNT) } else { random.u64(..) };
            (name.to_string(), self.create_endpoint(random.u8(..5) == 0))
        };
        (0..count).map(generate_endpoint).collect()
    }

    pub fn set_budget(&self, budget: RetryBudget) {
        self.retry.set_budget(budget);
        self.pipeline.set_budget(budget);
    }

    pub fn randomize_settings(&self, random: &mut Rng) {
        self.set_budget(generate_budget(self.clock, random));
        self.rate_limiter.set_config(generate_rate_config(random));
        self.adaptive_limit.set_config(generate_limit_config(random));
        self.pool.set_endpoints(self.generate_endpoints(random.usize(1..10), random));
    }

    pub fn change_random_setting(&self, random: &mut Rng) {
        let (name, key) = (random.u64(..REUSED_NAME_COUNT), random.u64(..PERMANENT_KEY_COUNT));
        match random.u8(..12) {
            0 | 1 => self.set_budget(generate_budget(self.clock, random)),
            2 => self.rate_limiter.set_config(generate_rate_config(random)),
            3 => self.adaptive_limit.set_config(generate_limit_config(random)),
            4 if random.u8(..8) == 0 => {
                self.pool.set_backups(self.generate_endpoints(0, random));
                self.pool.set_endpoints(self.generate_endpoints(0, random));
            }
            4 | 5 => self.pool.set_endpoints(self.generate_endpoints(random.usize(1..10), random)),
            6 => self.pool.set_backups(self.generate_endpoints(random.usize(..3), random)),
            7 => _ = self.pool.drain(&name.to_string()),
            8 => _ = self.pool.undrain(&name.to_string()),
            9 => self.breakers.set_config(generate_breaker_config(self.clock, random)),
            10 if random.u8(..4) == 0 => self.breakers.force_open(&key),
            _ => self.breakers.reset(&key),
        }
    }

    /// Asserts that no attempt is in flight and no call waits at a limiter.
    pub fn assert_is_idle(&self) {
        assert_eq!(Arc::weak_count(&self.load), 0, "an attempt outlives its call");
        let endpoints = self.pool.snapshot();
        assert!(endpoints.iter().all(|endpoint| endpoint.in_flight == 0), "{endpoints:?}");
        let limiters = self.registry.snapshot().components;
        assert_eq!(limiters.len(), 3, "{limiters:?}");
        assert!(limiters.iter().all(|entry| entry.status.values["waiting"] == 0.0), "{limiters:?}");
        // `force_open` inserts its key even when the map is full.
        assert!(self.breakers.len() <= BREAKER_CAPACITY + PERMANENT_KEY_COUNT as usize);
    }

    pub fn assert_all_components_reacted(&self) {
        let counts = self.event_counts.lock().unwrap();
        let expected_events = [
            ("breaker", "opened"),
            ("pipeline", "limit_applied"),
            ("pool", "endpoint_failing"),
            ("rate", "limit_applied"),
            ("concurrency", "limit_applied"),
        ];
        for event in expected_events {
            assert!(counts.contains_key(&event), "insufficient fault coverage: no {event:?}");
        }
    }
}

pub fn get_key(request: &Request) -> Key {
    request.key
}

/// Returns the class of `fault`. Half of the `Throttled` faults have a delay.
fn classify_fault(fault: &Fault) -> Verdict {
    match fault.class {
        Class::Throttled if fault.id.is_multiple_of(2) => fault.class.after(ms(fault.id % 16)),
        class => class.into(),
    }
}

fn create_classifier() -> Classifier {
    Classifier::new().error(classify_fault)
}

fn generate_budget(clock: Clock, random: &mut Rng) -> RetryBudget {
    let max_deadline_millis = if clock == Clock::Paused { 2000 } else { 30 };
    let budget = RetryBudget::builder()
        .max_attempts(random.u32(1..=MAX_ATTEMPTS))
        .deadline(ms(random.u64(4..max_deadline_millis)))
        .backoff(ms(random.u64(..3)))
        .throttle(random.bool().then(|| Throttle::new(0.1, 20)));
    let budget = match random.u8(..3) {
        0 => budget.attempt_timeout(ms(random.u64(2..20))),
        1 => budget.hedge_after(ms(2)),
        _ => budget,
    };
    budget.build().unwrap()
}

fn generate_max_wait(random: &mut Rng) -> Duration {
    random.choice([Duration::ZERO, ms(2), ms(500), Duration::MAX]).unwrap()
}

fn generate_rate_config(random: &mut Rng) -> RateConfig {
    RateConfig::builder()
        .adaptive(random.u8(..4) > 0)
        .max_rate(random.choice([None, None, Some(200.0), Some(1e9)]).unwrap())
        .burst(random.choice([1, 10, u32::MAX]).unwrap())
        .max_wait(generate_max_wait(random))
        .max_waiters(random.choice([0, 8, u32::MAX, u32::MAX]).unwrap())
        .build()
        .unwrap()
}

fn generate_limit_config(random: &mut Rng) -> LimitConfig {
    LimitConfig::builder()
        .adaptive(random.u8(..4) > 0)
        .max_concurrency(random.bool().then(|| random.u32(1..16)))
        .max_wait(generate_max_wait(random))
        .max_waiters(random.choice([0, 8, u32::MAX, u32::MAX]).unwrap())
        .build()
        .unwrap()
}

/// Returns `network()` with other probe settings, or sometimes with a trip rule that has no waiters.
fn generate_breaker_config(clock: Clock, random: &mut Rng) -> BreakerConfig {
    let config = BreakerConfig::network().to_builder();
    let config = if random.u8(..4) == 0 { config.failure_threshold(5) } else { config };
    let config = match clock {
        Clock::Paused => config.success_threshold(random.u32(1..3)),
        Clock::Real => config.cooldown(ms(2)).pace_probes(ms(8)),
    };
    config.max_probes(random.u32(1..4)).observe_only(random.u8(..8) == 0).build().unwrap()
}
