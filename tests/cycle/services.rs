//! A node as a service, and a closure that waits as a node.

use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_ballast::cycle::{NodeService, Tick, async_node_fn};
use tower_ballast::{Class, RetryBudget, RetryBudgetLayer};

use crate::common::ms;
use crate::support::{A, B, Fixture, Hook, node};

#[tokio::test(start_paused = true)]
async fn a_node_is_a_service_whose_clones_share_it_and_whose_marked_errors_are_retried() {
    let service = RetryBudgetLayer::new(RetryBudget::default())
        .layer(NodeService::new(node("it", "TVF").on(Hook::Init, "SF").with_output(A)));
    let outputs = service.clone().oneshot(Tick::new(7)).await.unwrap();
    assert_eq!((outputs.get(&A), outputs.veto()), (Some(&7), Some("too close")));
    let error = service.oneshot(Tick::new(8)).await.unwrap_err();
    assert_eq!((error.class(), error.attempts()), (Class::Permanent, 1));
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_waits_reads_and_writes() {
    let mut fixture = Fixture::new();
    let doubler = async_node_fn("doubler", |mut tick| async move {
        sleep(ms(5)).await;
        tick.write(&B, tick.read(&A)? * 2);
        Ok(tick)
    });
    fixture.add_scripted(node("source", "S").with_output(A)).done().unwrap();
    fixture.add(doubler).order(1).reads(&A).writes(&B).done().unwrap();
    fixture.run_ticks(3).await;
    assert_eq!((*fixture.blackboard().get(&B).unwrap(), fixture.elapsed_millis()), (6, 15));
}
