//! Orders, tiers and the summary's times.

use tower_ballast::cycle::topics;
use tower_ballast::{FailurePolicy, Tier};

use crate::common::ms;
use crate::support::{Fixture, Hook, node};

const TIERS: [Tier; 5] =
    [Tier::Safety, Tier::Knowledge, Tier::Perception, Tier::Planning, Tier::Execution];

#[tokio::test(start_paused = true)]
async fn orders_run_sequentially_and_do_not_change_how_failures_are_handled() {
    let mut fixture = Fixture::new();
    for order in [5, 0, 1] {
        fixture.add_scripted(node(order.to_string(), "T")).order(order).done().unwrap();
    }
    let summary = fixture.run_ticks(20).await;
    assert_eq!(fixture.callers(Hook::Init), ["0", "1", "5"]);
    assert_eq!(fixture.callers(Hook::Tick), ["0", "1", "5"].repeat(20));
    assert_eq!((summary.failed.len(), summary.emergency_mode), (3, false));
    assert!(["0", "1", "5"].iter().all(|name| fixture.breaker(name).is_none()));
}

#[tokio::test(start_paused = true)]
async fn twenty_nine_nodes_run_once_a_tick_with_tiers_sequential_and_siblings_concurrent() {
    let mut fixture = Fixture::new();
    for n in (0..29).rev() {
        fixture
            .add_scripted(node(n.to_string(), "S").with_delay(Hook::Tick, 40))
            .tier(TIERS[n % 5])
            .done()
            .unwrap();
    }
    let summary = fixture.run_ticks(2).await;
    for n in 0..29 {
        let start = n % 5 * 40;
        assert_eq!(fixture.call_times(&n.to_string(), Hook::Tick), [start, start + 200]);
    }
    let times = summary.order_times.iter().map(|timing| (timing.order, timing.tier, timing.time));
    assert!(times.eq(TIERS.map(|tier| (tier as u32, Some(tier), ms(40)))));
    assert!(summary.node_times().map(|(_, time)| time).eq([ms(40); 29]));
    assert_eq!((summary.wall_ms, summary.is_healthy()), (200.0, true));
}

#[tokio::test(start_paused = true)]
async fn each_tier_has_the_attempts_deadline_and_threshold_of_its_row() {
    let rows = [(1, 50, 2), (3, 200, 5), (2, 150, 7), (2, 100, 10), (2, 100, 10)];
    for (tier, (attempts, deadline, threshold)) in TIERS.into_iter().zip(rows) {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("it", "HT")).tier(tier).done().unwrap();
        assert_eq!(fixture.run_ticks(1).await.wall_ms, f64::from(deadline), "{tier:?}");
        for tick in 2..=threshold {
            assert_eq!(
                fixture.run_ticks(1).await.open_circuits.len(),
                usize::from(tick == threshold)
            );
        }
        assert_eq!(
            fixture.call_count("it", Hook::Tick),
            1 + (threshold - 1) * attempts,
            "{tier:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_untiered_node_has_one_attempt_of_a_second() {
    let mut fixture = Fixture::with_policy(node("it", "H"), FailurePolicy::Ignore);
    fixture.run_ticks(2).await;
    assert_eq!(fixture.call_times("other", Hook::Tick), [1_000, 2_000]);
}

#[tokio::test(start_paused = true)]
async fn settings_override_the_tier_whichever_comes_first() {
    let mut fixture = Fixture::new();
    fixture
        .add_scripted(node("late", "H"))
        .order(9)
        .deadline(ms(7))
        .tier(Tier::Knowledge)
        .done()
        .unwrap();
    fixture
        .add_scripted(node("early", "H"))
        .tier(Tier::Execution)
        .order(0)
        .deadline(ms(3))
        .done()
        .unwrap();
    fixture.run_ticks(1).await;
    assert_eq!((fixture.call_times("late", Hook::Tick), fixture.elapsed_millis()), (vec![3], 10));
}

#[tokio::test(start_paused = true)]
async fn a_node_added_between_ticks_is_initialised_and_runs_in_its_order() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("old", "S")).order(1).done().unwrap();
    fixture.run_ticks(1).await;
    fixture.add_scripted(node("new", "S")).done().unwrap();
    fixture.run_ticks(1).await;
    assert_eq!(fixture.callers(Hook::Init), ["old", "new"]);
    assert_eq!(fixture.callers(Hook::Tick), ["old", "new", "old"]);
}

#[tokio::test(start_paused = true)]
async fn each_summary_is_published_even_past_a_listener_that_panics() {
    let mut fixture = Fixture::new();
    let (sender, receiver) = std::sync::mpsc::channel();
    fixture.on_tick(|_, _| panic!("boom"));
    fixture.on_tick(move |summary, _| sender.send(summary.tick_id).unwrap());
    fixture.run_ticks(2).await;
    assert!(receiver.try_iter().eq([1, 2]));
    assert_eq!(fixture.blackboard().get(&topics::SUMMARY).unwrap().tick_id, 2);
    assert_eq!(fixture.control().summary().unwrap().tick_id, 2);
}
