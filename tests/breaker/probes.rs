//! The half-open state.

use tokio::time::sleep;
use tower::{Service, ServiceExt};
use tower_ballast::CircuitState::{Closed, HalfOpen, Open};
use tower_ballast::breaker::BreakerConfigBuilder;
use tower_ballast::testing::Step;
use tower_ballast::{BreakerConfig, Class, Window};

use crate::common::{ms, secs, threshold_3_config};
use crate::support::Fixture;

async fn half_open(config: BreakerConfigBuilder) -> Fixture {
    let fixture = Fixture::tripped(config).await;
    sleep(secs(10)).await;
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_failed_probe_reopens_it_for_a_whole_cooldown_and_discards_earlier_successes() {
    let fixture = Fixture::new(BreakerConfig::builder());
    fixture.run_calls("FFFFF").await;
    sleep(secs(30)).await;
    assert_eq!(fixture.run_calls("S").await, HalfOpen);
    sleep(secs(1)).await;
    assert_eq!(fixture.run_calls("F").await, Open);
    assert_eq!(fixture.expect_rejection().await, Some(secs(30)));
    sleep(secs(30)).await;
    assert_eq!(fixture.run_calls("S").await, HalfOpen);
    assert_eq!(fixture.run_calls("S").await, Closed);
}

#[tokio::test(start_paused = true)]
async fn of_many_ready_clones_only_the_probes_reach_the_service() {
    let fixture = half_open(threshold_3_config().max_probes(2)).await;
    fixture.script.set([Step::hang()]);
    let mut clones = vec![fixture.service.clone(); 50];
    for clone in &mut clones {
        ServiceExt::<()>::ready(clone).await.unwrap();
    }
    let calls: Vec<_> = clones.iter_mut().map(|clone| tokio::spawn(clone.call(()))).collect();
    sleep(secs(1)).await;
    assert_eq!(fixture.script.in_flight(), 2);
    assert_eq!(calls.iter().filter(|call| call.is_finished()).count(), 48);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_probe_frees_its_slot() {
    let fixture = half_open(threshold_3_config()).await;
    let probe = fixture.spawn_call(Step::hang()).await;
    fixture.expect_rejection().await;
    probe.abort();
    assert!(probe.await.unwrap_err().is_cancelled());
    assert_eq!(fixture.run_calls("S").await, Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_dropped_unpolled_frees_its_slot() {
    let fixture = half_open(threshold_3_config()).await;
    drop(ServiceExt::<()>::ready(&mut fixture.service.clone()).await.unwrap().call(()));
    assert_eq!(fixture.run_calls("S").await, Closed);
}

#[tokio::test(start_paused = true)]
async fn readiness_alone_takes_no_slot() {
    let fixture = half_open(threshold_3_config()).await;
    let _idle = ServiceExt::<()>::ready_oneshot(fixture.service.clone()).await.unwrap();
    assert_eq!(fixture.run_calls("S").await, Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_with_no_verdict_frees_its_slot_for_the_next() {
    for class in [Class::Ignored, Class::Throttled] {
        let fixture = half_open(threshold_3_config()).await;
        assert_eq!(fixture.run_step(Step::fail_as(class)).await, HalfOpen);
        assert_eq!(fixture.run_calls("S").await, Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_declined_probe_closes_it() {
    let fixture = half_open(threshold_3_config()).await;
    assert_eq!(fixture.run_step(Step::fail_as(Class::Declined)).await, Closed);
}

#[tokio::test(start_paused = true)]
async fn after_a_throttled_probe_the_next_waits_for_the_server_but_one_cooldown_at_most() {
    for (asked, wait) in [(secs(3), secs(3)), (secs(3600), secs(10))] {
        let fixture = half_open(threshold_3_config()).await;
        fixture.run_step(Step::fail_as(Class::Throttled.after(asked))).await;
        sleep(wait - ms(1)).await;
        assert_eq!(fixture.expect_rejection().await, Some(ms(1)));
        sleep(ms(1)).await;
        assert_eq!(fixture.run_calls("S").await, Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_panics_reopens_it_and_the_panic_reaches_the_caller() {
    let fixture = half_open(threshold_3_config()).await;
    let panic = fixture.spawn_call(Step::panic("boom")).await.await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref::<String>().unwrap(), "boom");
    assert_eq!(fixture.expect_rejection().await, Some(secs(10)));
}

#[tokio::test(start_paused = true)]
async fn a_hanging_probe_releases_its_slot_at_the_probe_timeout() {
    for (config, timeout) in
        [(threshold_3_config(), 30), (threshold_3_config().probe_timeout(secs(2)), 2)]
    {
        let fixture = half_open(config).await;
        let _hanging = fixture.spawn_call(Step::hang()).await;
        sleep(secs(timeout) - ms(1)).await;
        assert_eq!(fixture.expect_rejection().await, Some(ms(1)));
        sleep(ms(1)).await;
        assert_eq!(fixture.run_calls("S").await, Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_succeeds_after_its_timeout_counts_and_frees_no_other_slot() {
    let fixture = half_open(threshold_3_config().probe_timeout(secs(2)).success_threshold(2)).await;
    let slow = fixture.spawn_call(Step::ok(()).after(secs(3))).await;
    sleep(secs(2)).await;
    let next = fixture.spawn_call(Step::ok(()).after(ms(1500))).await;
    slow.await.unwrap().unwrap();
    fixture.expect_rejection().await;
    next.await.unwrap().unwrap();
    assert_eq!(fixture.breaker.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn once_one_probe_has_decided_the_other_changes_nothing() {
    for (late, first, state) in [(Step::ok(()), "F", Open), (Step::fail(), "S", Closed)] {
        let fixture = half_open(threshold_3_config().max_probes(2)).await;
        let late = fixture.spawn_call(late.after(secs(1))).await;
        fixture.run_calls(first).await;
        let failures = fixture.failure_count();
        let _outcome = late.await.unwrap();
        assert_eq!((fixture.breaker.state(), fixture.failure_count()), (state, failures));
    }
}

#[tokio::test(start_paused = true)]
async fn under_a_slow_call_rule_a_slow_probe_reopens_it() {
    let fixture =
        half_open(threshold_3_config().slow_call_rate(secs(1), 0.5, Window::Calls(9), 9)).await;
    assert_eq!(fixture.run_step(Step::ok(()).after(secs(2))).await, Open);
    sleep(secs(10)).await;
    assert_eq!(fixture.run_calls("S").await, Closed);
}
