//! The counts of scripted runs are exact.

use tokio::time::{advance, sleep};
use tower::Layer;
use tower_ballast::retry::RetryBudgetBuilder;
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::*;

use crate::common::{call, ms, secs, three_attempt_budget};
use crate::support::{Fixture, Scrape};

/// An outage and a recovery beneath all four layers.
pub async fn simulate_outage(fixture: &Fixture) -> Scrape {
    let handler = FailureHandler::new("prices", FailurePolicy::Ignore).unwrap();
    let budget = three_attempt_budget().throttle(Throttle::new(0.5, 10)).build().unwrap();
    let retry = RetryBudgetLayer::new(budget).named("prices").classify_error(Fault::verdict);
    let last_good = LastGoodLayer::latest().named("prices").or_value(());
    fixture.registry.register(&handler).register(&retry).register(&last_good);
    let (script, guard) =
        (Script::new([Step::ok(())]), CircuitBreakerLayer::new(fixture.register_breaker("prices")));
    let service = (last_good, FailurePolicyLayer::new(handler), guard, retry).layer(script.clone());

    let phases = [
        (0, Step::ok(()), 4),
        (0, Step::fail_as(Class::Ignored), 1),
        // Three calls of three attempts, and five rejections.
        (0, Step::fail(), 8),
        // A probe, by when the stored value has expired.
        (10, Step::fail(), 1),
        (10, Step::ok(()), 2),
    ];
    for (pause, step, calls) in phases {
        advance(secs(pause)).await;
        script.set([step]);
        for _ in 0..calls {
            call(&service).await.unwrap();
        }
    }
    assert_eq!(script.calls(), 17);
    fixture.scrape()
}

