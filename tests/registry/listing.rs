//! Each type of component in a snapshot.

use std::fmt;

use tokio::time::advance;
use tower::{Layer, ServiceExt};
use tower_ballast::registry::Registry;
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::common::{call, secs, three_attempt_budget};
use crate::{drain_updates, format_paths, register_breaker, register_breakers};

#[tokio::test(start_paused = true)]
async fn breakers_are_sorted_and_show_their_state_without_changing_it() {
    let registry = Registry::new();
    let (stock, _prices) =
        (register_breaker(&registry, "stock"), register_breaker(&registry, "prices"));
    stock.try_acquire().unwrap().record(Class::Transient);
    advance(secs(4)).await;

    let listed = registry.snapshot().breakers;
    assert_eq!(format_paths(&listed), ["prices", "stock"]);
    assert_eq!(listed[0].status.state, CircuitState::Closed);
    assert_eq!(listed[1].status.retry_after, Some(secs(6)));

    let mut events = registry.events();
    advance(secs(6)).await;
    assert_eq!(registry.snapshot().breakers[1].status.state, CircuitState::HalfOpen);
    assert_eq!(drain_updates(&mut events), [""; 0]);
    assert!(stock.try_acquire().unwrap().is_probe());
}

#[test]
fn keyed_breakers_are_one_entry_until_a_key_takes_memory() {
    let registry = Registry::new();
    let (hosts, shards) =
        (register_breakers(&registry, "hosts"), register_breakers(&registry, "shards"));
    hosts.try_acquire("healthy").unwrap().record(Class::Success);
    assert_eq!(format_paths(&registry.snapshot().breakers), ["hosts", "shards"]);

    let mut events = registry.events();
    ["b", "a"].iter().for_each(|key| hosts.force_open(key));
    shards.force_open(&(7, 'x'));
    assert_eq!(
        format_paths(&registry.snapshot().breakers),
        ["hosts/a", "hosts/b", "shards/(7, 'x')"]
    );
    assert_eq!(
        drain_updates(&mut events),
        ["hosts/b opened", "hosts/a opened", "shards/(7, 'x') opened"]
    );
}

#[test]
fn an_unusual_key_reads_the_same_in_the_list_and_in_events() {
    for key in [String::new(), "\"a\"\n<b>".into(), "é".repeat(1000)] {
        let registry = Registry::new();
        let hosts = register_breakers(&registry, "hosts");
        hosts.force_open(&key);
        let all = registry.snapshot();
        assert_eq!(all.breakers[0].key, all.recent[0].key);
        assert!(all.breakers[0].key.iter().all(|key| key.len() <= 256 && !key.contains('\n')));
    }
}

#[test]
fn a_key_that_panics_when_printed_is_still_listed() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Shy;
    impl fmt::Debug for Shy {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            panic!("not printable")
        }
    }

    let registry = Registry::new();
    let shy = register_breakers(&registry, "shy");
    shy.force_open(&Shy);
    assert_eq!(registry.snapshot().breakers[0].status.state, CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn a_throttle_shows_its_tokens_and_so_does_each_key_that_has_spent_some() {
    let (registry, budget) =
        (Registry::new(), three_attempt_budget().throttle(Throttle::new(0.5, 10)));
    let layer = |name| RetryBudgetLayer::new(budget.build().unwrap()).named(name);
    let (plain, keyed) = (layer("plain"), layer("keyed").throttle_by(|host: &&str| *host));
    let unlimited = RetryBudgetLayer::new(RetryBudget::default());
    registry.register(&plain).register(&keyed).register(&unlimited);

    call(&plain.layer(Script::new([Step::fail(), Step::ok(())]))).await.unwrap();
    keyed.layer(Script::<()>::new([Step::fail()])).oneshot("down").await.unwrap_err();
    keyed.layer(Script::new([Step::ok(())])).oneshot("up").await.unwrap();

    let listed = registry.snapshot().throttles;
    assert_eq!(format_paths(&listed), ["keyed", "keyed/down", "plain"]);
    let levels: Vec<_> =
        listed.iter().map(|entry| (entry.status.tokens, entry.status.capacity)).collect();
    assert_eq!(levels, [(10.0, 10), (8.0, 10), (9.5, 10)]);

    for _ in 0..4 {
        keyed.layer(Script::new([Step::ok(())])).oneshot("down").await.unwrap();
    }
    assert_eq!(format_paths(&registry.snapshot().throttles), ["keyed", "plain"]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_shows_its_hold_and_its_last_error() {
    let registry = Registry::new();
    let handler = FailureHandler::new("camera", FailurePolicy::skip(1, secs(30))).unwrap();
    registry.register(&handler);
    let script = Script::<()>::new([Step::fail_with(|| "no lens")]);
    call(&FailurePolicyLayer::new(handler.clone()).layer(script)).await.unwrap_err();

    let [camera] = &registry.snapshot().policies[..] else { panic!() };
    assert_eq!((&*camera.name, camera.last_error.as_deref()), ("camera", Some("no lens")));
    assert_eq!(camera.status.state, PolicyState::Suppressed);
    assert_eq!(camera.status.retry_after, Some(secs(30)));
}

#[tokio::test(start_paused = true)]
async fn each_store_is_listed_once_however_many_services_share_it() {
    let registry = Registry::new();
    let layer = |name| LastGoodLayer::keyed(|key: &u8| *key).named(name).ttl(secs(9));
    let (own, shared) = (layer("own").capacity(5), layer("shared").store(LastGoodStore::new(7)));
    registry.register(&own).register(&shared);
    let services =
        [&own, &own, &shared, &shared].map(|layer| layer.layer(Script::new([Step::ok(())])));
    for (key, service) in (0..).zip(&services) {
        service.clone().oneshot(key).await.unwrap();
    }

    let listed = registry.snapshot().stores;
    assert_eq!(format_paths(&listed), ["own", "own", "shared"]);
    let fill: Vec<_> =
        listed.iter().map(|entry| (entry.status.entries, entry.status.capacity)).collect();
    assert_eq!((fill, listed[0].status.ttl), (vec![(1, 5), (1, 5), (2, 7)], secs(9)));
}

#[test]
fn registering_twice_changes_nothing_and_two_registries_both_receive_events() {
    let (first, second) = (Registry::new(), Registry::new());
    let prices = register_breaker(&first, "prices");
    first.clone().register(&prices.clone());
    second.register(&prices);
    let subscriptions = [first.events(), second.events()];
    prices.force_open();

    for (registry, mut events) in [first, second].iter().zip(subscriptions) {
        assert_eq!(format_paths(&registry.snapshot().breakers), ["prices"]);
        assert_eq!(drain_updates(&mut events), ["prices opened"]);
    }
}
