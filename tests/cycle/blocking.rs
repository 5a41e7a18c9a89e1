//! Nodes on dedicated threads, in real time.

use std::sync::mpsc;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;
use tower_ballast::cycle::{Node, NodeResult, Scheduler, Tick, node_fn};
use tower_ballast::{FailurePolicy, Tier};

use crate::common::{assert_contains_all, ms, secs};
use crate::safe_state::trigger_emergency;
use crate::support::{Fixture, Hook, node};

/// A node that blocks in each tick until it receives a message on `unblock_receiver`.
struct BlockingNode {
    unblock_receiver: mpsc::Receiver<()>,
    calls: UnboundedSender<Hook>,
}

impl Node for BlockingNode {
    fn name(&self) -> &str {
        "it"
    }

    async fn tick(&mut self, _: &mut Tick) -> NodeResult {
        self.calls.send(Hook::Tick)?;
        Ok(self.unblock_receiver.recv()?)
    }

    async fn enter_safe_state(&mut self) -> NodeResult {
        Ok(self.calls.send(Hook::Safe)?)
    }

    async fn shutdown(&mut self) -> NodeResult {
        Ok(self.calls.send(Hook::Shutdown)?)
    }
}

fn create_blocking_node() -> (BlockingNode, mpsc::Sender<()>, UnboundedReceiver<Hook>) {
    let ((unblock_sender, unblock_receiver), (calls, called)) =
        (mpsc::channel(), unbounded_channel());
    (BlockingNode { unblock_receiver, calls }, unblock_sender, called)
}

#[tokio::test]
async fn a_sibling_runs_while_a_blocking_node_blocks() {
    let (mut fixture, (subject, unblock_sender, _called)) =
        (Fixture::new(), create_blocking_node());
    fixture.add(subject).blocking().deadline(secs(20)).done().unwrap();
    fixture.add(node_fn("sibling", move |_| Ok(unblock_sender.send(())?))).done().unwrap();
    assert!(fixture.run_ticks(3).await.is_healthy());
}

#[tokio::test]
async fn a_stuck_node_fails_each_tick_and_is_not_entered_until_it_returns() {
    let (mut fixture, (subject, unblock_sender, mut called)) =
        (Fixture::new(), create_blocking_node());
    fixture.add(subject).blocking().deadline(ms(50)).done().unwrap();
    fixture.add_scripted(node("other", "S")).order(1).done().unwrap();
    assert!(fixture.run_ticks(1).await.failed.contains_key("it"));
    assert_eq!(called.recv().await, Some(Hook::Tick));
    for _ in 0..3 {
        assert_contains_all(&fixture.run_ticks(1).await.failed["it"], &["stuck"]);
    }
    assert_eq!(
        (
            called.len(),
            fixture.call_count("other", Hook::Tick),
            fixture.policy("it").total_failures
        ),
        (0, 4, 4)
    );

    let recovery = async {
        while !fixture.run_ticks(1).await.is_healthy() {
            unblock_sender.send(()).unwrap();
            tokio::task::yield_now().await;
        }
    };
    timeout(secs(20), recovery).await.unwrap();
}

#[tokio::test]
async fn a_stuck_node_does_not_hold_up_a_stop_and_is_made_safe_when_it_returns() {
    let (subject, unblock_sender, mut called) = create_blocking_node();
    let mut fixture = Fixture::with_scheduler(Scheduler::new().stop_timeout(ms(50)));
    fixture
        .add(subject)
        .blocking()
        .deadline(ms(50))
        .failure_policy(FailurePolicy::Fatal)
        .done()
        .unwrap();
    fixture.add_scripted(node("other", "S")).done().unwrap();
    fixture.run_to_fatal_stop(ms(20)).await;
    assert_eq!(fixture.callers(Hook::Shutdown), ["other"]);
    unblock_sender.send(()).unwrap();
    for hook in [Hook::Tick, Hook::Safe, Hook::Shutdown] {
        assert_eq!(called.recv().await, Some(hook));
    }
}

#[tokio::test]
async fn a_panic_leaves_the_thread_working() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("it", "PS")).blocking().deadline(secs(20)).done().unwrap();
    assert_contains_all(&fixture.run_ticks(1).await.failed["it"], &["boom"]);
    assert!(fixture.run_ticks(1).await.is_healthy());
}

#[tokio::test]
async fn emergencies_queue_one_safe_state_for_a_node_that_stays_stuck() {
    let (subject, unblock_sender, mut called) = create_blocking_node();
    let mut fixture = Fixture::with_scheduler(Scheduler::new().stop_timeout(ms(20)));
    fixture.add_scripted(node("guard", "S")).tier(Tier::Safety).deadline(secs(20)).done().unwrap();
    fixture.add(subject).blocking().deadline(ms(50)).done().unwrap();
    for _ in 0..4 {
        assert!(fixture.run_ticks(1).await.failed.contains_key("it"));
        trigger_emergency(&mut fixture).await;
    }
    fixture.shutdown().await;
    unblock_sender.send(()).unwrap();
    for hook in [Hook::Tick, Hook::Safe, Hook::Shutdown] {
        assert_eq!(called.recv().await, Some(hook));
    }
}

#[tokio::test]
async fn a_blocking_background_node_does_not_delay_the_ticks_or_count_as_stuck() {
    let (mut fixture, (subject, unblock_sender, mut called)) =
        (Fixture::new(), create_blocking_node());
    fixture.add(subject).blocking().background().deadline(secs(20)).done().unwrap();
    assert!(fixture.run_ticks(1).await.is_healthy());
    assert_eq!(called.recv().await, Some(Hook::Tick));
    assert!(fixture.run_ticks(100).await.is_healthy());

    fixture.control().emergency_stop();
    assert!(fixture.run_ticks(1).await.emergency_mode && called.is_empty());
    unblock_sender.send(()).unwrap();
    assert_eq!(called.recv().await, Some(Hook::Safe));
}

#[tokio::test]
async fn dropping_the_scheduler_waits_for_the_safe_state_of_a_blocking_node() {
    let (mut fixture, (subject, unblock_sender, mut called)) =
        (Fixture::new(), create_blocking_node());
    fixture.add(subject).blocking().deadline(secs(20)).done().unwrap();
    unblock_sender.send(()).unwrap();
    fixture.run_ticks(1).await;
    drop(fixture);
    assert_eq!([called.try_recv(), called.try_recv()], [Ok(Hook::Tick), Ok(Hook::Safe)]);
}

#[tokio::test]
async fn a_synchronous_node_that_returns_after_its_deadline_fails() {
    for tier in [Tier::Safety, Tier::Planning] {
        let mut fixture = Fixture::new();
        let slow = node_fn("slow", |_| {
            std::thread::sleep(ms(30));
            Ok(())
        });
        fixture.add(slow).tier(tier).deadline(ms(5)).done().unwrap();
        fixture
            .add_scripted(node("motor", "S"))
            .tier(Tier::Execution)
            .deadline(secs(20))
            .done()
            .unwrap();
        assert_contains_all(&fixture.run_ticks(1).await.failed["slow"], &["timed out", "5ms"]);
        assert_eq!(fixture.is_running("motor"), tier != Tier::Safety);
    }
}
