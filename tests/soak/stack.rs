//! The four layers, and random changes to their settings at run time.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use fastrand::Rng;
use tower::ServiceBuilder;
use tower::util::BoxCloneSyncService;
use tower_ballast::*;

use crate::common::ms;
use crate::dependency::{self, Fault, Key, Request, Response};
use crate::probes::{MONITORED_KEY_COUNT, ProbeCounter, Probes};

/// Keys whose breakers are forced open and reset.
pub const FORCED: Range<Key> = MONITORED_KEY_COUNT..MONITORED_KEY_COUNT + 2;
/// Keys whose configuration overrides are set and removed.
const OVERRIDDEN: Range<Key> = FORCED.end..FORCED.end + 4;
/// The keys below this value, including the ranges above, are always in use. Higher keys are used
/// temporarily.
pub const PERMANENT_KEY_COUNT: Key = 24;

pub const MAX_ATTEMPTS: u32 = 4;
pub const MAX_TTL: Duration = Duration::from_secs(1);
const BREAKER_CAPACITY: usize = 64;
const STORE_CAPACITY: usize = 128;

pub type Client = BoxCloneSyncService<Request, Served<Response>, Error>;

pub struct Stack {
    pub client: Client,
    pub breakers: CircuitBreakers<Key>,
    pub handler: FailureHandler,
    pub probes: Probes,
    /// The number of calls in all fault phases so far.
    pub calls: Arc<AtomicU64>,
    retry: RetryBudgetLayer,
    store: LastGoodStore<Key, Response>,
    #[cfg(feature = "serde")]
    registry: registry::Registry,
}

impl Stack {
    pub fn new(calls: Arc<AtomicU64>) -> Self {
        let random = &mut Rng::with_seed(0);
        let breakers =
            CircuitBreakers::with_capacity("soak", generate_config(random), BREAKER_CAPACITY)
                .unwrap();
        let handler =
            FailureHandler::new("soak", generate_policy(random)).unwrap().on_restart(|| async {
                tokio::task::yield_now().await;
                Ok(())
            });
        let classifier = Classifier::new().error(|fault: &Fault| fault.class);
        let retry = RetryBudgetLayer::new(generate_budget(random)).classifier(classifier);
        let (store, probes) = (LastGoodStore::new(STORE_CAPACITY), Probes::default());
        let key = |request: &Request| request.key;
        let last_good = LastGoodLayer::keyed(key).named("soak").ttl(MAX_TTL).store(store.clone());
        #[cfg(feature = "serde")]
        let registry = registry::Registry::new();
        #[cfg(feature = "serde")]
        registry.register(&last_good);
        let client = ServiceBuilder::new()
            .layer(last_good)
            .layer(FailurePolicyLayer::new(handler.clone()))
            .layer(CircuitBreakerLayer::keyed(breakers.clone(), key))
            .layer_fn(|inner| ProbeCounter(inner, probes.clone()))
            .layer(retry.clone())
            .service_fn(dependency::call);
        Self {
            client: Client::new(client),
            breakers,
            handler,
            probes,
            calls,
            retry,
            store,
            #[cfg(feature = "serde")]
            registry,
        }
    }

    pub fn change_random_setting(&self, random: &mut Rng) {
        match random.u8(..12) {
            0 | 1 => self.retry.set_budget(generate_budget(random)),
            2 | 3 => self.breakers.set_config(generate_config(random)),
            4 | 5 => self.handler.set_policy(generate_policy(random)).unwrap(),
            6 => {
                let own = random.bool().then(|| generate_config(random));
                self.breakers.override_config(&random.u64(OVERRIDDEN), own);
            }
            7 => Probes::configure(&self.breakers, random.u64(..MONITORED_KEY_COUNT), random),
            8 if random.bool() => self.breakers.force_open(&random.u64(FORCED)),
            8 => self.breakers.reset(&random.u64(FORCED)),
            9 if random.u8(..8) == 0 => self.store.clear(),
            #[cfg(feature = "serde")]
            10 => {
                let (ttl, capacity) =
                    (random.u128(1..=MAX_TTL.as_millis()), random.usize(..=STORE_CAPACITY));
                let file = format!("last_good.soak = {{ ttl = '{ttl}ms', capacity = {capacity} }}");
                settings::Settings::from_toml(&file).unwrap().apply(&self.registry).unwrap();
            }
            _ => self.store.forget(&random.u64(..PERMANENT_KEY_COUNT)),
        }
    }

    /// Sets a budget that allows one retry if the throttle has a token.
    pub fn allow_one_retry(&self) {
        let budget = RetryBudget::builder().max_attempts(2).deadline(Duration::MAX).backoff(ms(1));
        self.retry.set_budget(budget.throttle(create_throttle()).build().unwrap());
    }

    /// Restores a budget with a finite deadline, so that hanging calls end.
    pub fn restore_deadline(&self, random: &mut Rng) {
        self.retry.set_budget(generate_budget(random));
    }

    pub fn assert_within_capacity(&self) {
        // `force_open` and overrides insert their keys even when the map is full.
        assert!(
            self.breakers.len() <= BREAKER_CAPACITY + OVERRIDDEN.end as usize,
            "{}",
            self.breakers.len()
        );
        assert!(self.store.len() <= STORE_CAPACITY, "{}", self.store.len());
    }
}

fn create_throttle() -> Throttle {
    Throttle::new(0.1, 20)
}

fn generate_budget(random: &mut Rng) -> RetryBudget {
    let budget = RetryBudget::builder()
        .max_attempts(random.u32(1..=MAX_ATTEMPTS))
        .deadline(ms(random.u64(4..16)))
        .backoff(Backoff::exponential(ms(random.u64(..2)), 2.0, ms(2)).jitter(random.f64()))
        .throttle(random.bool().then(create_throttle));
    let budget = match random.u8(..3) {
        0 => budget.attempt_timeout(ms(2)),
        1 => budget.hedge_after(ms(1)),
        _ => budget,
    };
    budget.build().unwrap()
}

fn generate_config(random: &mut Rng) -> BreakerConfig {
    let config = BreakerConfig::builder();
    let config = match random.u8(..5) {
        0 => config.failure_threshold(random.u32(1..6)),
        1 => config.unusual_streak(3, ms(1)),
        2 => config.failures_within(4, ms(20)),
        3 => config.failure_rate(0.5, Window::Calls(random.u32(4..20)), 4),
        _ => config.slow_call_rate(ms(3), 0.5, Window::Time(ms(50)), 4),
    };
    config
        .cooldown(Backoff::exponential(ms(1), 2.0, ms(random.u64(1..8))))
        .max_probes(random.u32(1..4))
        .success_threshold(random.u32(1..4))
        .probe_timeout(if random.bool() { ms(2) } else { Duration::MAX })
        .pace_probes(random.bool().then_some(ms(8)))
        .blame_dropped_after(random.bool().then_some(ms(1)))
        .observe_only(random.u8(..8) == 0)
        .build()
        .unwrap()
}

fn generate_policy(random: &mut Rng) -> FailurePolicy {
    match random.u8(..6) {
        0 => Restart::new(u32::MAX, ms(1)).max_hold(ms(2)).into(),
        1..4 => FailurePolicy::skip(random.u32(3..10), ms(1)),
        _ => FailurePolicy::Ignore,
    }
}
