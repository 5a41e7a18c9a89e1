//! The default sections, which apply to all names.

use tower::Layer;
use tower_ballast::settings::Settings;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{
    FailureHandler, FailurePolicy, FailurePolicyLayer, LastGoodLayer, PolicyState,
};

use crate::common::{call, secs};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn precedence_is_named_section_then_default_then_code() {
    let [named, unnamed, late] = ["a", "b", "c"].map(create_retry_layer);
    let registry = create_registry_with(&named);
    registry.register(&unnamed);
    apply_toml(&registry, "default.retry.max_attempts = 3\nretry.a.backoff = '1ms'").unwrap();
    registry.register(&late);
    assert_eq!(get_attempt_millis(&named).await, [0, 1, 2]);
    assert_eq!(get_attempt_millis(&unnamed).await, [0, 7, 14]);
    assert_eq!(get_attempt_millis(&late).await, [0, 7, 14]);

    apply_toml(&registry, "").unwrap();
    for layer in [named, unnamed, late] {
        assert_eq!(get_attempt_millis(&layer).await, [0, 7]);
    }
}

#[test]
fn component_named_default_keeps_its_own_section() {
    let [named_default, other] = ["default", "other"].map(create_breakers);
    let registry = create_registry_with(&named_default);
    registry.register(&other);
    for (toml, expected) in [
        ("breaker.default.failure_threshold = 5", [5, 3]),
        ("breaker.default.failure_threshold = 5\ndefault.breaker.failure_threshold = 7", [5, 7]),
        ("default.breaker.failure_threshold = 7\nbreaker.other.keys.k.max_probes = 2", [7, 7]),
        ("", [3, 3]),
    ] {
        apply_toml(&registry, toml).unwrap();
        let actual = [&named_default, &other].map(|breakers| count_failures_to_open(breakers, "k"));
        assert_eq!(actual, expected, "{toml}");
    }
}

#[tokio::test(start_paused = true)]
async fn defaults_apply_to_policies_and_stores() {
    let handler = FailureHandler::new("a", FailurePolicy::Ignore).unwrap();
    let last_good = LastGoodLayer::latest().named("a");
    let registry = create_registry_with(&handler);
    registry.register(&last_good);
    apply_toml(&registry, "[default]\npolicy = 'fatal'\nlast_good.ttl = '1h'").unwrap();
    let service = last_good.layer(Script::new([Step::ok(()), Step::fail()]));
    call(&service).await.unwrap();
    tokio::time::advance(secs(3599)).await;
    call(&service).await.unwrap();

    let failing = Script::<()>::new([Step::fail()]);
    call(&FailurePolicyLayer::new(handler.clone()).layer(failing)).await.unwrap_err();
    assert_eq!(handler.state(), PolicyState::Stopped);
}

#[test]
fn invalid_default_is_rejected_by_field() {
    for (toml, field) in [
        ("default.retry.max_attempts = 0", "default.retry.max_attempts"),
        ("default.retyr.max_attempts = 1", "default.retyr"),
        ("default.breaker.keys.a.observe_only = true", "default.breaker.keys"),
    ] {
        assert_eq!(Settings::from_toml(toml).unwrap_err().field(), field);
    }
}
