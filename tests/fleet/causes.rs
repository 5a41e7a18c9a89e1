//! The cause that an instance reports when the fleet opens its breaker.

use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::CircuitBreakerLayer;
use tower_ballast::registry::Registry;

use crate::common::wait_until;
use crate::server::Redis;
use crate::support::{join_instances, long_cooldown_config, sync_instances};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_trip_from_the_fleet_names_its_source() {
    let redis = Redis::start().await;
    let instances = join_instances::<3>(&redis, long_cooldown_config()).await;
    let registry = Registry::new();
    registry.register(&instances[2].breaker);
    assert!(instances[0].fail() && instances[1].fail());
    sync_instances(&instances).await;

    let get_cause = || registry.snapshot().breakers[0].last_error.clone();
    wait_until(|| get_cause().is_some()).await;
    assert_eq!(get_cause().unwrap(), "tripped on another instance of the fleet");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_trip_from_the_fleet_has_the_error_of_the_instance_that_tripped() {
    let redis = Redis::start().await;
    let instances = join_instances::<3>(&redis, long_cooldown_config()).await;
    let registry = Registry::new();
    registry.register(&instances[2].breaker);
    for instance in &instances[..2] {
        let refuse = service_fn(async |()| Err::<(), _>("refused \"é\" by https://a.test/s3cret"));
        let layer = CircuitBreakerLayer::new(instance.breaker.clone());
        layer.layer(refuse).oneshot(()).await.unwrap_err();
    }

    let get_cause = || registry.snapshot().breakers[0].last_error.clone();
    wait_until(|| get_cause().is_some()).await;
    let cause = get_cause().unwrap();
    assert!(cause.starts_with("tripped on another instance of the fleet after: "), "{cause}");
    assert!(cause.contains("refused \"é\"") && !cause.contains("s3cret"), "{cause}");
}
