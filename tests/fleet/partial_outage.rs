//! An instance whose own calls succeed stays closed in a fleet outage.

use tower_ballast::fleet::Fleet;
use tower_ballast::{CircuitBreakers, CircuitState, Class};

use crate::common::wait_until;
use crate::server::Redis;
use crate::support::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn four_healthy_instances_reject_no_call_until_an_operator_forces_them_open() {
    let redis = Redis::start().await;
    let all = join_instances::<6>(&redis, short_cooldown_config()).await;
    let mut failure_count = 0;
    wait_until(|| {
        assert!(all[2..].iter().all(Instance::succeed));
        failure_count += all[..2].iter().filter(|instance| instance.fail()).count();
        failure_count >= 50
    })
    .await;
    assert_eq!(format_states(sync_instances(&all).await), "ooCCCC");
    assert_eq!(redis.query::<u32>(&["ZCARD", INDEX_KEY]), 1);

    assert!(all[2..].iter().all(Instance::succeed));
    all[0].fleet.force_open(NAME, ()).await.unwrap();
    assert_eq!(format_states(sync_instances(&all).await), "oooooo");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_follows_the_outage_when_its_own_calls_fail_or_stop() {
    let redis = Redis::start().await;
    let join = |threshold| {
        let config = long_cooldown_config().failure_threshold(threshold).build().unwrap();
        let breakers = CircuitBreakers::<String>::new(NAME, config);
        (Fleet::join(redis.url(), NAMESPACE).unwrap().share(&breakers).unwrap().clone(), breakers)
    };
    let all = [1, 1, 100].map(join);
    let call = |index: usize, key: &str, class| {
        all[index].1.try_acquire(key.to_owned()).unwrap().record(class);
    };
    let sync_all = || sync_fleets(all.iter().map(|member| &member.0));
    let keys = ["unused", "failing", "stopped", "healthy"];
    let get_open_flags = || keys.map(|key| all[2].1.state(&key.to_owned()) == CircuitState::Open);

    sync_all().await;
    keys[1..].iter().for_each(|key| call(2, key, Class::Success));
    for key in keys {
        (0..2).for_each(|index| call(index, key, Class::Transient));
    }
    sync_all().await;
    assert_eq!(get_open_flags(), [true, false, false, false]);

    call(2, "failing", Class::Success);
    (0..2).for_each(|_| call(2, "failing", Class::Transient));
    wait_until(|| {
        ["stopped", "healthy"].iter().for_each(|key| call(2, key, Class::Success));
        get_open_flags()[1]
    })
    .await;
    wait_until(|| {
        call(2, "healthy", Class::Success);
        get_open_flags() == [true, true, true, false]
    })
    .await;
}
