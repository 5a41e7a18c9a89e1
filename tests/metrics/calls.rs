//! Call latency, timeouts, last-good bypasses and the `key` label.

use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::metrics::Metrics;
use tower_ballast::registry::Registry;
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::common::{call, ms, secs, three_attempt_budget, threshold_1_config};
use crate::support::{Fixture, Scrape};

#[tokio::test(start_paused = true)]
async fn latency_histogram_has_the_buckets_and_sum_of_the_calls() {
    let builder = PrometheusBuilder::new().set_buckets(&[0.1, 1.0, 100.0]).unwrap();
    let recorder = builder.build_recorder();
    let _guard = ::metrics::set_default_local_recorder(&recorder);
    let budget = three_attempt_budget().deadline(secs(3600)).build().unwrap();
    let (registry, retry) = (Registry::new(), RetryBudgetLayer::new(budget).named("prices"));
    let metrics = Metrics::start(registry.register(&retry));
    let service = retry.layer(service_fn(|latency: Duration| async move {
        tokio::time::sleep(latency).await;
        Ok::<_, std::io::Error>(())
    }));
    for latency in [ms(0), ms(250), ms(250), ms(500), secs(64), secs(65), secs(3000)] {
        service.clone().oneshot(latency).await.unwrap();
    }
    drop((service, retry));

    metrics.flush();
    Scrape(recorder.handle().render())
        .assert_line(r#"call_seconds_bucket{name="prices",le="0.1"} 1"#)
        .assert_line(r#"call_seconds_bucket{name="prices",le="1"} 4"#)
        .assert_line(r#"call_seconds_bucket{name="prices",le="100"} 6"#)
        .assert_line(r#"call_seconds_count{name="prices"} 7"#)
        .assert_line(r#"call_seconds_sum{name="prices"} 3130"#);
}

#[tokio::test(start_paused = true)]
async fn timeouts_are_counted_apart_and_latency_includes_retries() {
    let fixture = Fixture::new();
    let budget = three_attempt_budget().backoff(secs(1)).deadline(secs(60));
    let budget = budget.attempt_timeout(secs(2)).build().unwrap();
    for (name, step) in [("slow", Step::<()>::hang()), ("failing", Step::fail())] {
        let retry = RetryBudgetLayer::new(budget).named(name);
        fixture.registry.register(&retry);
        call(&retry.layer(Script::new([step]))).await.unwrap_err();
    }

    let scrape = fixture.scrape();
    scrape
        .assert_line(r#"timeouts_total{name="slow",scope="attempt"} 2"#)
        .assert_line(r#"timeouts_total{name="slow",scope="call"} 1"#)
        .assert_line(r#"call_seconds_sum{name="slow"} 8"#)
        .assert_line(r#"call_seconds_sum{name="failing"} 2"#);
    assert_eq!(scrape.count("timeouts_total"), 2);
}

#[cfg(feature = "http")]
#[tokio::test(start_paused = true)]
async fn only_reads_that_bypass_last_good_are_counted() {
    use ::http::{Request, Response};
    use tower_ballast::http::{HttpLayer, LastGood};

    type Body = http_body_util::Empty<bytes::Bytes>;
    let fixture = Fixture::new();
    let layer = HttpLayer::new().named("prices").last_good(LastGood::public(secs(60)));
    fixture.registry.register(&layer);
    let service = layer.last_good_layer().layer(service_fn(|_: Request<Body>| async {
        Ok::<_, std::io::Error>(Response::new(Body::new()))
    }));
    for request in [
        Request::get("http://prices.test/"),
        Request::post("http://prices.test/"),
        Request::get("http://prices.test/").header("x-request-id", "1"),
        Request::get("http://prices.test/").header("cache-control", "no-store"),
    ] {
        service.clone().oneshot(request.body(Body::new()).unwrap()).await.unwrap();
    }
    fixture.scrape().assert_line(r#"last_good_bypasses_total{name="prices"} 2"#);
}

#[tokio::test(start_paused = true)]
async fn key_label_is_opt_in_and_bounded_for_each_name() {
    let fixture = Fixture::new();
    let trip_keys = |name: &str| {
        let breakers = CircuitBreakers::<String>::new(name, threshold_1_config().build().unwrap());
        fixture.registry.register(&breakers);
        for key in (0..100).map(|index| format!("host{index}")) {
            breakers.try_acquire(key.clone()).unwrap().record(Class::Success);
            breakers.try_acquire(key.clone()).unwrap().record(Class::Transient);
            breakers.try_acquire(key).unwrap_err();
        }
    };
    trip_keys("unlabeled");
    assert_eq!(fixture.scrape().count("key_"), 0);

    fixture.metrics.clone().with_key_label(2);
    trip_keys("a");
    trip_keys("b");
    let scrape = fixture.scrape();
    scrape
        .assert_line(r#"key_calls_total{name="a",key="host0",outcome="success"} 1"#)
        .assert_line(r#"key_calls_total{name="b",key="host1",outcome="rejected"} 1"#)
        .assert_line(r#"key_calls_total{name="a",key="other",outcome="failure"} 98"#)
        .assert_line(r#"key_transitions_total{name="b",key="host1",event="opened"} 1"#)
        .assert_line(r#"transitions_total{name="b",event="opened"} 100"#);
    assert_eq!((scrape.count("key_calls"), scrape.count("key_transitions")), (18, 6));
}
