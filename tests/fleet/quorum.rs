//! When a trip and a recovery reach the others.

use tower_ballast::fleet::Fleet;
use tower_ballast::{CircuitBreaker, CircuitState, ErrorKind};

use crate::child::Process;
use crate::common::{ms, wait_until};
use crate::server::Redis;
use crate::support::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_trips_open_all_for_the_rest_of_the_cooldown() {
    let redis = Redis::start().await;
    let all = join_instances::<3>(&redis, long_cooldown_config()).await;
    all[0].fail();
    assert_eq!(format_states(sync_instances(&all).await), "oCC");
    all[1].fail();
    wait_until(|| format_states(&all) == "ooo").await;

    let late = Instance::join(&redis, long_cooldown_config()).await;
    for instance in [&all[2], &late] {
        let error = instance.breaker.try_acquire().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::CircuitOpen);
        assert!((ms(540_000)..=ms(600_000)).contains(&error.retry_after().unwrap()), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_quorum_can_be_set() {
    for quorum in [1, 3] {
        let redis = Redis::start().await;
        let builder = Fleet::builder(redis.url(), NAMESPACE).quorum(quorum);
        let all = [(); 4]
            .map(|()| Instance::new(builder.clone().join().unwrap(), long_cooldown_config()));
        for instance in &all[..quorum as usize] {
            assert!(sync_instances(&all).await[3].is_closed() && instance.fail());
        }
        wait_until(|| format_states(&all) == "oooo").await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_bad_replica_blocks_no_instance_however_often_it_fails() {
    let redis = Redis::start().await;
    let all = join_instances::<3>(&redis, short_cooldown_config()).await;
    let mut failures = 0;
    wait_until(|| {
        failures += u32::from(all[0].fail());
        assert!(all[1].succeed() && all[2].succeed());
        failures == 25
    })
    .await;
    assert_eq!(format_states(sync_instances(&all).await), "oCC");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_bad_replica_that_restarts_makes_no_quorum_with_its_former_self() {
    let redis = Redis::start().await;
    let healthy = Instance::join(&redis, short_cooldown_config()).await;
    for _ in 0..3 {
        let mut bad = Process::join(&redis);
        assert!(bad.query("fail") && bad.query("sync"));
        healthy.fleet.synced().await.unwrap();
        assert!(healthy.is_closed());
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_trip_that_has_recovered_no_longer_counts() {
    let redis = Redis::start().await;
    let all = join_instances::<3>(&redis, short_cooldown_config()).await;
    all[0].fail();
    sync_instances(&all).await;
    wait_until(|| all[0].succeed()).await;
    sync_instances(&all).await[1].fail();
    assert_eq!(format_states(sync_instances(&all).await), "CoC");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_recovery_closes_all_with_no_call_of_theirs_each_time() {
    let redis = Redis::start().await;
    let all = join_instances::<4>(&redis, short_cooldown_config().success_threshold(3)).await;
    for prober in &all {
        open_all(&all).await;
        for _ in 0..3 {
            assert_eq!(format_states(sync_instances(&all).await), "oooo");
            wait_until(|| prober.succeed()).await;
        }
        wait_until(|| format_states(&all) == "CCCC").await;
        assert!(Instance::join(&redis, short_cooldown_config()).await.is_closed());
        sync_instances(&all).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn other_names_and_namespaces_are_unaffected() {
    let redis = Redis::start().await;
    let all = join_instances::<2>(&redis, long_cooldown_config()).await;
    let other_namespace =
        Instance::new(Fleet::join(redis.url(), "shop:2").unwrap(), long_cooldown_config());
    let stock = CircuitBreaker::new("stock", long_cooldown_config().build().unwrap());
    all[0].fleet.share(&stock).unwrap();
    open_all(&all).await;
    other_namespace.fleet.synced().await.unwrap();
    assert!(other_namespace.is_closed() && stock.state() == CircuitState::Closed);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_breaker_stays_shared_without_the_handle_and_leaves_when_dropped() {
    let redis = Redis::start().await;
    let [first, second, Instance { fleet, breaker, .. }] =
        join_instances(&redis, long_cooldown_config()).await;
    drop(fleet);
    open_all(&[first, second]).await;
    wait_until(|| breaker.state() == CircuitState::Open).await;
    drop(breaker);
    wait_until(|| redis.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).is_empty()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_key_but_the_command_log_expires_within_a_day_and_those_of_a_short_outage_within_a_minute()
 {
    let redis = Redis::start().await;
    let all = join_instances::<2>(&redis, short_cooldown_config()).await;
    let life = |key: &str| redis.query::<i64>(&["PTTL", key]);
    open_all(&all).await;
    assert!((1..=60_050).contains(&life(RECORD_KEY)) && (1..=60_000).contains(&life(MARKER_KEY)));

    let endless = CircuitBreaker::new(
        "endless",
        short_cooldown_config().cooldown(ms(u64::MAX)).build().unwrap(),
    );
    all[0].fleet.share(&endless).unwrap();
    endless.try_acquire().unwrap().record(tower_ballast::Class::Transient);
    all[0].fleet.force_open("forced", ()).await.unwrap();
    all[0].fleet.reset("reset", "a key").await.unwrap();
    sync_instances(&all).await;
    let keys: Vec<String> = redis.query(&["KEYS", "*"]);
    assert_eq!((keys.len(), life(COMMANDS_KEY)), (7, -1), "{keys:?}");
    for key in keys.into_iter().filter(|key| key != COMMANDS_KEY) {
        assert!(key.starts_with("ballast:1:{shop}:"), "{key}");
        assert!((1..=86_400_000).contains(&life(&key)), "{key}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_whose_record_has_expired_keeps_no_breaker_open() {
    let redis = Redis::start().await;
    let all = join_instances::<3>(&redis, short_cooldown_config()).await;
    open_all(&all).await;
    drop(all[0].acquire_probe().await);
    redis.execute(&["PEXPIRE", RECORD_KEY, "0"]);
    wait_until(|| all[2].succeed()).await;
    assert!(all[2].is_closed() && all[2].fleet_events().is_empty());
}
