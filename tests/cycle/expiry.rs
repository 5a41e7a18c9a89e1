//! Derived values expire with their sources, and inputs can have a maximum age.

use tower_ballast::cycle::{Freshness, NodeBuilder, SkipReason, node_fn};

use crate::common::{ms, secs};
use crate::support::{A, B, C, Fixture, Hook, node};

#[tokio::test(start_paused = true)]
async fn a_chain_stops_one_ttl_after_its_first_source_fails() {
    let configurations: [fn(NodeBuilder<'_>) -> NodeBuilder<'_>; 3] = [
        |builder| builder,
        |builder| builder.every(1_000),
        |builder| builder.background().deadline(secs(60)),
    ];
    for (configure, script) in configurations.into_iter().zip(["S", "S", "SH"]) {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("lidar", "SF").with_output(A)).done().unwrap();
        fixture
            .add_scripted(node("localization", "S").with_output(B))
            .order(1)
            .reads(&A)
            .done()
            .unwrap();
        let planner =
            fixture.add_scripted(node("planner", script).with_output(C)).order(2).reads(&B);
        configure(planner).ttl(secs(60)).done().unwrap();
        fixture.add_scripted(node("motor", "S")).order(3).reads(&C).done().unwrap();
        for tick in 0..200 {
            fixture.tick_at(tick * 100).await;
        }
        assert_eq!(fixture.call_times("motor", Hook::Tick).last(), Some(&4_900));
        assert_eq!(fixture.call_times("motor", Hook::Safe), [5_000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_recovers_in_time_does_not_end_a_slow_node_s_output() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("lidar", "SFS").with_output(A)).done().unwrap();
    fixture
        .add_scripted(node("map", "S").with_output(B))
        .order(1)
        .reads(&A)
        .every(100)
        .done()
        .unwrap();
    for second in 0..20 {
        fixture.tick_at(second * 1_000).await;
    }
    assert_eq!(fixture.freshness(&B), Some(Freshness::Fresh));
}

#[tokio::test(start_paused = true)]
async fn a_node_keeps_its_own_state_when_an_optional_source_expires() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("gps", "SF").with_output(A)).done().unwrap();
    let odometry =
        fixture.add_scripted(node("odometry", "S").with_output(B).with_input(B)).order(1);
    odometry.reads_optional(&A).reads_optional(&B).done().unwrap();
    fixture.tick_at(0).await;
    for second in 1..10 {
        fixture.tick_at(second * 1_000).await;
        assert_eq!(fixture.last_input("odometry").map(|last_input| last_input.0), Some(second));
        assert!(fixture.freshness(&B).is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn an_input_older_than_its_maximum_age_is_missing_even_if_it_is_fresh() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("map", "S").with_output(A)).every(100).done().unwrap();
    fixture
        .add_scripted(node("motor", "S"))
        .order(1)
        .reads(&A)
        .max_age(&A, ms(200))
        .done()
        .unwrap();
    fixture.tick_at(0).await;
    assert!(fixture.tick_at(200).await.is_healthy());
    assert_eq!(fixture.tick_at(201).await.skipped["motor"], SkipReason::MissingInput("a".into()));
    assert!(!fixture.is_running("motor"));

    let undeclared = fixture.add_scripted(node("arm", "S")).max_age(&A, ms(1)).done();
    assert_eq!(undeclared.unwrap_err().field(), "arm.max_age");
}

#[tokio::test(start_paused = true)]
async fn a_slow_actuator_stops_when_its_required_input_expires_or_stays_withdrawn() {
    for (is_withdrawn, is_background) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let mut fixture = Fixture::new();
        let lidar = node_fn("lidar", move |tick| {
            if tick.id() == 1 {
                tick.write(&A, 1);
            } else if !is_withdrawn {
                return Err("unplugged".into());
            }
            Ok(())
        });
        fixture.add(lidar).writes(&A).done().unwrap();
        let motor = fixture
            .add_scripted(node("motor", if is_background { "H" } else { "S" }))
            .order(1)
            .reads(&A);
        if is_background { motor.background().deadline(secs(60)) } else { motor.every(1_000) }
            .done()
            .unwrap();
        for tick in 0..100 {
            fixture.tick_at(tick * 100).await;
        }
        assert_eq!(
            fixture.call_times("motor", Hook::Safe),
            [if is_withdrawn { 5_100 } else { 5_000 }]
        );
    }
}