#[tokio::test(start_paused = true)]
async fn every_series_of_an_outage_is_exact() {
    let expected = [
        r#"attempts_total{name="prices",kind="first"} 11"#,
        r#"attempts_total{name="prices",kind="later"} 6"#,
        r#"breakers{name="prices",state="closed"} 1"#,
        r#"breakers{name="prices",state="half_open"} 0"#,
        r#"breakers{name="prices",state="open"} 0"#,
        r#"calls_total{name="prices",outcome="failure"} 4"#,
        r#"calls_total{name="prices",outcome="no_verdict"} 1"#,
        r#"calls_total{name="prices",outcome="success"} 6"#,
        r#"failures_total{name="prices"} 4"#,
        r#"policies{name="prices",state="holding"} 0"#,
        r#"policies{name="prices",state="running"} 1"#,
        r#"policies{name="prices",state="stopped"} 0"#,
        r#"rejections_total{name="prices",by="breaker"} 5"#,
        r#"rejections_total{name="prices",by="policy"} 0"#,
        r#"retries_stopped_total{name="prices",reason="attempts"} 3"#,
        r#"retries_stopped_total{name="prices",reason="breaker"} 1"#,
        r#"retries_total{name="prices",kind="retry"} 6"#,
        r#"stale_answers_total{name="prices",source="last_resort"} 1"#,
        r#"stale_answers_total{name="prices",source="store"} 9"#,
        r#"store_entries{name="prices"} 1"#,
        r#"throttle_tokens{name="prices"} 5"#,
        r#"transitions_total{name="prices",event="closed"} 1"#,
        r#"transitions_total{name="prices",event="opened"} 1"#,
        r#"transitions_total{name="prices",event="probing"} 2"#,
        r#"transitions_total{name="prices",event="reopened"} 1"#,
        r#"transitions_total{name="prices",event="restarting"} 0"#,
        r#"transitions_total{name="prices",event="stopped"} 0"#,
        r#"transitions_total{name="prices",event="suppressed"} 0"#,
    ];
    let scrape = simulate_outage(&Fixture::new()).await;
    let mut lines = scrape.assert_line(r#"call_seconds_count{name="prices"} 11"#).lines();
    lines.retain(|line| !line.starts_with("call_seconds"));
    assert_eq!(lines, expected);
}

#[tokio::test(start_paused = true)]
async fn hedges_and_the_other_reasons_to_stop_have_their_own_labels() {
    let fixture = Fixture::new();
    let layer = |name, budget: RetryBudgetBuilder| {
        let layer = RetryBudgetLayer::new(budget.build().unwrap()).named(name);
        fixture.registry.register(&layer);
        layer
    };
    let failing = Script::<()>::new([Step::fail()]);
    let late = layer("late", three_attempt_budget().deadline(ms(50)));
    let dry = layer("dry", three_attempt_budget().throttle(Throttle::new(0.0, 1)));
    let once = layer("once", three_attempt_budget()).clone_request(|_: &()| None);
    let slow = layer("slow", three_attempt_budget().hedge_after(ms(10)));
    call(&late.layer(failing.clone())).await.unwrap_err();
    call(&dry.layer(failing.clone())).await.unwrap_err();
    call(&once.layer(failing.clone())).await.unwrap_err();
    call(&slow.layer(Script::new([Step::hang(), Step::ok(())]))).await.unwrap();

    let scrape = fixture.scrape();
    scrape
        .assert_line(r#"retries_stopped_total{name="late",reason="deadline"} 1"#)
        .assert_line(r#"retries_stopped_total{name="dry",reason="throttle"} 1"#)
        .assert_line(r#"throttle_tokens{name="dry"} 0"#)
        .assert_line(r#"retries_stopped_total{name="once",reason="not_repeatable"} 1"#)
        .assert_line(r#"retries_total{name="slow",kind="hedge"} 1"#)
        .assert_line(r#"attempts_total{name="slow",kind="later"} 1"#);
    assert_eq!(scrape.count("retries_stopped_total"), 3);
}

/// A policy that restarts its service once, and then stops it.
pub async fn restart_and_stop(fixture: &Fixture) -> [Scrape; 2] {
    let handler = FailureHandler::new("camera", FailurePolicy::restart(1, secs(1))).unwrap();
    fixture.registry.register(&handler);
    let service = FailurePolicyLayer::new(handler).layer(Script::<()>::new([Step::fail()]));
    let three_calls = async || {
        for _ in 0..3 {
            call(&service).await.unwrap_err();
        }
        let scrape = fixture.scrape();
        advance(secs(1)).await;
        scrape
    };
    [three_calls().await, three_calls().await]
}

#[tokio::test(start_paused = true)]
async fn a_restart_and_a_stop_are_counted_with_the_calls_that_they_reject() {
    let [holding, stopped] = restart_and_stop(&Fixture::new()).await;
    holding
        .assert_line(r#"policies{name="camera",state="holding"} 1"#)
        .assert_line(r#"rejections_total{name="camera",by="policy"} 2"#);
    stopped
        .assert_line(r#"policies{name="camera",state="holding"} 0"#)
        .assert_line(r#"policies{name="camera",state="stopped"} 1"#)
        .assert_line(r#"rejections_total{name="camera",by="policy"} 4"#)
        .assert_line(r#"failures_total{name="camera"} 2"#)
        .assert_line(r#"restarts_total{name="camera"} 1"#)
        .assert_line(r#"transitions_total{name="camera",event="resumed"} 1"#)
        .assert_line(r#"transitions_total{name="camera",event="stopped"} 1"#);
}

#[tokio::test(start_paused = true)]
async fn an_opening_between_two_scrapes_shows_as_an_increase_from_zero() {
    let fixture = Fixture::new();
    let prices = fixture.register_breaker("prices");
    Scrape(fixture.exporter.render())
        .assert_line(r#"transitions_total{name="prices",event="opened"} 0"#)
        .assert_line(r#"rejections_total{name="prices",by="breaker"} 0"#);

    prices.force_open();
    prices.try_acquire().unwrap_err();
    prices.reset();
    fixture
        .scrape()
        .assert_line(r#"breakers{name="prices",state="open"} 0"#)
        .assert_line(r#"transitions_total{name="prices",event="opened"} 1"#)
        .assert_line(r#"rejections_total{name="prices",by="breaker"} 1"#);
}

#[tokio::test(start_paused = true)]
async fn counts_and_states_arrive_within_a_second_without_a_flush() {
    let fixture = Fixture::new();
    let prices = fixture.register_breaker("prices");
    (0..3).for_each(|_| prices.try_acquire().unwrap().record(Class::Transient));
    sleep(ms(1001)).await;
    Scrape(fixture.exporter.render())
        .assert_line(r#"calls_total{name="prices",outcome="failure"} 3"#)
        .assert_line(r#"breakers{name="prices",state="open"} 1"#);
}

#[tokio::test]
async fn no_call_is_lost_among_forty_threads_and_flushes() {
    let fixture = Fixture::new();
    let prices = fixture.register_breaker("prices");
    let calls = || (0..5000).for_each(|_| prices.try_acquire().unwrap().record(Class::Success));
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..40).map(|_| scope.spawn(calls)).collect();
        while !threads.iter().all(|thread| thread.is_finished()) {
            fixture.metrics.flush();
        }
    });
    fixture.scrape().assert_line(r#"calls_total{name="prices",outcome="success"} 200000"#);
}
