//! Components that are registered before or after `Metrics::start`, or are dropped.

use tower::Layer;
use tower_ballast::metrics::Metrics;
use tower_ballast::registry::Registry;
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::common::call;
use crate::support::{Fixture, Scrape};

#[tokio::test(start_paused = true)]
async fn counting_begins_at_the_start_and_a_second_start_doubles_nothing() {
    let (registry, prices) = (Registry::new(), CircuitBreaker::new("p", BreakerConfig::default()));
    registry.register(&prices);
    prices.try_acquire().unwrap().record(Class::Success);
    let fixture = Fixture::with_registry(registry);
    Metrics::start(&fixture.registry);
    prices.try_acquire().unwrap().record(Class::Success);
    prices.force_open();

    fixture
        .scrape()
        .assert_line(r#"calls_total{name="p",outcome="success"} 1"#)
        .assert_line(r#"transitions_total{name="p",event="opened"} 1"#)
        .assert_line(r#"breakers{name="p",state="open"} 1"#);
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_is_named_later_counts_under_that_name_even_if_it_is_soon_dropped() {
    let (fixture, layer) = (Fixture::new(), RetryBudgetLayer::new(RetryBudget::default()));
    fixture.registry.register(&layer);
    for _ in 0..100 {
        call(&layer.clone().named("late").layer(Script::new([Step::ok(())]))).await.unwrap();
    }
    let scrape = fixture.scrape();
    scrape
        .assert_line(r#"attempts_total{name="late",kind="first"} 100"#)
        .assert_line(r#"call_seconds_count{name="late"} 100"#);
    assert_eq!(scrape.count("") - scrape.count("call_seconds"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_component_flushes_its_counts_and_resets_its_gauges() {
    let (fixture, retry) = (Fixture::new(), RetryBudgetLayer::new(RetryBudget::network()));
    let prices = fixture.register_breaker("prices");
    fixture.registry.register(&retry);
    prices.force_open();
    fixture
        .scrape()
        .assert_line(r#"breakers{name="prices",state="open"} 1"#)
        .assert_line(r#"throttle_tokens{name="retry"} 200"#);

    prices.try_acquire().unwrap_err();
    drop((prices, retry));
    Scrape(fixture.exporter.render())
        .assert_line(r#"rejections_total{name="prices",by="breaker"} 1"#);
    fixture
        .scrape()
        .assert_line(r#"breakers{name="prices",state="open"} 0"#)
        .assert_line(r#"throttle_tokens{name="retry"} NaN"#);
}

#[tokio::test(start_paused = true)]
async fn breakers_that_come_and_go_between_flushes_are_counted_and_leave_nothing() {
    let fixture = Fixture::new();
    let churn = || {
        (0..2000).for_each(|_| {
            fixture.register_breaker("brief").try_acquire().unwrap().record(Class::Success)
        });
    };
    churn();
    let grown = allocation_counter::measure(churn).bytes_current;
    assert!(grown < 10_000, "{grown} bytes");
    fixture.scrape().assert_line(r#"calls_total{name="brief",outcome="success"} 4000"#);
}

#[tokio::test(start_paused = true)]
async fn counting_a_call_allocates_nothing() {
    let fixture = Fixture::new();
    let prices = fixture.register_breaker("prices");
    let call = || prices.try_acquire().unwrap().record(Class::Success);
    assert_eq!(allocation_counter::measure(call).count_total, 0);
    fixture.scrape().assert_line(r#"calls_total{name="prices",outcome="success"} 1"#);
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_is_idle_while_others_come_and_go_is_still_counted_and_they_leave_nothing() {
    let (fixture, layer) = (Fixture::new(), RetryBudgetLayer::new(RetryBudget::default()));
    fixture.registry.register(&layer);
    let churn = || (0..2000).for_each(|_| drop(layer.clone().named("unused")));
    churn();
    let grown = allocation_counter::measure(churn).bytes_current;
    assert!(grown < 100_000, "{grown} bytes");
    call(&layer.layer(Script::new([Step::ok(())]))).await.unwrap();
    fixture.scrape().assert_line(r#"attempts_total{name="retry",kind="first"} 1"#);
}
