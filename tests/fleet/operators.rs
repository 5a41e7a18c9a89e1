//! Forcing and resetting, for the fleet and for one instance.

use tower_ballast::fleet::Fleet;
use tower_ballast::{CircuitBreaker, CircuitState, Class};

use crate::child::Process;
use crate::common::{ms, wait_until};
use crate::server::Redis;
use crate::support::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_force_outlives_its_sender_and_holds_all_until_a_reset() {
    let redis = Redis::start().await;
    let all = join_instances::<2>(&redis, short_cooldown_config()).await;
    let operator = Fleet::join(redis.url(), NAMESPACE).unwrap();
    for _ in 0..2 {
        assert!(Process::join(&redis).query("force"));
        wait_until(|| format_states(&all) == "oo").await;
        let late = Instance::join(&redis, short_cooldown_config()).await;
        for instance in all.iter().chain([&late]) {
            assert_eq!(instance.breaker.try_acquire().unwrap_err().retry_after(), None);
        }
        operator.reset(NAME, ()).await.unwrap();
        wait_until(|| format_states(&all) == "CC" && late.is_closed()).await;
        assert_eq!(format_states(sync_instances(&all).await), "CC");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reset_closes_whatever_holds_a_breaker_and_preserves_later_trips() {
    let redis = Redis::start().await;
    let all = join_instances::<3>(&redis, long_cooldown_config()).await;
    all[0].fail();
    all[2].breaker.force_open();
    for _ in 0..3 {
        sync_instances(&all).await[1].fleet.reset(NAME, ()).await.unwrap();
        wait_until(|| format_states(&all) == "CCC").await;
        open_all(sync_instances(&all).await).await;
        assert_eq!(format_states(&all), "ooo");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_instance_that_missed_a_reset_does_not_bring_the_force_back() {
    let redis = Redis::start().await;
    let (mut absent, present) =
        (Process::join(&redis), join_instances::<1>(&redis, short_cooldown_config()).await);
    assert!(absent.query("force"));
    wait_until(|| !absent.query("is closed")).await;
    absent.send_signal("STOP");
    redis.execute(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    present[0].fleet.reset(NAME, ()).await.unwrap();
    absent.send_signal("CONT");
    wait_until(|| absent.query("is closed") && present[0].is_closed()).await;
    assert!(Instance::join(&redis, short_cooldown_config()).await.is_closed());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn forcing_instances_one_by_one_stops_no_other_and_outlasts_a_recovery() {
    let redis = Redis::start().await;
    let all = join_instances::<4>(&redis, short_cooldown_config()).await;
    all[2..].iter().for_each(|instance| instance.breaker.force_open());
    assert_eq!(format_states(sync_instances(&all).await), "CCoo");
    open_all(&all).await;
    wait_until(|| all[0].succeed()).await;
    assert_eq!(format_states(sync_instances(&all).await), "CCoo");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reset_of_one_instance_clears_neither_an_outage_nor_a_force_of_the_fleet() {
    let redis = Redis::start().await;
    let all = join_instances::<3>(&redis, long_cooldown_config()).await;
    open_all(&all).await;
    all[2].breaker.reset();
    assert_eq!(format_states(sync_instances(&all).await), "ooo");

    all[0].fleet.reset(NAME, ()).await.unwrap();
    assert!(all[0].is_closed());
    all[0].fleet.force_open(NAME, ()).await.unwrap();
    assert!(!all[0].is_closed());
    assert_eq!(format_states(sync_instances(&all).await), "ooo");
    all[2].breaker.reset();
    wait_until(|| format_states(&all) == "ooo").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reset_that_was_missed_does_not_clear_a_later_force() {
    let redis = Redis::start().await;
    let breaker = CircuitBreaker::new(NAME, long_cooldown_config().build().unwrap());
    breaker.try_acquire().unwrap().record(Class::Transient);
    let fleet = Fleet::join(redis.url(), NAMESPACE).unwrap();
    fleet.reset(NAME, ()).await.unwrap();
    // Redis counts in milliseconds.
    tokio::time::sleep(ms(5)).await;
    breaker.force_open();
    fleet.share(&breaker).unwrap().synced().await.unwrap();
    assert_eq!(breaker.state(), CircuitState::Open);
}
