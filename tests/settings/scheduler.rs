//! Settings for the nodes of a scheduler.

use tower_ballast::cycle::{Key, Node, Scheduler, node_fn};
use tower_ballast::{CircuitBreaker, CircuitState, Class, Classifier, PolicyState, Tier};

use crate::common::{ms, secs};
use crate::support::{apply_toml, create_registry_with};

fn failing(name: &str) -> impl Node {
    node_fn(name, |_| Err(std::fmt::Error.into()))
}

#[tokio::test(start_paused = true)]
async fn a_node_takes_settings_by_its_name_between_ticks() {
    let mut scheduler = Scheduler::new();
    let registry = create_registry_with(&scheduler);
    let transient = Classifier::new().error(|_: &std::fmt::Error| Class::Transient);
    scheduler.add(failing("camera")).tier(Tier::Perception).classifier(transient).done().unwrap();
    assert_eq!(scheduler.tick().await.unwrap().retries("camera"), 1);

    let toml = "retry.camera.max_attempts = 4\nbreaker.camera.failure_threshold = 2\n\
                policy.camera.skip = { max_failures = 1, cooldown = '1s' }";
    apply_toml(&registry, toml).unwrap();
    assert_eq!(scheduler.tick().await.unwrap().retries("camera"), 3);
    assert_eq!(scheduler.breaker("camera").unwrap().state(), CircuitState::Open);
    assert_eq!(scheduler.handler("camera").unwrap().state(), PolicyState::Suppressed);
}

#[tokio::test(start_paused = true)]
async fn a_file_cannot_make_a_safety_node_skippable() {
    let mut scheduler = Scheduler::new();
    scheduler.add(failing("bumper")).tier(Tier::Safety).done().unwrap();
    let registry = create_registry_with(&scheduler);
    let toml = "policy.bumper.skip = { max_failures = 1, cooldown = '1s' }";
    assert_eq!(apply_toml(&registry, toml).unwrap_err().field(), "policy.bumper.skip");
    scheduler.tick().await.unwrap();
    assert_eq!(scheduler.handler("bumper").unwrap().state(), PolicyState::Active);
}

#[test]
fn a_file_cannot_disable_or_delay_a_safety_check() {
    let mut scheduler = Scheduler::new();
    let bus = CircuitBreaker::new("bus", Tier::Safety.breaker_config());
    scheduler.add(failing("guard")).tier(Tier::Safety).done().unwrap();
    scheduler.add(failing("bumper")).tier(Tier::Safety).breaker(bus).done().unwrap();
    scheduler.add(failing("camera")).tier(Tier::Perception).done().unwrap();
    let registry = create_registry_with(&scheduler);
    for (toml, field) in [
        ("breaker.guard.observe_only = true", "breaker.guard.observe_only"),
        ("breaker.bus.observe_only = true", "breaker.bus.observe_only"),
        ("retry.guard.deadline = 'off'", "retry.guard.deadline"),
        ("retry.guard.max_attempts = 2", "retry.guard.max_attempts"),
        ("retry.guard.preset = 'network'", "retry.guard.max_attempts"),
        ("last_good.guard.ttl = '1s'", "last_good.guard"),
        ("last_good.camera.capacity = 1", "last_good.camera.capacity"),
    ] {
        assert_eq!(apply_toml(&registry, toml).unwrap_err().field(), field);
    }
    apply_toml(&registry, "retry.guard.deadline = '80ms'\nbreaker.camera.observe_only = true")
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_file_sets_the_ttl_of_a_node_and_an_empty_one_restores_it() {
    const RANGE: Key<u64> = Key::new("range");
    for (files, ttl) in
        [(&["last_good.lidar.ttl = '30s'"][..], 30), (&["last_good.lidar.ttl = '1s'", ""], 5)]
    {
        let mut scheduler = Scheduler::new();
        let lidar = node_fn("lidar", |tick| {
            tick.write(&RANGE, 1);
            if tick.id() == 1 { Ok(()) } else { Err("unplugged".into()) }
        });
        scheduler.add(lidar).writes(&RANGE).done().unwrap();
        let registry = create_registry_with(&scheduler);
        files.iter().for_each(|toml| apply_toml(&registry, toml).unwrap());
        scheduler.tick().await.unwrap();
        tokio::time::advance(secs(ttl) - ms(1)).await;
        assert_eq!(scheduler.tick().await.unwrap().degraded_keys, ["range"]);
        tokio::time::advance(ms(1)).await;
        assert!(scheduler.blackboard().get(&RANGE).is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn defaults_do_not_apply_to_safety_nodes() {
    let toml = "[default]\nretry.max_attempts = 4\nbreaker.observe_only = true\n\
                policy.skip = { max_failures = 1, cooldown = '1s' }";
    for is_added_later in [false, true] {
        let mut scheduler = Scheduler::new();
        let registry = create_registry_with(&scheduler);
        if is_added_later {
            apply_toml(&registry, toml).unwrap();
        }
        let transient = Classifier::new().error(|_: &std::fmt::Error| Class::Transient);
        scheduler.add(failing("guard")).tier(Tier::Safety).classifier(transient).done().unwrap();
        if !is_added_later {
            apply_toml(&registry, toml).unwrap();
        }
        assert_eq!(scheduler.tick().await.unwrap().retries("guard"), 0);
        assert_eq!(scheduler.handler("guard").unwrap().state(), PolicyState::Active);
        for _ in 0..10 {
            scheduler.tick().await.unwrap();
        }
        assert!(scheduler.breaker("guard").unwrap().try_acquire().is_err());
    }
}
