//! Applying settings to layers that are running.

use tower::{Layer, ServiceExt};
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::{
    BreakerConfig, CircuitBreaker, CircuitBreakers, CircuitState, Class, FailureHandler,
    FailurePolicy, FailurePolicyLayer, LastGoodLayer, LastGoodStore, PolicyState, RetryBudget,
    RetryBudgetLayer,
};

use crate::common::{ms, secs};
use crate::support::{
    apply_toml, count_failures_to_open, create_registry_with, create_retry_layer,
    get_attempt_millis,
};

#[tokio::test(start_paused = true)]
async fn a_section_starts_from_the_code_or_its_preset_and_never_from_an_earlier_file() {
    let layer = create_retry_layer("a");
    let registry = create_registry_with(&layer);
    for (toml, times) in [
        ("retry.a.max_attempts = 3", &[0, 7, 14][..]),
        ("retry.a.backoff = '1ms'", &[0, 1]),
        ("retry.a.preset = 'default'", &[0, 10, 30]),
        ("", &[0, 7]),
    ] {
        apply_toml(&registry, toml).unwrap();
        assert_eq!(get_attempt_millis(&layer).await, times, "{toml}");
    }
}

#[tokio::test(start_paused = true)]
async fn hedging_that_the_code_set_is_switched_off_only_by_its_own_name() {
    let layer = RetryBudgetLayer::new(RetryBudget::builder().hedge_after(ms(10)).build().unwrap());
    let registry = create_registry_with(&layer);
    for (field, calls) in [("attempt_timeout", 3), ("hedge_after", 1)] {
        apply_toml(&registry, &format!("retry.retry.{field} = 'off'")).unwrap();
        let script = Script::new([Step::ok(()).after(ms(100))]);
        layer.layer(script.clone()).oneshot(()).await.unwrap();
        assert_eq!(script.calls(), calls, "{field}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttle_keeps_what_it_has_spent() {
    let layer = create_retry_layer("a");
    let registry = create_registry_with(&layer);
    apply_toml(&registry, "retry.a.throttle = { earn = 0, capacity = 1 }").unwrap();
    assert_eq!(get_attempt_millis(&layer).await.len(), 2);
    apply_toml(&registry, "retry.a = { max_attempts = 9, throttle = { earn = 0, capacity = 3 } }")
        .unwrap();
    assert_eq!(get_attempt_millis(&layer).await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_keeps_its_count_and_stays_open() {
    let breaker = CircuitBreaker::new("a", BreakerConfig::default());
    let registry = create_registry_with(&breaker);
    let fail = || breaker.try_acquire().unwrap().record(Class::Transient);
    fail();
    apply_toml(&registry, "breaker.a.failure_threshold = 2").unwrap();
    fail();
    assert_eq!(breaker.snapshot().retry_after, Some(secs(30)));
    apply_toml(&registry, "breaker.a.cooldown = '1.5s'").unwrap();
    assert_eq!(
        (breaker.state(), breaker.snapshot().retry_after),
        (CircuitState::Open, Some(ms(1500)))
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_starts_from_its_section_and_returns_to_it() {
    let breakers = CircuitBreakers::<u32>::new("a", BreakerConfig::default());
    let registry = create_registry_with(&breakers);
    let thresholds = || [1u32, 2, 3].map(|key| count_failures_to_open(&breakers, key));
    let keys =
        "[breaker.a]\nfailure_threshold = 3\nkeys.1.failure_threshold = 1\nkeys.2.max_probes = 2";
    apply_toml(&registry, keys).unwrap();
    assert_eq!(thresholds(), [1, 3, 3]);
    apply_toml(&registry, "breaker.a.failure_threshold = 4").unwrap();
    assert_eq!(thresholds(), [4, 4, 4]);
    apply_toml(&registry, keys).unwrap();
    breakers.force_open(&1);
    apply_toml(&registry, "").unwrap();
    assert_eq!(breakers.state(&1), CircuitState::Open);
    breakers.reset(&1);
    assert_eq!(thresholds(), [5, 5, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_is_replaced_and_its_hold_remains() {
    let handler = FailureHandler::new("a", FailurePolicy::Ignore).unwrap();
    let registry = create_registry_with(&handler);
    let service = FailurePolicyLayer::new(handler.clone()).layer(Script::<()>::new([Step::fail()]));
    apply_toml(&registry, "policy.a.skip = { max_failures = 1, cooldown = '1s' }").unwrap();
    service.clone().oneshot(()).await.unwrap_err();
    apply_toml(&registry, "policy.a = 'fatal'").unwrap();
    assert!(!handler.should_allow());
    tokio::time::advance(secs(1)).await;
    service.oneshot(()).await.unwrap_err();
    assert_eq!(handler.state(), PolicyState::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_new_ttl_covers_stored_values_and_services_that_are_wrapped_later() {
    let layer = LastGoodLayer::latest().named("a").store(LastGoodStore::new(1));
    let registry = create_registry_with(&layer);
    let script = Script::new([Step::ok(7), Step::fail()]);
    let call = || layer.layer(script.clone()).oneshot(());
    call().await.unwrap();
    tokio::time::advance(secs(60)).await;
    assert!(call().await.is_err());
    apply_toml(&registry, "last_good.a.ttl = '2 min'").unwrap();
    assert!(call().await.unwrap().is_stale());
}

#[tokio::test(start_paused = true)]
async fn a_smaller_capacity_evicts_at_the_next_response() {
    let layer = LastGoodLayer::keyed(|key: &u32| *key).named("a");
    let (registry, service) =
        (create_registry_with(&layer), layer.layer(Script::new([Step::ok(())])));
    let entries = || registry.snapshot().stores[0].status.entries;
    for key in 0..9 {
        service.clone().oneshot(key).await.unwrap();
    }
    apply_toml(&registry, "last_good.a.capacity = 3").unwrap();
    assert_eq!(entries(), 9);
    service.clone().oneshot(9).await.unwrap();
    assert_eq!(entries(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_capacity_of_zero_ends_stale_responses_at_once_and_misses_no_change() {
    for meanwhile in [Step::ok(2), Step::fail_as(Class::Declined)] {
        let layer = LastGoodLayer::latest().named("a").classify_error(Fault::verdict);
        let script = Script::new([Step::ok(1), Step::fail(), meanwhile, Step::fail()]);
        let (registry, service) = (create_registry_with(&layer), layer.layer(script));
        service.clone().oneshot(()).await.unwrap();
        apply_toml(&registry, "last_good.a.capacity = 0").unwrap();
        assert!(service.clone().oneshot(()).await.is_err());
        drop(service.clone().oneshot(()).await);
        apply_toml(&registry, "").unwrap();
        assert!(service.oneshot(()).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn settings_that_do_not_fit_change_nothing() {
    let (layer, single) =
        (create_retry_layer("a"), CircuitBreaker::new("single", BreakerConfig::default()));
    let keyed = CircuitBreakers::<u32>::new("keyed", BreakerConfig::default());
    let registry = create_registry_with(&layer);
    registry.register(&single).register(&keyed);
    apply_toml(&registry, "retry.a.max_attempts = 3").unwrap();
    for (mistake, field) in [
        ("breaker.sngle = {}", "breaker.sngle"),
        ("breaker.single.keys.x = {}", "breaker.single.keys.x"),
        ("breaker.keyed.keys.x = {}", "breaker.keyed.keys.x"),
        ("policy.a = 'fatal'", "policy.a"),
        ("last_good.a.ttl = '1s'", "last_good.a"),
    ] {
        let valid = "retry.a.max_attempts = 1\nbreaker.keyed.keys.1.failure_threshold = 1";
        assert_eq!(
            apply_toml(&registry, &format!("{valid}\n{mistake}")).unwrap_err().field(),
            field
        );
        assert_eq!(
            (get_attempt_millis(&layer).await.len(), count_failures_to_open(&keyed, 1u32)),
            (3, 5)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_registered_later_under_a_name_gets_its_section() {
    let (first, second, other) =
        (create_retry_layer("a"), create_retry_layer("a"), create_retry_layer("b"));
    let registry = create_registry_with(&first);
    apply_toml(&registry, "retry.a.max_attempts = 1").unwrap();
    registry.register(&second).register(&other);
    assert_eq!(
        (get_attempt_millis(&second).await.len(), get_attempt_millis(&other).await.len()),
        (1, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn two_names_for_one_budget_cannot_be_given_different_settings() {
    let a = create_retry_layer("a");
    let b = a.clone().named("b");
    let registry = create_registry_with(&a);
    let error =
        apply_toml(&registry, "retry.a.max_attempts = 1\nretry.b.max_attempts = 3").unwrap_err();
    assert!(error.to_string().contains("shares its budget with `a`"), "{error}");
    apply_toml(&registry, "retry.b.max_attempts = 3").unwrap();
    apply_toml(&registry, "retry.a.max_attempts = 1").unwrap();
    assert_eq!(get_attempt_millis(&b).await.len(), 1);
}

#[test]
fn a_breaker_section_starts_from_the_settings_in_the_code() {
    let config = BreakerConfig::builder().failure_threshold(2).build().unwrap();
    let breakers = CircuitBreakers::<u32>::new("a", config);
    let registry = create_registry_with(&breakers);
    for (toml, failures) in
        [("breaker.a.failure_threshold = 3", 3), ("breaker.a.max_probes = 2", 2), ("", 2)]
    {
        apply_toml(&registry, toml).unwrap();
        assert_eq!(count_failures_to_open(&breakers, 1u32), failures, "{toml}");
    }
}
