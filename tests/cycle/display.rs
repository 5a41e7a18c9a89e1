//! Records and summaries as text.

use tower_ballast::cycle::node_fn;
use tower_ballast::{FailurePolicy, Tier};

use crate::common::ms;
use crate::support::{A, Fixture, Hook, node};

fn lines(fixture: &Fixture) -> Vec<String> {
    fixture.get_blackbox().unwrap().records().map(|record| record.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_name_or_an_error_cannot_break_the_line() {
    let mut fixture = Fixture::new();
    fixture.add(node_fn("c\nam", |_| Err("no\r\nlens\u{2028}é".into()))).done().unwrap();
    let summary = fixture.run_ticks(1).await.to_string();
    assert_eq!(summary, r"tick 1: c\nam failed (no\r\nlens\u{2028}é)");
    assert_eq!(lines(&fixture), [r"tick 1: c\nam failed (error): no\r\nlens\u{2028}é"]);
}

#[tokio::test(start_paused = true)]
async fn a_summary_names_what_is_wrong_and_shortens_long_lists() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "SVF")).tier(Tier::Safety).done().unwrap();
    fixture.add_scripted(node("a", "S").with_output(A)).done().unwrap();
    for name in ["b", "c", "d"] {
        fixture.add_scripted(node(name, "S")).done().unwrap();
    }
    assert_eq!(fixture.run_ticks(1).await.to_string(), "tick 1: healthy");
    assert_eq!(
        fixture.run_ticks(1).await.to_string(),
        "tick 2: guard vetoed (too close); skipped (safety): a, b, c and 1 more; stale: a"
    );
    assert_eq!(
        fixture.run_ticks(2).await.to_string(),
        "tick 4: EMERGENCY; guard failed (broken); open: guard; \
         skipped (emergency): a, b, c and 1 more; stale: a"
    );
}

#[tokio::test(start_paused = true)]
async fn records_hold_the_nodes_own_errors_even_when_its_policy_stops_it() {
    let subject = node("it", "F").on(Hook::Init, "SFP");
    let mut fixture = Fixture::with_policy(subject, FailurePolicy::restart(2, ms(100)));
    fixture.run_to_fatal_stop(ms(200)).await;
    assert_eq!(fixture.errors("it"), ["broken", "broken", "`it` panicked: boom"]);

    let mut fixture = Fixture::with_policy(node("it", "F"), FailurePolicy::Fatal);
    fixture.run_to_fatal_stop(ms(100)).await;
    assert_eq!(
        lines(&fixture),
        ["tick 1: it failed (critical): broken", "tick 1: fatal stop: it", "tick 1: shut down"]
    );
}
