//! Each reader receives a command at most once.

use std::sync::mpsc::{Receiver, channel};

use tokio::time::sleep;
use tower_ballast::cycle::{Key, Node, SkipReason, async_node_fn, node_fn, transient};
use tower_ballast::{CircuitBreaker, Tier};

use crate::common::{assert_contains_all, ms, secs};
use crate::support::{A, Fixture, Hook, node};

const PAY: Key<u64> = Key::command("pay");

/// Writes the commands of each tick, and fails once they are used up.
fn build_fixture(batches: Vec<Vec<u64>>) -> Fixture {
    let (mut fixture, mut batches) = (Fixture::new(), batches.into_iter());
    let planner = node_fn("planner", move |tick| {
        batches.next().ok_or("down")?.into_iter().for_each(|amount| tick.write(&PAY, amount));
        Ok(())
    });
    fixture.add(planner).writes(&PAY).done().unwrap();
    fixture
}

/// Fails as transient after it has paid an amount of 13.
fn build_payer(name: &str) -> (impl Node + use<>, Receiver<u64>) {
    let (sender, payments) = channel();
    let payer = node_fn(name.to_owned(), move |tick| {
        let amount = *tick.read(&PAY)?;
        sender.send(amount)?;
        if amount == 13 { Err(transient("no response")) } else { Ok(()) }
    });
    (payer, payments)
}

/// Vetoes amounts above 100, and fails for 99.
fn build_guardrail() -> impl Node {
    node_fn("guardrail", |tick| {
        match *tick.read(&PAY)? {
            99 => return Err("undecided".into()),
            101.. => tick.veto("too much"),
            _ => {}
        }
        Ok(())
    })
}

#[tokio::test(start_paused = true)]
async fn a_command_is_repeated_neither_by_last_good_nor_by_a_retry() {
    let (mut fixture, (payer, payments)) = (build_fixture(vec![vec![13]]), build_payer("payer"));
    fixture.add(payer).tier(Tier::Execution).reads(&PAY).done().unwrap();
    assert_eq!(
        fixture.run_ticks(20).await.skipped["payer"],
        SkipReason::MissingInput("pay".into())
    );
    assert_eq!(payments.try_iter().collect::<Vec<_>>(), [13]);
    assert!(fixture.blackboard().get(&PAY).is_none());
}

