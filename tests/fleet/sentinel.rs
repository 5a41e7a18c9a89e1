//! A fleet whose primary is found through Sentinel.

use tower_ballast::EventKind::{FleetLost, FleetRejoined};
use tower_ballast::fleet::Fleet;

use crate::common::{assert_contains_all, secs, wait_until};
use crate::server::Redis;
use crate::support::*;

/// The short `failover-timeout` lets the Sentinel retry a failover that it had to abort.
async fn start_sentinel(primary: &Redis) -> Redis {
    Redis::start_sentinel(&format!(
        "requirepass sesame\n\
         sentinel monitor Main_1 127.0.0.1 {} 1\n\
         sentinel down-after-milliseconds Main_1 2000\n\
         sentinel failover-timeout Main_1 3000\n",
        primary.address.port()
    ))
    .await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_fleet_keeps_working_through_a_failover() {
    let mut primary = Redis::start_with(&["--repl-diskless-sync-delay", "0"]).await;
    let port = primary.address.port().to_string();
    let replica = Redis::start_with(&["--replicaof", "127.0.0.1", &port]).await;
    wait_until(|| replica.query::<String>(&["INFO"]).contains("master_link_status:up")).await;
    let (stopped_sentinel, sentinel) = (Redis::reserve(), start_sentinel(&primary).await);
    let sentinel_url = format!("redis://:sesame@{}", sentinel.address);
    let mut admin = redis::Client::open(&*sentinel_url).unwrap().get_connection().unwrap();
    wait_until(|| {
        let replicas = redis::cmd("SENTINEL").arg(("REPLICAS", "Main_1")).query(&mut admin);
        let replicas: Vec<Vec<String>> = replicas.unwrap();
        replicas.concat().windows(2).any(|pair| pair == ["master-link-status", "ok"])
    })
    .await;

    let builder = Fleet::builder("redis://Main_1", NAMESPACE)
        .sentinels([stopped_sentinel.url(), sentinel_url])
        .timeout(secs(10));
    let all =
        [(); 3].map(|()| Instance::new(builder.clone().join().unwrap(), short_cooldown_config()));
    open_all(sync_instances(&all).await).await;
    wait_until(|| replica.query(&["EXISTS", INDEX_KEY])).await;

    primary.kill();
    // The promotion closes all client connections, including that of a query in progress.
    let is_primary = |info: String| info.contains("role:master");
    wait_until(|| replica.try_query(&["INFO"]).is_ok_and(is_primary)).await;
    let has_rejoined = |instance: &Instance| instance.fleet_events() == [FleetLost, FleetRejoined];
    wait_until(|| all.iter().all(has_rejoined)).await;
    assert_fleet_works(&all).await;
    assert!(all.iter().all(has_rejoined));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn errors_name_the_sentinel_and_no_password() {
    let primary = Redis::reserve();
    let sentinel = start_sentinel(&primary).await;
    for (password, expected) in [("sesame", "no primary named \"other\""), ("sesame2", "WRONGPASS")]
    {
        let builder = Fleet::builder("redis://other", NAMESPACE)
            .sentinels([format!("redis://:{password}@{}", sentinel.address)])
            .timeout(secs(10));
        let error = builder.clone().join().unwrap().synced().await.unwrap_err();
        assert_contains_all(&error, &[&sentinel.address.to_string(), expected]);
        assert!(!format!("{builder:?} {error:?}").contains("sesame"), "{error}");
    }
}
