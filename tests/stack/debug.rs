//! What `Debug` shows: names, states and counts, and nothing that callers sent or were sent.

use std::fmt::Debug;

use tower::{Layer, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::support::*;

#[track_caller]
fn assert_debug_contains(value: impl Debug, text: &str) {
    assert_eq!(format!("{value:?}"), text);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_and_a_handler_show_their_name_and_state() {
    assert_debug_contains(create_breaker(), r#"CircuitBreaker("prices", Closed)"#);
    assert_debug_contains(create_open_breaker(), r#"CircuitBreaker("prices", Open)"#);
    let handler = create_handler(FailurePolicy::Fatal);
    call(&FailurePolicyLayer::new(handler.clone()).layer(repeat_step(Step::fail())))
        .await
        .unwrap_err();
    assert_debug_contains(handler, r#"FailureHandler("camera", Stopped)"#);
}

#[test]
fn keyed_breakers_and_their_permits_show_no_key() {
    let breakers = CircuitBreakers::new("tenants", create_breaker_config());
    breakers.force_open(&"alice");
    assert_debug_contains(breakers.try_acquire("bob").unwrap(), "Permit { is_probe: false, .. }");
    assert_debug_contains(breakers, r#"CircuitBreakers("tenants", 1)"#);
}

#[tokio::test(start_paused = true)]
async fn a_store_shows_its_size_and_no_key_or_response() {
    let store = LastGoodStore::new(9);
    let layer = LastGoodLayer::keyed(|user: &&'static str| *user).store(store.clone());
    layer.layer(Script::new([Step::ok("balance")])).oneshot("alice").await.unwrap();
    assert_debug_contains(store, "LastGoodStore { len: 1, .. }");
}

#[test]
fn a_classifier_shows_which_hooks_it_has() {
    assert_debug_contains(Classifier::new(), "Classifier { error_hooks: 0, response_hook: false }");
    let classifier = Classifier::new().error(|_: &std::io::Error| Class::Permanent);
    let classifier = classifier.response(|_: &u32| Class::Success);
    assert_debug_contains(classifier, "Classifier { error_hooks: 1, response_hook: true }");
}

#[tokio::test(start_paused = true)]
async fn an_error_shows_who_rejected_the_call_and_for_how_long() {
    assert_debug_contains(
        create_open_breaker().try_acquire().unwrap_err(),
        "Error { kind: CircuitOpen, class: Ignored, name: Some(\"`prices`\"), attempts: 0, \
         retry_after: Some(10s), source: None }",
    );
}

#[cfg(feature = "http")]
#[test]
fn last_good_for_http_shows_whether_callers_share_responses() {
    use tower_ballast::http::{HttpLayer, LastGood};

    let public = r#"LastGood { scope: "public", ttl: 1s, .. }"#;
    assert_debug_contains(LastGood::public(SECOND), public);
    let partitioned = LastGood::partitioned(SECOND, |_| Some("alice"));
    assert_debug_contains(partitioned, r#"LastGood { scope: "partitioned", ttl: 1s, .. }"#);

    assert_debug_contains(HttpLayer::new().last_good_layer(), "HttpLastGoodLayer(None)");
    let layer = HttpLayer::new().last_good(LastGood::public(SECOND));
    assert_debug_contains(layer.last_good_layer(), &format!("HttpLastGoodLayer(Some({public}))"));
}