#[tokio::test(start_paused = true)]
async fn every_reader_receives_every_command_in_order_at_its_own_rate() {
    let mut fixture = build_fixture(vec![vec![1, 2], vec![3]]);
    let receivers = [1, 3].map(|interval| {
        let (payer, payments) = build_payer(&format!("payer {interval}"));
        fixture.add(payer).order(1).every(interval).reads(&PAY).done().unwrap();
        payments
    });
    fixture.run_ticks(10).await;
    assert_eq!(receivers.map(|receiver| receiver.try_iter().collect::<Vec<_>>()), [[1, 2, 3]; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_without_a_command_is_healthy_and_in_its_safe_state() {
    let mut fixture = build_fixture(vec![vec![], vec![1], vec![], vec![]]);
    fixture.add_scripted(node("arm", "S")).order(1).reads(&PAY).done().unwrap();
    for is_running in [false, true, false, false] {
        assert!(fixture.run_ticks(1).await.is_healthy());
        assert_eq!(fixture.is_running("arm"), is_running);
    }
    assert_eq!(fixture.call_count("arm", Hook::Safe), 1);
}

#[tokio::test(start_paused = true)]
async fn a_command_waits_for_an_open_breaker_until_its_ttl_and_its_loss_is_reported() {
    for (reset_at, expected) in [(4_999, vec![1]), (5_000, vec![])] {
        let (mut fixture, (payer, payments)) = (build_fixture(vec![vec![1]]), build_payer("payer"));
        let breaker = CircuitBreaker::new("bank", Tier::Execution.breaker_config());
        fixture.add(payer).order(1).breaker(breaker.clone()).reads(&PAY).done().unwrap();
        breaker.force_open();
        assert_eq!(fixture.run_ticks(3).await.skipped["payer"], SkipReason::CircuitOpen);
        breaker.reset();
        let summary = fixture.tick_at(reset_at).await;
        assert_eq!(summary.dropped_commands.contains_key("pay"), expected.is_empty());
        assert_eq!(fixture.errors("payer").len(), usize::from(expected.is_empty()));
        assert_eq!(payments.try_iter().collect::<Vec<_>>(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_new_commands_and_reports_them() {
    let mut fixture = build_fixture(vec![(100..1_200).collect()]);
    let (payer, payments) = build_payer("payer");
    fixture.add(payer).order(1).reads(&PAY).done().unwrap();
    assert_eq!(fixture.run_ticks(1).await.dropped_commands["pay"], 76);
    fixture.run_ticks(1_100).await;
    assert!(payments.try_iter().eq(100..1_124));
}

#[tokio::test(start_paused = true)]
async fn only_the_commands_that_the_gate_passes_reach_a_later_reader() {
    for (interval, is_background) in [(1, false), (4, false), (1, true)] {
        let mut fixture =
            build_fixture([vec![vec![1, 500, 2], vec![99], vec![3]], vec![vec![]; 30]].concat());
        let (payer, payments) = build_payer("payer");
        fixture.add(build_guardrail()).order(1).gate().reads(&PAY).done().unwrap();
        let payer = fixture.add(payer).order(2).every(interval).reads(&PAY);
        if is_background { payer.background() } else { payer }.done().unwrap();
        for tick in 0..30 {
            fixture.tick_at(tick * 10).await;
        }
        assert_eq!(payments.try_iter().collect::<Vec<_>>(), [1, 2, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_does_not_read_a_command_drops_it_with_its_veto() {
    let (mut fixture, (payer, payments)) =
        (build_fixture(vec![vec![1], vec![2], vec![3]]), build_payer("payer"));
    fixture.add_scripted(node("guardrail", "SVS")).order(1).gate().done().unwrap();
    fixture.add(payer).order(2).reads(&PAY).done().unwrap();
    fixture.run_ticks(6).await;
    assert_eq!(payments.try_iter().collect::<Vec<_>>(), [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn an_emergency_drops_the_queued_commands() {
    let (mut fixture, (payer, payments)) = (build_fixture(vec![vec![1, 2]]), build_payer("payer"));
    fixture.add(payer).order(1).reads(&PAY).done().unwrap();
    fixture.run_ticks(1).await;
    fixture.control().emergency_stop();
    assert_eq!(fixture.run_ticks(1).await.dropped_commands["pay"], 1);
    fixture.control().reset_emergency();
    fixture.run_ticks(3).await;
    assert_eq!(payments.try_iter().collect::<Vec<_>>(), [1]);
}

#[test]
fn reading_a_command_as_a_value_is_refused() {
    let mut fixture = build_fixture(Vec::new());
    fixture
        .add_scripted(node("payer", "S"))
        .order(1)
        .reads(&Key::<u64>::new("pay"))
        .done()
        .unwrap();
    assert_contains_all(
        fixture.check().unwrap_err(),
        &["payer", "read as a value", "writes a command"],
    );
}

#[tokio::test(start_paused = true)]
async fn a_command_that_a_gate_writes_is_dropped_by_its_own_veto() {
    let (mut fixture, (payer, payments)) = (Fixture::new(), build_payer("payer"));
    let guardrail = node_fn("guardrail", |tick| {
        tick.write(&PAY, tick.id());
        if tick.id() == 2 {
            tick.veto("too much");
        }
        Ok(())
    });
    fixture.add(guardrail).gate().writes(&PAY).done().unwrap();
    fixture.add(payer).reads(&PAY).done().unwrap();
    fixture.run_ticks(4).await;
    assert_eq!(payments.try_iter().collect::<Vec<_>>(), [1, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_safety_node_reviews_the_commands_that_it_reads() {
    let (mut fixture, (payer, payments)) =
        (build_fixture(vec![vec![500], vec![1]]), build_payer("payer"));
    let guard = node_fn("guard", |tick| {
        if tick.get(&PAY).is_some_and(|amount| *amount > 100) {
            tick.veto("too much");
        }
        Ok(())
    });
    fixture.add(guard).tier(Tier::Safety).reads_optional(&PAY).done().unwrap();
    fixture.add(payer).order(1).reads(&PAY).done().unwrap();
    fixture.run_ticks(6).await;
    assert_eq!(payments.try_iter().collect::<Vec<_>>(), [1]);
}

#[tokio::test(start_paused = true)]
async fn an_approved_background_run_survives_a_refused_command_and_a_failing_planner() {
    let mut fixture = build_fixture(vec![vec![1], vec![500], vec![99]]);
    fixture.add(build_guardrail()).order(1).gate().reads(&PAY).done().unwrap();
    let payer = node("payer", "S").with_delay(Hook::Tick, 750).with_output(A);
    fixture.add_scripted(payer).order(1).background().reads(&PAY).done().unwrap();
    for tick in 0..10 {
        fixture.tick_at(tick * 100).await;
    }
    assert_eq!(fixture.blackboard().get(&A).map(|tick_id| *tick_id), Some(1));
    assert_eq!(fixture.call_times("payer", Hook::Safe), [800]);
}

#[tokio::test(start_paused = true)]
async fn a_command_is_dropped_and_reported_if_its_source_expires_or_no_tick_publishes_it() {
    for (lidar_script, tick_count, cause) in [("SF", 30, "TTL"), ("S", 20, "stopped")] {
        let (mut fixture, (payer, payments)) = (Fixture::new(), build_payer("payer"));
        let planner = async_node_fn("planner", |mut tick| async move {
            sleep(ms(19_500)).await;
            tick.write(&PAY, 1);
            Ok(tick)
        });
        fixture.add_scripted(node("lidar", lidar_script).with_output(A)).done().unwrap();
        let planner = fixture.add(planner).order(1).background().deadline(secs(60));
        planner.reads_optional(&A).writes(&PAY).done().unwrap();
        fixture.add(payer).order(2).reads(&PAY).done().unwrap();
        for second in 0..tick_count {
            fixture.tick_at(second * 1_000).await;
        }
        sleep(secs(1)).await;
        fixture.shutdown().await;
        assert_eq!(payments.try_iter().count(), 0);
        assert_contains_all(&fixture.errors("payer")[0], &["dropped 1", cause]);
    }
}
