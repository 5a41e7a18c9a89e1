//! The conditions under which `/ready` returns 503.

use serde_json::json;
use tokio::time::advance;
use tower_ballast::{FailureHandler, FailurePolicy, FailurePolicyLayer};

use crate::common::secs;
use crate::support::{Fixture, call_through, trip_breaker};

async fn assert_reasons(fixture: &Fixture, reasons: &[&str]) {
    let (status, answer) = fixture.get("/ready").await;
    assert_eq!(answer, json!({ "ready": reasons.is_empty(), "reasons": reasons }));
    assert_eq!(status, if reasons.is_empty() { 200 } else { 503 });
    let (status, answer) = fixture.get("/status").await;
    assert_eq!((status.as_u16(), &answer["reasons"]), (200, &json!(reasons)));
}

fn create_fixture_requiring(breaker: &str) -> Fixture {
    let fixture = Fixture::new();
    Fixture { health: fixture.health.unready_while_open(breaker), ..fixture }
}

#[tokio::test]
async fn a_dependency_that_is_down_leaves_it_ready() {
    let fixture = Fixture::new();
    let breaker = fixture.register_breaker("prices");
    breaker.force_open();
    assert_reasons(&fixture, &[]).await;
}

#[tokio::test(start_paused = true)]
async fn a_required_breaker_makes_it_unready_only_until_it_needs_calls_to_probe_with() {
    let fixture = create_fixture_requiring("database");
    let breaker = fixture.register_breaker("database");
    assert_reasons(&fixture, &[]).await;
    trip_breaker(&breaker, "refused").await;
    assert_reasons(&fixture, &["circuit `database` is open"]).await;
    advance(secs(10)).await;
    assert_reasons(&fixture, &[]).await;
}

#[tokio::test]
async fn a_required_name_must_exist_and_counts_for_each_of_its_keys() {
    let fixture = create_fixture_requiring("shards");
    assert_reasons(&fixture, &["no breaker is named `shards`"]).await;
    let shards = fixture.register_breakers("shards");
    assert_reasons(&fixture, &[]).await;
    shards.force_open(&7);
    assert_reasons(&fixture, &["circuit `shards` is open"]).await;
}

#[tokio::test]
async fn a_policy_that_has_stopped_makes_it_unready_and_one_that_holds_does_not() {
    let fixture = Fixture::new();
    let radio = FailureHandler::new("radio", FailurePolicy::skip(1, secs(60))).unwrap();
    let motor = FailureHandler::new("motor", FailurePolicy::Fatal).unwrap();
    fixture.registry.register(&radio).register(&motor);
    call_through(FailurePolicyLayer::new(radio.clone()), Err("no carrier")).await;
    assert_reasons(&fixture, &[]).await;
    call_through(FailurePolicyLayer::new(motor.clone()), Err("stalled")).await;
    assert_reasons(&fixture, &["`motor` has stopped"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_scheduler_is_unready_in_an_emergency_and_once_stopped() {
    let fixture = Fixture::new();
    let mut robot = fixture.register_robot();
    robot.cause_emergency().await;
    assert_reasons(&fixture, &["scheduler `robot` is in emergency mode"]).await;
    robot.scheduler.control().reset_emergency();
    robot.scheduler.tick().await.unwrap();
    assert_reasons(&fixture, &[]).await;
    robot.scheduler.shutdown().await;
    assert_reasons(&fixture, &["scheduler `robot` has stopped"]).await;
}
