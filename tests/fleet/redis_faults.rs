//! If Redis is down, slow, empty or corrupt, breakers use local state, emit one event, and rejoin.

use tower_ballast::EventKind::{FleetLost, FleetRejoined};
use tower_ballast::fleet::Fleet;

use crate::child::Process;
use crate::common::wait_until;
use crate::server::Redis;
use crate::support::*;

/// Each probes by itself, and the first recovers and trips by itself.
async fn assert_local_operation(all: &[Instance; 3]) {
    wait_until(|| all.iter().all(|instance| instance.fleet_events() == [FleetLost])).await;
    for instance in all {
        wait_until(|| instance.fail()).await;
    }
    wait_until(|| all[0].succeed()).await;
    assert_eq!(format_states(all), "Coo");
    assert!(all[0].fail() && !all[0].is_closed());
    // One more attempt to connect has failed, which is not said again.
    assert!(all[0].fleet.synced().await.is_err());
}

/// Asserts that the fleet's outage continues, and that one recovery ends it for all instances.
async fn rejoin(redis: &Redis, all: &[Instance; 3]) {
    wait_until(|| {
        all.iter().for_each(|instance| _ = instance.fail());
        all.iter().all(|instance| instance.fleet_events().contains(&FleetRejoined))
    })
    .await;
    wait_until(|| {
        all.iter().for_each(|instance| _ = instance.fail());
        redis.query::<u32>(&["ZCARD", INDEX_KEY]) == 1
    })
    .await;
    assert!(!Instance::join(redis, short_cooldown_config()).await.is_closed());
    sync_instances(all).await;
    wait_until(|| all[2].succeed()).await;
    wait_until(|| format_states(all) == "CCC").await;
    all.iter().for_each(|instance| assert_eq!(instance.fleet_events(), [FleetLost, FleetRejoined]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn killed_in_an_outage_and_restarted_empty() {
    let mut redis = Redis::start().await;
    let all = join_instances(&redis, short_cooldown_config()).await;
    open_all(&all).await;
    redis.kill();
    assert_local_operation(&all).await;
    assert!(all[0].fleet.force_open(NAME, ()).await.is_err());
    redis.run(&[]).await;
    rejoin(&redis, &all).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn paused_in_an_outage() {
    let redis = Redis::start().await;
    let all = join_instances(&redis, short_cooldown_config()).await;
    open_all(&all).await;
    redis.send_signal("STOP");
    assert_local_operation(&all).await;
    redis.send_signal("CONT");
    rejoin(&redis, &all).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_breaker_probes_without_the_lease_long_before_a_long_timeout() {
    let redis = Redis::start().await;
    let builder = Fleet::builder(redis.url(), NAMESPACE).timeout(std::time::Duration::MAX);
    let all =
        [(); 2].map(|()| Instance::new(builder.clone().join().unwrap(), short_cooldown_config()));
    open_all(&all).await;
    redis.send_signal("STOP");
    wait_until(|| all[0].succeed()).await;
    assert_eq!(format_states(&all), "Co");
    redis.send_signal("CONT");
    wait_until(|| format_states(&all) == "CC").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn down_at_the_start() {
    let mut redis = Redis::reserve();
    let mut process = Process::spawn(&redis.url());
    assert!(process.query("fail") && !process.query("is closed"));
    assert!(!process.query("sync") && !process.query("sync"));
    redis.run(&[]).await;
    let all = join_instances::<2>(&redis, short_cooldown_config()).await;
    all[0].fail();
    wait_until(|| !all[1].is_closed()).await;
    let log = process.kill_and_read_log();
    assert_eq!(log.matches("Redis unavailable").count(), 1, "{log}");
    assert!(log.contains(&format!("Redis at {}", redis.address)), "{log}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_listener_that_comes_after_the_loss_is_notified() {
    let redis = Redis::reserve();
    let fleet = Fleet::join(redis.url(), NAMESPACE).unwrap();
    fleet.synced().await.unwrap_err();
    let instance = Instance::new(fleet, short_cooldown_config());
    instance.fleet.synced().await.unwrap_err();
    assert_eq!(instance.fleet_events(), [FleetLost]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_force_outlives_an_empty_restart() {
    let mut redis = Redis::start().await;
    let holder = Instance::join(&redis, short_cooldown_config()).await;
    holder.fleet.force_open(NAME, ()).await.unwrap();
    wait_until(|| !holder.is_closed()).await;
    redis.kill();
    wait_until(|| holder.fleet_events() == [FleetLost]).await;
    assert!(!holder.succeed());
    redis.run(&[]).await;
    let late = Instance::join(&redis, short_cooldown_config()).await;
    wait_until(|| !late.is_closed()).await;
    late.fleet.reset(NAME, ()).await.unwrap();
    wait_until(|| holder.is_closed() && late.is_closed()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn script_flush_causes_no_event() {
    let redis = Redis::start().await;
    let all = join_instances::<3>(&redis, short_cooldown_config()).await;
    redis.execute(&["SCRIPT", "FLUSH"]);
    open_all(&all).await;
    redis.execute(&["SCRIPT", "FLUSH"]);
    wait_until(|| all[2].succeed()).await;
    wait_until(|| format_states(&all) == "CCC").await;
    redis.execute(&["SCRIPT", "FLUSH"]);
    all[0].fleet.force_open(NAME, ()).await.unwrap();
    assert_eq!(format_states(sync_instances(&all).await), "ooo");
    all.iter().for_each(|instance| assert_eq!(instance.fleet_events(), []));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn emptied_or_overwritten_in_an_outage() {
    let harms: [&[&[&str]]; 6] = [
        &[&["FLUSHALL"]],
        &[&["SET", INDEX_KEY, "invalid"]],
        &[&["SET", MARKER_KEY, "invalid"]],
        &[&["SET", "x", "invalid"], &["RENAME", "x", RECORD_KEY]],
        &[&["LPUSH", "x", "invalid"], &["RENAME", "x", RECORD_KEY]],
        &[&["HSET", "x", "a", "b"], &["RENAME", "x", MARKER_KEY]],
    ];
    futures_util::future::join_all(harms.map(async |commands| {
        let redis = Redis::start().await;
        let all = join_instances::<3>(&redis, short_cooldown_config()).await;
        open_all(&all).await;
        commands.iter().for_each(|command| redis.execute(command));
        wait_until(|| {
            all.iter().for_each(|instance| _ = instance.fail());
            let events = all.iter().map(Instance::fleet_events).collect::<Vec<_>>();
            events.iter().any(|events| events.len() == 2)
                && events.iter().all(|events| events.len() != 1)
        })
        .await;
        let late = Instance::join(&redis, short_cooldown_config()).await;
        wait_until(|| {
            all.iter().for_each(|instance| _ = instance.fail());
            !late.is_closed()
        })
        .await;
        wait_until(|| late.succeed()).await;
        wait_until(|| all.iter().all(|instance| instance.succeed() && instance.is_closed())).await;
        assert!(all.iter().all(|instance| instance.fleet_events().len() <= 2), "{commands:?}");
        for key in [RECORD_KEY, MARKER_KEY] {
            assert!(redis.query::<i64>(&["PTTL", key]) > 0, "{commands:?}");
        }
    }))
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_record_holds_a_breaker_or_keeps_it_from_the_fleet() {
    let sound = r#""outage":5,"ended":0,"reset_at":0,"forced":false,"hold_until":0,"cooldowns":0,
        "holder":"","lease_until":0,"votes":{},"waiting":{}"#;
    let fields = [
        r#""outage":-0.0"#,
        r#""outage":1e300"#,
        r#""outage":9999999999990,"ended":9999999999990"#,
        r#""outage":0,"ended":9999999999990"#,
        r#""forced":"yes""#,
        r#""cooldowns":4294967296"#,
        r#""cooldowns":-0.0"#,
        r#""hold_until":9999999999990,"cooldowns":4294967295"#,
        r#""holder":"nobody","lease_until":9999999999990"#,
        r#""votes":[1,2],"waiting":{"nobody":0}"#,
        r#""unknown":1e999"#,
    ];
    let records = fields.map(|field| format!("{{{sound},{field}}}"));
    let records = records.iter().map(String::as_str).chain(["", "null", "[]", "{}", "7", "\"a\""]);
    for record in records {
        let redis = Redis::start().await;
        redis.execute(&["SET", RECORD_KEY, record]);
        redis.execute(&["ZADD", INDEX_KEY, "+inf", r#"["prices",null]"#, "+inf", "invalid"]);
        let all = [(); 2].map(|()| {
            Instance::new(Fleet::join(redis.url(), NAMESPACE).unwrap(), short_cooldown_config())
        });
        for _ in 0..2 {
            futures_util::future::join_all(all.iter().map(|instance| instance.fleet.synced()))
                .await;
        }
        redis.execute(&["PUBLISH", "ballast:1:{shop}", record]);
        sync_instances(&all).await;
        for instance in &all {
            wait_until(|| instance.succeed() && instance.is_closed()).await;
        }
        sync_instances(&all).await.iter().for_each(|instance| _ = instance.fail());
        sync_instances(&all).await;
        assert!(!Instance::join(&redis, short_cooldown_config()).await.is_closed(), "{record}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_command_is_executed_despite_invalid_data() {
    let redis = Redis::start().await;
    let instance = Instance::join(&redis, short_cooldown_config()).await;
    redis.execute(&["MSET", INDEX_KEY, "invalid", RECORD_KEY, "invalid"]);
    instance.fleet.force_open(NAME, ()).await.unwrap();
    wait_until(|| !instance.is_closed()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_takes_no_writes_counts_as_lost() {
    let primary = Redis::reserve();
    let port = primary.address.port().to_string();
    let harms: [[&[&str]; 2]; 2] = [
        [&["CONFIG", "SET", "maxmemory", "1"], &["CONFIG", "SET", "maxmemory", "0"]],
        [&["REPLICAOF", "127.0.0.1", &port], &["REPLICAOF", "NO", "ONE"]],
    ];
    futures_util::future::join_all(harms.map(async |[harm, cure]| {
        let redis = Redis::start().await;
        let all = join_instances(&redis, short_cooldown_config()).await;
        redis.execute(harm);
        wait_until(|| all.iter().all(|instance| instance.fleet_events() == [FleetLost])).await;
        assert_local_operation(&all).await;
        redis.execute(cure);
        rejoin(&redis, &all).await;
    }))
    .await;
}
