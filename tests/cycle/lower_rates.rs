//! Nodes that do not run on every tick.

use tower_ballast::Tier;
use tower_ballast::cycle::Freshness::{Fresh, LastGood};

use crate::support::{A, Fixture, Hook, node};

fn build_slow_mapper(map: &'static str) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("map", map).with_output(A)).every(3).done().unwrap();
    fixture
        .add_scripted(node("reader", "S").with_input(A))
        .order(1)
        .reads_optional(&A)
        .done()
        .unwrap();
    fixture
}

#[tokio::test(start_paused = true)]
async fn the_output_stays_fresh_between_runs() {
    let mut fixture = build_slow_mapper("S");
    for tick in 0..7 {
        assert!(fixture.tick_at(tick * 10_000).await.is_healthy());
        assert_eq!(
            fixture.last_input("reader"),
            Some((tick / 3 * 3 + 1, Fresh, u128::from(tick % 3 * 10_000)))
        );
    }
    assert_eq!(fixture.call_times("map", Hook::Tick), [0, 30_000, 60_000]);
}

#[tokio::test(start_paused = true)]
async fn the_ttl_starts_at_the_first_failed_run_and_is_not_renewed_by_the_next() {
    let mut fixture = build_slow_mapper("SF");
    for at in [0, 10_000, 20_000, 30_000, 31_000, 32_000, 33_000, 34_999] {
        fixture.tick_at(at).await;
    }
    assert_eq!(fixture.last_input("reader"), Some((1, LastGood, 34_999)));
    fixture.tick_at(35_000).await;
    assert_eq!(fixture.last_input("reader"), None);
}

#[tokio::test(start_paused = true)]
async fn the_ttl_starts_at_the_first_skipped_run() {
    let mut fixture = build_slow_mapper("S");
    fixture.add_scripted(node("guard", "SV")).tier(Tier::Safety).done().unwrap();
    fixture.run_ticks(3).await;
    assert_eq!(fixture.tick_at(30_000).await.degraded_keys, ["a"]);
    assert_eq!(fixture.tick_at(34_999).await.degraded_keys, ["a"]);
    fixture.tick_at(35_000).await;
    assert!(fixture.blackboard().get(&A).is_none());
}
