//! Readiness while a scheduler is stuck, or a node is not in its safe state.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;
use tower_ballast::Tier;
use tower_ballast::cycle::{Node, NodeResult, Scheduler, Tick, async_node_fn, node_fn};

use crate::common::secs;
use crate::support::Fixture;

#[tokio::test(start_paused = true)]
async fn ready_fails_while_a_tick_is_overdue() {
    let (fixture, mut robot) = (Fixture::new(), Scheduler::named("robot"));
    fixture.registry.register(&robot);
    let planner = async_node_fn("planner", |tick| async move {
        sleep(secs(if tick.id() == 500 { 20 } else { 0 })).await;
        Ok(tick)
    });
    robot.add(planner).deadline(secs(60)).done().unwrap();
    tokio::spawn(async move { robot.run(Duration::from_millis(10)).await });
    sleep(secs(4)).await;
    assert_eq!(fixture.get("/ready").await.0, 200);
    sleep(secs(3)).await;
    let expected = json!(["scheduler `robot` is stuck: a tick is overdue"]);
    assert_eq!(fixture.get("/ready").await.1["reasons"], expected);
    sleep(secs(20)).await;
    assert_eq!(fixture.get("/ready").await.0, 200);
}

struct FailingSafeStateNode;

impl Node for FailingSafeStateNode {
    fn name(&self) -> &str {
        "motor"
    }

    async fn tick(&mut self, _: &mut Tick) -> NodeResult {
        Ok(())
    }

    async fn enter_safe_state(&mut self) -> NodeResult {
        Err("jammed".into())
    }
}

#[tokio::test(start_paused = true)]
async fn ready_fails_while_a_safe_state_fails() {
    let (fixture, mut robot) = (Fixture::new(), Scheduler::new());
    fixture.registry.register(&robot);
    let guard = node_fn("guard", |tick| {
        if (2..=3).contains(&tick.id()) {
            tick.veto("too close");
        }
        Ok(())
    });
    robot.add(guard).tier(Tier::Safety).done().unwrap();
    robot.add(FailingSafeStateNode).done().unwrap();
    for expected in [200, 503, 503, 200] {
        robot.tick().await.unwrap();
        assert_eq!(fixture.get("/ready").await.0, expected);
    }
}
