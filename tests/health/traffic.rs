//! The rates and the recent traffic in `/status`.

use serde_json::{Value, json};
use tokio::time::{Instant, advance, sleep, sleep_until};
use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{CircuitBreakerLayer, LastGoodLayer, RetryBudget, RetryBudgetLayer};

use crate::common::secs;
use crate::support::{Fixture, call_through, record_success};

async fn get_traffic(fixture: &Fixture) -> Value {
    fixture.status().await["traffic"]["items"][0].take()
}

#[tokio::test(start_paused = true)]
async fn the_layers_of_one_name_count_each_call_once() {
    let fixture = Fixture::new();
    let budget = RetryBudget::builder().max_attempts(2).build().unwrap();
    let retry = RetryBudgetLayer::new(budget).named("prices");
    let last_good = LastGoodLayer::keyed(|(): &()| 0).named("prices").ttl(secs(60));
    fixture.registry.register(&retry).register(&last_good);
    let steps = [Step::ok(42), Step::fail_with(|| "refused"), Step::fail_with(|| "refused")];
    let service = ServiceBuilder::new()
        .layer(last_good)
        .layer(CircuitBreakerLayer::new(fixture.register_breaker("prices")))
        .layer(retry)
        .service(Script::new(steps));

    let started_at = Instant::now();
    // One success, one failure after a retry, and three rejections.
    for _ in 0..5 {
        service.clone().oneshot(()).await.unwrap();
    }
    sleep_until(started_at + secs(1)).await;
    let expected = json!({
        "calls": 5.0, "failures": 1.0, "rejections": 3.0, "retries": 1.0, "stale_responses": 4.0,
    });
    assert_eq!(get_traffic(&fixture).await["per_second"], expected);
}

#[tokio::test(start_paused = true)]
async fn traffic_is_sampled_each_second_and_expires_after_two_minutes() {
    let fixture = Fixture::new();
    let breaker = fixture.register_breaker("prices");
    for call_count in [9, 1, 2, 0, 3, 4] {
        for _ in 0..call_count {
            record_success(&breaker).await;
        }
        sleep(secs(1)).await;
        fixture.status().await;
    }
    let traffic = get_traffic(&fixture).await;
    assert_eq!(traffic["history"]["calls"], json!([9.0, 1.0, 2.0, 0.0, 3.0, 4.0]));
    assert_eq!(traffic["per_second"]["calls"], 2.0);

    sleep(secs(119)).await;
    let traffic = get_traffic(&fixture).await;
    assert_eq!(traffic["history"]["calls"].as_array().unwrap().len(), 120);
    assert_eq!([&traffic["history"]["calls"][0], &traffic["per_second"]["calls"]], [4.0, 0.0]);
    sleep(secs(1)).await;
    assert_eq!(fixture.status().await["traffic"]["total"], 0);
}

#[tokio::test(start_paused = true)]
async fn a_late_sample_is_spread_over_its_seconds_and_an_uncounted_rate_is_null() {
    let fixture = Fixture::new();
    let retry = RetryBudgetLayer::new(RetryBudget::network()).named("prices");
    fixture.registry.register(&retry);
    for _ in 0..6 {
        call_through(&retry, Ok(())).await;
    }
    advance(secs(3)).await;
    let traffic = get_traffic(&fixture).await;
    assert_eq!(traffic["history"]["calls"], json!([2.0, 2.0, 2.0]));
    assert_eq!(traffic["per_second"]["failures"], Value::Null);
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn publishing_the_metrics_does_not_change_the_rates() {
    let fixture = Fixture::new();
    let breaker = fixture.register_breaker("prices");
    let metrics = tower_ballast::metrics::Metrics::start(&fixture.registry);
    record_success(&breaker).await;
    metrics.flush();
    record_success(&breaker).await;
    sleep(secs(1)).await;
    assert_eq!(get_traffic(&fixture).await["per_second"]["calls"], 2.0);
}
