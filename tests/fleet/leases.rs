//! Who probes for the fleet.

use std::time::Instant;

use tower_ballast::Class;

use crate::child::Process;
use crate::common::{ms, wait_until};
use crate::server::Redis;
use crate::support::*;

/// Starts two instances in an outage, and a child process with a probe in flight.
async fn start_with_child_lease_holder(redis: &Redis) -> ([Instance; 2], Process) {
    let all = join_instances(redis, short_cooldown_config()).await;
    open_all(&all).await;
    let mut holder = Process::join(redis);
    wait_until(|| holder.query("begin a call")).await;
    assert!(holder.query("sync"));
    (all, holder)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_other_instance_probes_while_a_slow_probe_is_in_flight() {
    let redis = Redis::start().await;
    let all = join_instances::<4>(&redis, short_cooldown_config()).await;
    open_all(&all).await;
    let (probe, start_time) = (all[0].acquire_probe().await, Instant::now());
    // Longer than a lease, and than an instance waits for a fleet that is silent.
    wait_until(|| {
        assert!(!all.iter().any(Instance::succeed));
        start_time.elapsed() > ms(2500)
    })
    .await;
    probe.record(Class::Success);
    wait_until(|| format_states(&all) == "CCCC").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_lease_passes_on_when_its_holder_is_killed() {
    let redis = Redis::start().await;
    let (all, holder) = start_with_child_lease_holder(&redis).await;
    assert!(!all[0].succeed() && !sync_instances(&all).await[0].succeed());
    holder.send_signal("KILL");
    wait_until(|| all[0].succeed()).await;
    wait_until(|| format_states(&all) == "CC").await;
    assert_eq!(all[0].fleet_events(), []);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_lease_passes_on_when_its_holder_is_stopped_and_that_catches_up() {
    let redis = Redis::start().await;
    let (all, mut holder) = start_with_child_lease_holder(&redis).await;
    holder.send_signal("STOP");
    wait_until(|| all[0].succeed()).await;
    wait_until(|| format_states(&all) == "CC").await;
    holder.send_signal("CONT");
    wait_until(|| holder.query("is closed")).await;
    assert_eq!(format_states(sync_instances(&all).await), "CC");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_lease_passes_on_when_its_holder_is_the_only_one_refused() {
    let redis = Redis::start().await;
    let all = join_instances::<3>(&redis, short_cooldown_config()).await;
    open_all(&all).await;
    all[0].acquire_probe().await.record(Class::Transient);
    wait_until(|| {
        all[0].fail();
        all[1].succeed()
    })
    .await;
    wait_until(|| all[2].is_closed()).await;
    // Its own breaker goes on protecting it.
    wait_until(|| all[0].fail()).await;
    assert_eq!(format_states(&sync_instances(&all).await[1..]), "CC");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_lease_passes_on_when_its_holders_probes_hang() {
    let redis = Redis::start().await;
    let all = join_instances::<3>(&redis, short_cooldown_config().probe_timeout(ms(300))).await;
    open_all(&all).await;
    let mut hanging = vec![all[0].acquire_probe().await];
    wait_until(|| {
        hanging.extend(all[0].breaker.try_acquire());
        all[1].succeed()
    })
    .await;
    wait_until(|| format_states(&all) == "CCC").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_lease_passes_over_a_line_of_instances_that_have_no_more_calls() {
    let redis = Redis::start().await;
    let all = join_instances::<10>(&redis, short_cooldown_config()).await;
    let [idle @ .., busy] = &all;
    open_all(&all).await;
    assert!(!idle.iter().any(Instance::succeed));
    sync_instances(&all).await;
    let _probe = busy.acquire_probe().await;
    let turns = idle.iter().filter(|instance| instance.breaker.try_acquire().is_ok()).count();
    assert!((1..=3).contains(&turns), "{turns} went first");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_lease_rotates_and_a_cooldown_separates_two_probes() {
    let redis = Redis::start().await;
    let all = join_instances::<5>(&redis, short_cooldown_config()).await;
    open_all(&all).await;
    let (mut probes, start_time) = ([0; 5], Instant::now());
    wait_until(|| {
        all.iter()
            .zip(&mut probes)
            .for_each(|(instance, probes)| *probes += u128::from(instance.fail()));
        probes.iter().all(|probes| *probes >= 3)
    })
    .await;
    let cooldowns = start_time.elapsed().as_millis() / 50;
    assert!(probes.iter().sum::<u128>() <= cooldowns + 3, "{probes:?} in {cooldowns} cooldowns");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_instance_with_few_calls_keeps_its_lease_despite_a_busy_one_that_fails() {
    let redis = Redis::start().await;
    let all = join_instances::<2>(&redis, short_cooldown_config().cooldown(ms(240))).await;
    let [busy, rare] = &all;
    open_all(&all).await;
    assert!(!rare.succeed());
    sync_instances(&all).await;
    wait_until(|| busy.fail()).await;
    sync_instances(&all).await;
    assert!(rare.succeed());
    wait_until(|| busy.is_closed()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_probe_that_still_hangs_does_not_use_up_the_next_lease() {
    let redis = Redis::start().await;
    let all = join_instances::<2>(&redis, short_cooldown_config().probe_timeout(ms(300))).await;
    open_all(&all).await;
    let _hanging = all[0].acquire_probe().await;
    wait_until(|| redis.query::<String>(&["GET", RECORD_KEY]).contains(r#""holder":"""#)).await;
    assert!(!sync_instances(&all).await[0].succeed());
    assert!(sync_instances(&all).await[0].succeed());
}
