//! In-process fleet instances, each with its own Redis connection and breaker.

use futures_util::future::{join_all, try_join_all};
use tower_ballast::breaker::{BreakerConfigBuilder, Permit};
use tower_ballast::fleet::Fleet;
use tower_ballast::{CircuitBreaker, CircuitState, Class, EventKind};

use crate::common::{EventRecorder, ms, threshold_1_config, wait_until};
use crate::server::Redis;

pub const NAMESPACE: &str = "shop";
pub const NAME: &str = "prices";
pub const RECORD_KEY: &str = r#"ballast:1:{shop}:["prices",null]"#;
pub const INDEX_KEY: &str = "ballast:1:{shop}:open";
pub const COMMANDS_KEY: &str = "ballast:1:{shop}:commands";
pub const MARKER_KEY: &str = "ballast:1:{shop}:mark";

/// Opens after one failure, has a cooldown of 50 ms and closes after one success. The probe timeout
/// is longer than any test.
pub fn short_cooldown_config() -> BreakerConfigBuilder {
    threshold_1_config().cooldown(ms(50)).probe_timeout(ms(600_000))
}

/// Like `short_cooldown_config`, with a cooldown that is longer than any test.
pub fn long_cooldown_config() -> BreakerConfigBuilder {
    short_cooldown_config().cooldown(ms(600_000))
}

/// Synchronizes `fleets` twice, so that each has sent its reports and received those of the others.
pub async fn sync_fleets(fleets: impl IntoIterator<Item = &Fleet, IntoIter: Clone>) {
    let fleets = fleets.into_iter();
    for fleets in [fleets.clone(), fleets] {
        try_join_all(fleets.map(Fleet::synced)).await.unwrap();
    }
}

pub struct Instance {
    pub fleet: Fleet,
    pub breaker: CircuitBreaker,
    recorder: EventRecorder,
}

impl Instance {
    pub fn new(fleet: Fleet, config: BreakerConfigBuilder) -> Self {
        let recorder = EventRecorder::default();
        fleet.subscribe(recorder.listener());
        let breaker = CircuitBreaker::new(NAME, config.build().unwrap());
        fleet.share(&breaker).unwrap();
        Self { fleet, breaker, recorder }
    }

    pub async fn join(redis: &Redis, config: BreakerConfigBuilder) -> Self {
        let instance = Self::new(Fleet::join(redis.url(), NAMESPACE).unwrap(), config);
        instance.fleet.synced().await.unwrap();
        instance
    }

    /// Records a call with `outcome`. Returns whether the breaker admitted it.
    pub fn call(&self, outcome: Class) -> bool {
        self.breaker.try_acquire().map(|permit| permit.record(outcome)).is_ok()
    }

    pub fn fail(&self) -> bool {
        self.call(Class::Transient)
    }

    pub fn succeed(&self) -> bool {
        self.call(Class::Success)
    }

    /// Waits until the breaker admits a probe, and returns its permit.
    pub async fn acquire_probe(&self) -> Permit {
        let mut permit = None;
        wait_until(|| {
            permit = self.breaker.try_acquire().ok();
            permit.is_some()
        })
        .await;
        permit.filter(Permit::is_probe).expect("the breaker was closed")
    }

    pub fn is_closed(&self) -> bool {
        self.breaker.state() == CircuitState::Closed
    }

    /// Returns the kinds of the events that the fleet has emitted.
    pub fn fleet_events(&self) -> Vec<EventKind> {
        self.recorder.kinds()
    }
}

pub async fn join_instances<const N: usize>(
    redis: &Redis,
    config: BreakerConfigBuilder,
) -> [Instance; N] {
    let all = join_all((0..N).map(|_| Instance::join(redis, config))).await;
    all.try_into().ok().unwrap()
}

pub async fn sync_instances(all: &[Instance]) -> &[Instance] {
    sync_fleets(all.iter().map(|instance| &instance.fleet)).await;
    all
}

/// Returns one letter per instance: `C` if its breaker is closed, otherwise `o`.
pub fn format_states(all: &[Instance]) -> String {
    all.iter().map(|instance| if instance.is_closed() { 'C' } else { 'o' }).collect()
}

/// Asserts that a recovery on the last instance ends the current outage, and that a new trip, a
/// reset and a force each reach all instances.
pub async fn assert_fleet_works(all: &[Instance; 3]) {
    wait_until(|| all[2].succeed()).await;
    wait_until(|| format_states(all) == "CCC").await;
    open_all(sync_instances(all).await).await;
    all[2].fleet.reset(NAME, ()).await.unwrap();
    wait_until(|| format_states(all) == "CCC").await;
    all[0].fleet.force_open(NAME, ()).await.unwrap();
    wait_until(|| format_states(all) == "ooo").await;
}

/// Trips the first two instances, and waits until the breakers of all instances are open.
pub async fn open_all(all: &[Instance]) {
    assert!(all[0].fail() && all[1].fail());
    wait_until(|| !all.iter().any(Instance::is_closed)).await;
    sync_instances(all).await;
}
