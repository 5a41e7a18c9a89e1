//! A gate blocks the later orders of a tick.

use tower_ballast::cycle::SkipReason;

use crate::common::assert_contains_all;
use crate::support::{Fixture, Hook, node};

#[tokio::test(start_paused = true)]
async fn a_veto_or_a_failure_holds_back_the_rest_of_its_order_and_the_later_ones() {
    for script in ["SVS", "SFS", "SPS", "SHS"] {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("planner", "S")).done().unwrap();
        fixture.add_scripted(node("motor", "S")).order(1).done().unwrap();
        fixture.add_scripted(node("guardrail", script)).order(1).gate().done().unwrap();
        fixture.add_scripted(node("arm", "S")).order(2).done().unwrap();
        let summary = fixture.run_ticks(2).await;
        assert_eq!(
            summary.skipped,
            ["arm", "motor"].map(|name| (name.to_owned(), SkipReason::Gate)).into()
        );
        assert_eq!(summary.vetoes.contains_key("guardrail"), script == "SVS");
        assert_eq!(fixture.callers(Hook::Safe), ["motor", "arm"]);
        assert!(fixture.run_ticks(1).await.is_healthy() && fixture.is_running("motor"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_cannot_run_stays_closed() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guardrail", "S").on(Hook::Init, "F")).gate().done().unwrap();
    fixture.add_scripted(node("motor", "S")).order(1).done().unwrap();
    assert_eq!(fixture.run_ticks(3).await.skipped["motor"], SkipReason::Gate);
    assert_eq!(fixture.call_count("motor", Hook::Tick), 0);
}

#[tokio::test(start_paused = true)]
async fn a_veto_without_the_declaration_is_an_error_but_still_holds() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guardrail", "V")).done().unwrap();
    fixture.add_scripted(node("motor", "S")).order(1).done().unwrap();
    assert_contains_all(&fixture.run_ticks(1).await.failed["guardrail"], &["gate()", "too close"]);
    assert_eq!(fixture.call_count("motor", Hook::Tick), 0);
}
