//! The latest `Fleet::force_open` or `Fleet::reset` stays in effect when Redis loses data.

use std::sync::mpsc;

use tower_ballast::EventKind::{FleetLost, FleetRejoined};
use tower_ballast::fleet::Fleet;

use crate::child::Process;
use crate::common::wait_until;
use crate::server::Redis;
use crate::support::*;

/// Returns a stopped, disconnected process whose breaker the fleet has forced open.
async fn spawn_stale_instance(redis: &Redis) -> Process {
    let mut process = Process::join(redis);
    assert!(process.query("force") && !process.query("is closed"));
    process.send_signal("STOP");
    redis.execute(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    process
}

async fn resume_and_wait_until_closed(process: &mut Process) {
    process.send_signal("CONT");
    wait_until(|| process.query("sync")).await;
    wait_until(|| process.query("is closed")).await;
}

fn has_key(redis: &Redis, key: &str) -> bool {
    redis.query(&["EXISTS", key])
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_late_joiner_opens_after_the_record_of_a_force_is_evicted() {
    for evicted_keys in
        [&[RECORD_KEY][..], &[INDEX_KEY], &[COMMANDS_KEY], &[RECORD_KEY, INDEX_KEY, MARKER_KEY]]
    {
        let redis = Redis::start().await;
        assert!(Process::join(&redis).query("force"));
        redis.execute(&[&["DEL"], evicted_keys].concat());
        assert!(
            !Instance::join(&redis, short_cooldown_config()).await.is_closed(),
            "{evicted_keys:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_force_survives_a_volatile_eviction_policy_with_no_instance_running() {
    let redis = Redis::start_with(&["--maxmemory-policy", "volatile-lru"]).await;
    assert!(Process::join(&redis).query("force"));
    redis.execute(&["CONFIG", "SET", "maxmemory", "1"]);
    wait_until(|| !has_key(&redis, RECORD_KEY) && !has_key(&redis, INDEX_KEY)).await;
    redis.execute(&["CONFIG", "SET", "maxmemory", "0"]);
    assert!(!Instance::join(&redis, short_cooldown_config()).await.is_closed());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_instance_without_the_breaker_restores_a_force_whose_keys_are_all_evicted() {
    let redis = Redis::start().await;
    let operator = Fleet::join(redis.url(), NAMESPACE).unwrap();
    operator.force_open(NAME, ()).await.unwrap();
    redis.execute(&["DEL", RECORD_KEY, INDEX_KEY, COMMANDS_KEY]);
    let late_joiner = Instance::join(&redis, short_cooldown_config()).await;
    wait_until(|| !late_joiner.is_closed()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_stale_instance_does_not_undo_a_reset_that_redis_has_lost() {
    let losses: [&[&str]; 3] =
        [&["FLUSHALL"], &["DEL", RECORD_KEY], &["DEL", RECORD_KEY, COMMANDS_KEY]];
    for loss in losses {
        let redis = Redis::start().await;
        let mut stale = spawn_stale_instance(&redis).await;
        let current = Instance::join(&redis, short_cooldown_config()).await;
        current.fleet.reset(NAME, ()).await.unwrap();
        let (sender, transitions) = mpsc::channel();
        current.breaker.subscribe(move |event| _ = sender.send(event.kind));
        redis.execute(loss);

        resume_and_wait_until_closed(&mut stale).await;
        assert!(Instance::join(&redis, short_cooldown_config()).await.is_closed(), "{loss:?}");
        assert_eq!(transitions.try_recv().ok(), None, "{loss:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_instance_that_joined_after_a_reset_restores_it_when_the_stale_one_returns_first() {
    let mut redis = Redis::start().await;
    let mut stale = spawn_stale_instance(&redis).await;
    assert!(Process::join(&redis).query("reset"));
    let mut successor = Process::join(&redis);
    successor.send_signal("STOP");
    redis.kill();
    redis.run(&[]).await;

    stale.send_signal("CONT");
    wait_until(|| stale.query("sync") && has_key(&redis, RECORD_KEY)).await;
    successor.send_signal("CONT");
    wait_until(|| successor.query("sync")).await;
    assert!(successor.query("is closed"));
    wait_until(|| stale.query("is closed")).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_stale_reset_does_not_undo_a_later_force_that_redis_has_lost() {
    let redis = Redis::start().await;
    let mut stale = Process::join(&redis);
    assert!(stale.query("reset"));
    stale.send_signal("STOP");
    redis.execute(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    let current = Instance::join(&redis, short_cooldown_config()).await;
    current.fleet.force_open(NAME, ()).await.unwrap();
    redis.execute(&["FLUSHALL"]);

    stale.send_signal("CONT");
    wait_until(|| stale.query("sync") && !stale.query("is closed")).await;
    assert!(!current.is_closed());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reset_survives_a_restart_from_a_snapshot_that_has_the_force() {
    let mut redis = Redis::start().await;
    let instance = Instance::join(&redis, short_cooldown_config()).await;
    instance.fleet.force_open(NAME, ()).await.unwrap();
    redis.execute(&["SAVE"]);
    instance.fleet.reset(NAME, ()).await.unwrap();
    redis.kill();
    redis.run(&[]).await;

    wait_until(|| instance.fleet_events() == [FleetLost, FleetRejoined]).await;
    assert!(instance.is_closed());
    assert!(Instance::join(&redis, short_cooldown_config()).await.is_closed());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restored_reset_does_not_close_a_later_outage() {
    let redis = Redis::start().await;
    let instances = join_instances::<3>(&redis, long_cooldown_config()).await;
    instances[0].fleet.reset(NAME, ()).await.unwrap();
    open_all(sync_instances(&instances).await).await;
    redis.execute(&["DEL", RECORD_KEY, COMMANDS_KEY]);
    assert_eq!(format_states(sync_instances(&instances).await), "ooo");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_invalid_command_log_is_replaced() {
    let redis = Redis::start().await;
    let instance = Instance::join(&redis, short_cooldown_config()).await;
    instance.fleet.force_open(NAME, ()).await.unwrap();
    let invalid_logs = [
        "text",
        "7",
        "[1]",
        r#"{"text":{"forced":true,"issued_at":1,"expires_at":9999999999990}}"#,
        r#"{"[\"prices\",null]":{"forced":false,"issued_at":1e300,"expires_at":1e300}}"#,
        r#"{"[\"other\",null]":{"forced":true,"issued_at":-0.0,"expires_at":9999999999990}}"#,
    ];
    for log in invalid_logs {
        redis.execute(&["SET", COMMANDS_KEY, log]);
        instance.fleet.synced().await.unwrap();
        redis.execute(&["DEL", RECORD_KEY]);
        assert!(!Instance::join(&redis, short_cooldown_config()).await.is_closed(), "{log}");
    }
    assert_eq!(instance.fleet_events(), []);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_command_log_drops_expired_entries_and_then_the_oldest_resets() {
    let redis = Redis::start().await;
    let get_id = |index: u64| format!(r#"["prices",{index}]"#);
    let create_entry = |index: u64| {
        let expires_at = if index == 1_000 { 1 } else { 9_999_999_999_990_u64 };
        let command = serde_json::json!({ "forced": index == 0, "issued_at": index + 1, "expires_at": expires_at });
        (get_id(index), command)
    };
    let log: serde_json::Value = (0..=1_000).map(create_entry).collect();
    redis.execute(&["SET", COMMANDS_KEY, &log.to_string()]);
    Fleet::join(redis.url(), NAMESPACE).unwrap().reset(NAME, 2_000).await.unwrap();

    let log: serde_json::Map<_, _> =
        serde_json::from_str(&redis.query::<String>(&["GET", COMMANDS_KEY])).unwrap();
    assert_eq!(log.len(), 1_000);
    let is_logged = [0, 1, 2, 1_000, 2_000].map(|index| log.contains_key(&get_id(index)));
    assert_eq!(is_logged, [true, false, true, false, true]);
}
