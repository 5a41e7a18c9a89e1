//! Wiring errors that are detected before the first tick, and those that fail a tick.

use tower_ballast::cycle::{CycleError, Key, topics};
use tower_ballast::{FailurePolicy, Tier};

use crate::common::{assert_contains_all, ms, secs};
use crate::support::{A, B, Fixture, Hook, node};

#[test]
fn a_taken_name_or_key_is_refused_and_leaves_no_trace() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("lidar", "S").with_output(A)).done().unwrap();
    assert_contains_all(
        fixture.add_scripted(node("lidar", "S").with_output(B)).done().unwrap_err(),
        &["lidar", "name"],
    );
    assert_contains_all(
        fixture.add_scripted(node("radar", "S").with_output(A)).done().unwrap_err(),
        &["radar", "`a`", "lidar"],
    );
    let error = fixture
        .add_scripted(node("radar", "S"))
        .writes(&topics::EMERGENCY_STOP)
        .done()
        .unwrap_err();
    assert_contains_all(error, &["radar", "safety.EMERGENCY_STOP"]);
    fixture.add_scripted(node("radar", "S").with_output(B)).done().unwrap();
}

#[test]
fn an_invalid_setting_names_the_node_and_the_field() {
    let mut fixture = Fixture::new();
    let cam = || node("cam", "S");
    for (field, result) in [
        ("every", fixture.add_scripted(cam()).every(0).done()),
        ("every", fixture.add_scripted(cam()).tier(Tier::Safety).every(2).done()),
        ("deadline", fixture.add_scripted(cam()).deadline(ms(0)).done()),
        (
            "max_failures",
            fixture.add_scripted(cam()).failure_policy(FailurePolicy::skip(0, secs(1))).done(),
        ),
        ("`a`", fixture.add_scripted(cam()).reads(&A).reads_optional(&A).done()),
    ] {
        assert_contains_all(result.unwrap_err(), &["cam", field]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_required_input_that_no_earlier_order_writes_is_an_error_before_anything_runs() {
    for writer_order in [None, Some(1), Some(2)] {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("reader", "S")).order(1).reads(&A).done().unwrap();
        if let Some(order) = writer_order {
            fixture.add_scripted(node("writer", "S").with_output(A)).order(order).done().unwrap();
        }
        let Err(CycleError::Wiring(error)) = fixture.tick().await else { panic!("it ticks") };
        assert_contains_all(error, &["reader", "`a`"]);
        assert!(fixture.callers(Hook::Init).is_empty());
    }
}

#[test]
fn an_input_of_the_wrong_type_or_about_an_unknown_node_is_an_error() {
    for key in ["a", "circuit.EMERGENCY", "circuit.ghost.opened"] {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("writer", "S").with_output(A)).done().unwrap();
        fixture
            .add_scripted(node("reader", "S"))
            .reads_optional(&Key::<topics::CircuitOpened>::new(key))
            .done()
            .unwrap();
        assert_contains_all(fixture.check().unwrap_err(), &["reader", key]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_undeclared_key_or_a_veto_outside_the_safety_tier_fails_the_node() {
    let mut fixture = Fixture::new();
    fixture.add(node("writer", "S").with_output(A)).done().unwrap();
    fixture.add(node("reader", "S").with_input(B)).done().unwrap();
    fixture.add(node("vetoer", "V")).done().unwrap();
    let summary = fixture.run_ticks(1).await;
    for (name, part) in [("writer", "`a`"), ("reader", "`b`"), ("vetoer", "veto")] {
        assert_contains_all(&summary.failed[name], &[part]);
    }
}
