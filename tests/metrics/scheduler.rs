//! The metrics of ticks.

use tokio::time::sleep;
use tower_ballast::Tier;
use tower_ballast::cycle::{Key, Scheduler, async_node_fn, node_fn};

use crate::common::ms;
use crate::support::{Fixture, Scrape};

const IMAGE: Key<u8> = Key::new("image");

/// Four ticks. The camera takes 125 ms and fails from the second; the bumper fails from the third.
pub async fn simulate_emergency(fixture: &Fixture) -> Scrape {
    let mut robot = Scheduler::named("robot");
    fixture.registry.register(&robot);
    let bumper = node_fn("bumper", |tick| if tick.id() < 3 { Ok(()) } else { Err("loose".into()) });
    let camera = async_node_fn("camera", |mut tick| async move {
        sleep(ms(125)).await;
        tick.write(&IMAGE, 1);
        if tick.id() == 1 { Ok(tick) } else { Err("no lens".into()) }
    });
    robot.add(bumper).tier(Tier::Safety).done().unwrap();
    robot.add(camera).order(7).writes(&IMAGE).done().unwrap();
    for _ in 0..4 {
        robot.tick().await.unwrap();
    }
    fixture.scrape()
}

#[tokio::test(start_paused = true)]
async fn ticks_orders_stale_keys_and_an_emergency_are_exact() {
    simulate_emergency(&Fixture::new())
        .await
        .assert_line(r#"tick_seconds_count{name="robot"} 4"#)
        .assert_line(r#"tick_seconds_sum{name="robot"} 0.25"#)
        .assert_line(r#"order_seconds_count{name="robot",order="0"} 4"#)
        .assert_line(r#"order_seconds_sum{name="robot",order="7"} 0.25"#)
        .assert_line(r#"stale_answers_total{name="robot",source="blackboard"} 3"#)
        .assert_line(r#"failures_total{name="camera"} 1"#)
        .assert_line(r#"calls_total{name="bumper",outcome="failure"} 2"#)
        .assert_line(r#"transitions_total{name="bumper",event="opened"} 1"#)
        .assert_line(r#"transitions_total{name="robot",event="emergency_began"} 1"#)
        .assert_line(r#"emergency{name="robot"} 1"#);
}

#[tokio::test(start_paused = true)]
async fn ticks_that_a_late_scheduler_leaves_out_are_counted() {
    let (fixture, mut robot) = (Fixture::new(), Scheduler::named("robot"));
    fixture.registry.register(&robot);
    let control = robot.control();
    let slow_once = async_node_fn("slow", |tick| async move {
        sleep(ms(if tick.id() == 1 { 350 } else { 0 })).await;
        Ok(tick)
    });
    robot.add(slow_once).done().unwrap();
    robot.on_tick(move |summary, _| {
        if summary.tick_id == 3 {
            control.stop();
        }
    });
    robot.run(ms(100)).await.unwrap();
    fixture.scrape().assert_line(r#"missed_ticks_total{name="robot"} 3"#);
}

#[tokio::test(start_paused = true)]
async fn orders_past_the_first_32_count_as_other_even_if_no_tick_has_that_many() {
    let fixture = Fixture::new();
    for order in 0..100 {
        let mut robot = Scheduler::named("robot");
        fixture.registry.register(&robot);
        robot.add(node_fn("node", |_| Ok(()))).order(order).done().unwrap();
        robot.tick().await.unwrap();
    }
    let scrape = fixture.scrape();
    assert_eq!(scrape.count("order_seconds_count"), 33);
    scrape.assert_line(r#"order_seconds_count{name="robot",order="other"} 68"#);
}
