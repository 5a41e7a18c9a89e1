//! How long a mark of staleness stays in a feedback loop.

use tower_ballast::cycle::Freshness::{Derived, Fresh};
use tower_ballast::cycle::Key;

use crate::support::{A, B, C, Fixture, node};

#[tokio::test(start_paused = true)]
async fn unrelated_loops_do_not_prolong_it() {
    for others in [0, 100] {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("a", "SFS").with_output(A)).reads_optional(&A).done().unwrap();
        for key in (0..others).map(|other| Key::named(format!("k{other}"))) {
            let other = node(key.name(), "S").with_output(key.clone());
            fixture.add_scripted(other).reads_optional(&key).done().unwrap();
        }
        assert_eq!(fixture.run_ticks(3).await.degraded_keys, ["a"]);
        assert!(fixture.run_ticks(1).await.is_healthy());
    }
}

#[tokio::test(start_paused = true)]
async fn the_feedback_hops_of_one_loop_do_not_count_in_the_next() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("a", "SFS").with_output(A)).reads_optional(&A).done().unwrap();
    fixture
        .add_scripted(node("b", "S").with_output(B))
        .reads_optional(&A)
        .reads_optional(&C)
        .done()
        .unwrap();
    fixture.add_scripted(node("c", "S").with_output(C)).reads_optional(&B).done().unwrap();
    fixture.run_ticks(3).await;
    for expected in [Derived, Derived, Fresh] {
        fixture.run_ticks(1).await;
        assert_eq!(fixture.freshness(&C), Some(expected));
    }
}
