//! Nodes that are added after the first tick.

use tower_ballast::cycle::{Key, SkipReason};
use tower_ballast::{BreakerConfig, CircuitBreaker, Tier};

use crate::common::{assert_contains_all, ms};
use crate::support::{A, B, Fixture, Hook, node};

async fn start_fixture() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "S")).tier(Tier::Safety).reads_optional(&B).done().unwrap();
    fixture.run_ticks(1).await;
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_quick_init_is_followed_by_a_tick_at_once() {
    let mut fixture = start_fixture().await;
    fixture.add_scripted(node("late", "S").with_output(A)).done().unwrap();
    assert!(fixture.run_ticks(1).await.is_healthy());
    assert_eq!(*fixture.blackboard().get(&A).unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_slow_init_does_not_hold_up_the_safety_checks() {
    let mut fixture = start_fixture().await;
    fixture
        .add_scripted(node("late", "S").with_delay(Hook::Init, 5_000))
        .deadline(ms(50))
        .done()
        .unwrap();
    for at in [100, 200] {
        assert_eq!(fixture.tick_at(at).await.skipped["late"], SkipReason::Restarting);
    }
    assert!(fixture.tick_at(5_200).await.is_healthy());
    assert_eq!(fixture.call_times("guard", Hook::Tick), [0, 100, 200, 5_200]);
}

#[tokio::test(start_paused = true)]
async fn one_that_does_not_fit_is_refused_and_leaves_no_trace() {
    let mut fixture = start_fixture().await;
    let shared = CircuitBreaker::new("shared", BreakerConfig::default());
    let error = fixture
        .add_scripted(node("late", "S").with_output(B))
        .reads(&A)
        .breaker(shared.clone())
        .done();
    assert_contains_all(error.unwrap_err(), &["late", "`a`"]);
    let error = fixture.add_scripted(node("late", "S")).writes(&Key::<f64>::new("b")).done();
    assert_contains_all(error.unwrap_err(), &["guard", "`b`", "late"]);
    shared.force_open();
    assert!(fixture.run_ticks(1).await.is_healthy());

    fixture.add_scripted(node("late", "S").with_output(B)).done().unwrap();
    assert!(fixture.run_ticks(1).await.is_healthy());
    assert_eq!(fixture.callers(Hook::Tick), ["guard", "guard", "guard", "late"]);
}
