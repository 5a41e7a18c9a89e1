//! A scheduler and its nodes.

use tower_ballast::cycle::{Scheduler, node_fn};
use tower_ballast::registry::Registry;
use tower_ballast::{CircuitBreaker, RetryBudget, Tier};

use crate::common::threshold_1_config;
use crate::{count_components, drain_updates, format_paths, run_in_both_registration_orders};

#[tokio::test(start_paused = true)]
async fn nodes_ticks_and_an_emergency_are_seen_whenever_it_was_registered() {
    run_in_both_registration_orders(async |early, late, registry| {
        let mut robot = Scheduler::named("robot");
        early.register(&robot);
        let bumper = node_fn("bumper", |_| Err("loose wire".into()));
        robot
            .add(bumper)
            .tier(Tier::Safety)
            .breaker_config(threshold_1_config().build().unwrap())
            .done()
            .unwrap();
        let drive = node_fn("drive", |_| Ok(()));
        robot.add(drive).order(1).retry_budget(RetryBudget::network()).done().unwrap();
        late.register(&robot);
        assert!(registry.snapshot().schedulers[0].status.summary.is_none());

        let mut changes = registry.changes();
        robot.tick().await.unwrap();
        let all = registry.snapshot();
        assert_eq!(
            drain_updates(&mut changes),
            ["bumper opened", "robot emergency_began", "robot tick 1"]
        );
        assert_eq!(format_paths(&all.schedulers), ["robot"]);
        assert_eq!(format_paths(&all.policies), ["bumper", "drive"]);
        assert_eq!(format_paths(&all.throttles), ["drive"]);
        assert_eq!(all.breakers[0].last_error.as_deref(), Some("loose wire"));
        let status = &all.schedulers[0].status;
        assert_eq!((status.emergency, status.stopped), (true, false));
        assert_eq!(status.summary.as_ref().unwrap().open_circuits, ["bumper"]);

        robot.control().stop();
        assert!(registry.snapshot().schedulers[0].status.stopped);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_shared_breaker_is_listed_and_reported_once_and_outlives_the_scheduler() {
    let (registry, mut robot) = (Registry::new(), Scheduler::new());
    let (bus, _control) =
        (CircuitBreaker::new("bus", threshold_1_config().build().unwrap()), robot.control());
    let mut events = registry.register(&robot).events();
    for name in ["left", "right"] {
        robot.add(node_fn(name, |_| Ok(()))).breaker(bus.clone()).done().unwrap();
    }
    robot.add(node_fn("left", |_| Ok(()))).tier(Tier::Planning).done().unwrap_err();
    bus.force_open();
    assert_eq!(drain_updates(&mut events), ["bus opened"]);
    assert_eq!(count_components(&registry), [1, 0, 2, 0]);

    drop(robot);
    assert_eq!(
        (count_components(&registry), registry.snapshot().schedulers.len()),
        ([1, 0, 0, 0], 0)
    );
}
