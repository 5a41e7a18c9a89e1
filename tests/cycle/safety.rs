//! The safety nodes gate each tick.

use tower_ballast::cycle::SkipReason;
use tower_ballast::{Class, Classifier, FailurePolicy, Tier};

use crate::common::{assert_contains_all, secs};
use crate::support::{A, Fixture, Hook, node};

#[tokio::test(start_paused = true)]
async fn one_failure_or_veto_holds_all_others_back_for_that_tick_with_no_emergency() {
    for script in ["FS", "TS", "PS", "HS", "VS"] {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("untiered", "S")).order(0).done().unwrap();
        fixture.add_scripted(node("tiered", "S")).tier(Tier::Planning).done().unwrap();
        fixture.add_scripted(node("guard", script)).tier(Tier::Safety).order(7).done().unwrap();
        fixture.add_scripted(node("last guard", "S")).tier(Tier::Safety).order(8).done().unwrap();
        let summary = fixture.run_ticks(1).await;
        assert!(summary.skipped.values().eq(&[SkipReason::Safety, SkipReason::Safety]));
        assert!(!summary.emergency_mode && fixture.callers(Hook::Safe).is_empty());
        assert!(fixture.run_ticks(1).await.is_healthy());
        assert_eq!(
            fixture.callers(Hook::Tick),
            ["guard", "last guard", "guard", "last guard", "untiered", "tiered"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_veto_is_a_healthy_result_that_keeps_its_outputs() {
    let mut fixture = Fixture::new();
    fixture
        .add_scripted(node("guard", "V").with_output(A))
        .tier(Tier::Safety)
        .failure_policy(FailurePolicy::Fatal)
        .done()
        .unwrap();
    let summary = fixture.run_ticks(10).await;
    assert_eq!((&*summary.vetoes["guard"], summary.emergency_mode), ("too close", false));
    assert_eq!(*fixture.blackboard().get(&A).unwrap(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_safety_output_is_never_stale_and_its_safety_reader_is_never_skipped() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("first", "SF").with_output(A)).tier(Tier::Safety).done().unwrap();
    fixture
        .add_scripted(node("second", "S").with_input(A))
        .tier(Tier::Safety)
        .order(1)
        .reads(&A)
        .done()
        .unwrap();
    fixture.run_ticks(2).await;
    assert_eq!((fixture.last_input("second"), fixture.call_count("second", Hook::Tick)), (None, 2));
}

#[tokio::test(start_paused = true)]
async fn a_safety_node_that_its_policy_holds_back_keeps_the_gate_shut_and_starts_an_emergency() {
    for policy in [FailurePolicy::skip(1, secs(1)), FailurePolicy::restart(1, secs(1))] {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("guard", "FS")).tier(Tier::Safety).done().unwrap();
        fixture.add_scripted(node("drive", "S")).done().unwrap();
        fixture.handler("guard").unwrap().set_policy(policy).unwrap();
        assert!(!fixture.tick_at(0).await.emergency_mode);
        assert!(fixture.tick_at(999).await.emergency_mode);
        for at in [61_000, 62_000, 63_000, 64_000] {
            fixture.tick_at(at).await;
        }
        assert_eq!(fixture.call_times("drive", Hook::Tick), [64_000]);
    }
}

#[tokio::test(start_paused = true)]
async fn two_failed_inits_start_an_emergency() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "S").on(Hook::Init, "F")).tier(Tier::Safety).done().unwrap();
    assert!(!fixture.run_ticks(1).await.emergency_mode);
    assert!(fixture.run_ticks(1).await.emergency_mode);
}

#[tokio::test(start_paused = true)]
async fn an_error_of_any_class_counts_as_a_failure_and_is_no_good_probe() {
    for class in [Class::Throttled, Class::Ignored, Class::Declined, Class::Success] {
        let mut fixture = Fixture::new();
        let classifier = Classifier::new().any_error(move |_| Some(class));
        fixture
            .add_scripted(node("guard", "F"))
            .tier(Tier::Safety)
            .classifier(classifier)
            .done()
            .unwrap();
        assert!(fixture.run_ticks(2).await.emergency_mode);
        assert_eq!(fixture.tick_at(60_000).await.open_circuits, ["guard"]);
        assert_eq!(fixture.errors("guard").len(), 3);
    }
}

#[test]
fn the_skip_policy_is_refused() {
    let (mut fixture, skip) = (Fixture::new(), FailurePolicy::skip(1, secs(1)));
    let refusal =
        fixture.add_scripted(node("guard", "S")).failure_policy(skip).tier(Tier::Safety).done();
    assert_contains_all(refusal.unwrap_err(), &["guard", "failure_policy"]);
}
