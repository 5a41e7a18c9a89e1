//! Keyed, gating, manual-reset and observe-only breakers.

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tower::{Layer, ServiceExt};
use tower_ballast::fleet::Fleet;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{
    BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitBreakers, CircuitState, Class, Key,
};

use crate::common::{ms, wait_until};
use crate::server::Redis;
use crate::support::*;

fn create_keyed_breakers<K>(redis: &Redis, config: BreakerConfig) -> (Fleet, CircuitBreakers<K>)
where
    K: Key + Serialize + for<'a> Deserialize<'a>,
{
    // On a loaded machine, a full batch of reports can exceed the default timeout.
    let fleet = Fleet::builder(redis.url(), NAMESPACE).timeout(ms(15_000)).join().unwrap();
    let breakers = CircuitBreakers::new(NAME, config);
    fleet.share(&breakers).unwrap();
    (fleet, breakers)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn each_key_has_its_own_quorum_and_commands() {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Shard {
        region: String,
        number: u64,
    }
    let shard = |number| Shard { region: "é\"{}\0 ]".into(), number };
    let redis = Redis::start().await;
    let all = [(); 3]
        .map(|()| create_keyed_breakers::<Shard>(&redis, long_cooldown_config().build().unwrap()));
    let (fleet, watcher) = &all[2];
    let is_open = |number| watcher.state(&shard(number)) == CircuitState::Open;
    for (instance, number) in [(0, 1), (1, 2), (0, u64::MAX), (1, u64::MAX)] {
        all[instance].1.try_acquire(shard(number)).unwrap().record(Class::Transient);
    }
    sync_fleets(all.iter().map(|member| &member.0)).await;
    assert_eq!(([1, 2, u64::MAX].map(is_open), watcher.len()), ([false, false, true], 1));

    fleet.force_open(NAME, shard(1)).await.unwrap();
    fleet.reset(NAME, shard(u64::MAX)).await.unwrap();
    // A key of another type has no effect.
    fleet.force_open(NAME, "eu").await.unwrap();
    wait_until(|| [1, 2, u64::MAX].map(is_open) == [true, false, false]).await;
    fleet.synced().await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_late_joiner_receives_a_thousand_open_keys() {
    let redis = Redis::start().await;
    let config = long_cooldown_config().build().unwrap();
    let all = [(); 2].map(|()| create_keyed_breakers::<u32>(&redis, config));
    for (_, breakers) in &all {
        (0..1000).for_each(|key| breakers.try_acquire(key).unwrap().record(Class::Transient));
    }
    sync_fleets(all.iter().map(|member| &member.0)).await;
    let (fleet, late) = create_keyed_breakers::<u32>(&redis, config);
    fleet.synced().await.unwrap();
    assert!((0..1000).all(|key| late.try_acquire(key).is_err()) && late.try_acquire(1000).is_ok());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_gating_service_is_unready_until_it_has_the_lease_or_the_recovery() {
    let redis = Redis::start().await;
    let all = join_instances::<3>(&redis, short_cooldown_config()).await;
    let layer = CircuitBreakerLayer::new(all[2].breaker.clone()).gating();
    let service = layer.layer(Script::new([Step::ok(())]));
    for outcome in [Class::Transient, Class::Success] {
        open_all(&all).await;
        let probe = all[0].acquire_probe().await;
        let mut call = Box::pin(service.clone().oneshot(()));
        for _ in 0..2 {
            assert!((&mut call).now_or_never().is_none());
            sync_instances(&all).await;
        }
        probe.record(outcome);
        tokio::time::timeout(ms(15_000), call).await.unwrap().unwrap();
        wait_until(|| format_states(&all) == "CCC").await;
        sync_instances(&all).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn manual_reset_breakers_open_together_and_only_a_reset_closes_them() {
    let redis = Redis::start().await;
    let mut all =
        Vec::from(join_instances::<3>(&redis, short_cooldown_config().manual_reset(true)).await);
    all.push(Instance::join(&redis, short_cooldown_config()).await);
    open_all(&all).await;
    assert_eq!(all[2].breaker.try_acquire().unwrap_err().retry_after(), None);

    // One with other settings probes after its own cooldown, and closes none of them.
    wait_until(|| all[3].succeed()).await;
    assert_eq!(format_states(&sync_instances(&all).await[..3]), "ooo");
    all[0].fleet.reset(NAME, ()).await.unwrap();
    wait_until(|| format_states(&all) == "CCCC").await;
    assert_eq!(format_states(sync_instances(&all).await), "CCCC");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn observers_have_no_vote_and_reject_only_when_forced() {
    let redis = Redis::start().await;
    let mut all = Vec::from(join_instances::<2>(&redis, long_cooldown_config()).await);
    all.extend(join_instances::<3>(&redis, long_cooldown_config().observe_only(true)).await);
    assert!(all[2].fail() && all[3].fail());
    assert_eq!(format_states(sync_instances(&all).await), "CCooC");
    open_all(&all).await;
    assert!(all[2..].iter().all(Instance::fail));

    all[0].fleet.force_open(NAME, ()).await.unwrap();
    assert!(!sync_instances(&all).await.iter().any(Instance::succeed));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_name_is_shared_once_and_passes_on_when_its_holder_is_dropped() {
    let redis = Redis::start().await;
    let instance = Instance::join(&redis, short_cooldown_config()).await;
    instance.fleet.share(&instance.breaker).unwrap();
    let namesake = CircuitBreaker::new(NAME, short_cooldown_config().build().unwrap());
    assert!(instance.fleet.share(&namesake).unwrap_err().to_string().contains("is taken"));
    let Instance { fleet, breaker, .. } = instance;
    drop(breaker);
    fleet.force_open(NAME, ()).await.unwrap();
    wait_until(|| namesake.state() == CircuitState::Open).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn instances_that_await_a_reset_neither_hold_back_nor_reopen_the_others() {
    let redis = Redis::start().await;
    let mut all =
        Vec::from(join_instances::<2>(&redis, short_cooldown_config().manual_reset(true)).await);
    all.push(Instance::join(&redis, long_cooldown_config()).await);
    open_all(&all).await;
    wait_until(|| all[2].succeed()).await;
    for _ in 0..2 {
        assert_eq!(format_states(sync_instances(&all).await), "ooC");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_observers_success_ends_no_outage() {
    let redis = Redis::start().await;
    let mut all = Vec::from(join_instances::<2>(&redis, long_cooldown_config()).await);
    all.push(Instance::join(&redis, short_cooldown_config().observe_only(true)).await);
    open_all(&all).await;
    let mut probe = None;
    wait_until(|| {
        probe = all[2].breaker.try_acquire().ok().filter(|permit| permit.is_probe());
        probe.is_some()
    })
    .await;
    probe.unwrap().record(Class::Success);
    assert_eq!(format_states(&sync_instances(&all).await[..2]), "oo");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_breaker_that_takes_over_a_name_does_not_end_the_outage_with_an_old_recovery() {
    let redis = Redis::start().await;
    let mut all = Vec::from(join_instances::<3>(&redis, long_cooldown_config()).await);
    let replacement = CircuitBreaker::new(NAME, short_cooldown_config().build().unwrap());
    replacement.try_acquire().unwrap().record(Class::Transient);
    wait_until(|| replacement.try_acquire().map(|probe| probe.record(Class::Success)).is_ok())
        .await;
    open_all(&all).await;
    all[2].fleet.share(&replacement).unwrap_err();
    all[2].breaker = replacement;
    assert_eq!(format_states(sync_instances(&all).await), "ooo");
}
