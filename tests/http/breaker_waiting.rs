//! Which calls wait at an open default breaker, and for how long.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::Instant;
use tower_ballast::ErrorKind::CircuitOpen;
use tower_ballast::http::{HttpLayer, LastGood, Overrides};
use tower_ballast::{BreakerConfig, RetryBudget};

use crate::common::{ms, secs};
use crate::support::MOCK_URL;
use crate::support::simulation::{FAILURE, OK, Reply, Simulation};

/// Sends 100 concurrent calls, and returns the time until the last one has ended.
async fn time_burst(simulation: &Simulation, overrides: Overrides) -> Duration {
    let start = Instant::now();
    join_all((0..100).map(|_| tokio::spawn(simulation.send_with("GET /a", overrides)))).await;
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_for_the_recovery() {
    for concurrency in [1, 10, 50] {
        let handler = |_: &str, millis| if (500..2500).contains(&millis) { FAILURE } else { OK };
        let simulation = Simulation::new(HttpLayer::new(), handler);
        let calls = stream::iter(0..3000).map(|index| simulation.send(&format!("POST /a/{index}")));
        let outcomes: Vec<_> = calls.buffer_unordered(concurrency).collect().await;
        let failure_count = outcomes.iter().filter(|&&outcome| outcome != Ok(200)).count();
        // Without a breaker, each caller fails 100 calls.
        assert!(failure_count <= 50 * concurrency, "{failure_count} failures at {concurrency}");
    }
}

/// Asserts that fewer than `limit` of 1,000 calls, `interval` apart, wait before they are rejected.
async fn assert_immediate_rejections(interval: Duration, limit: usize) {
    let simulation = Simulation::new(HttpLayer::new(), |_, _| FAILURE);
    let mut rejections = simulation.run_open_loop(1000, interval, |_| "GET /a".into()).await;
    rejections.retain(|(outcome, _)| *outcome == Err(CircuitOpen));
    let delayed_count = rejections.iter().filter(|(_, latency)| !latency.is_zero()).count();
    let count = rejections.len();
    assert!(
        count > 400 && delayed_count < limit,
        "{interval:?}: {delayed_count} of {count} waited"
    );
}

#[tokio::test(start_paused = true)]
async fn independent_calls_are_rejected_immediately() {
    for interval in [ms(100), ms(10)] {
        assert_immediate_rejections(interval, 20).await;
    }
}

#[tokio::test(start_paused = true)]
async fn most_independent_calls_at_a_high_rate_are_rejected_immediately() {
    assert_immediate_rejections(ms(2), 200).await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_counts_towards_each_kind_of_deadline() {
    for source in ["deadline", "deadline_at", "budget"] {
        // After the trip, the origin either keeps failing or hangs.
        for reply in [FAILURE, Reply::Hang] {
            let is_tripped = Arc::new(AtomicBool::new(false));
            let flag = is_tripped.clone();
            let handler = move |_: &str, _| if flag.load(Relaxed) { reply } else { FAILURE };
            let simulation = Simulation::new(HttpLayer::new(), handler);
            simulation.trip_breaker("GET /a").await;
            is_tripped.store(true, Relaxed);
            let overrides = match source {
                "deadline" => Overrides::new().deadline(ms(300)),
                "deadline_at" => Overrides::new().deadline_at(Instant::now() + ms(300)),
                _ => {
                    let budget = RetryBudget::network().to_builder().deadline(ms(300));
                    simulation.layer.set_budget(budget.build().unwrap());
                    Overrides::new()
                }
            };
            assert_eq!(time_burst(&simulation, overrides).await, ms(300), "{source}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_whose_deadline_was_spent_waiting_is_not_a_failure() {
    let config = BreakerConfig::network().to_builder().pace_probes(None).cooldown(ms(900));
    let layer = HttpLayer::new().breaker_config(config.build().unwrap());
    let handler = |_: &str, millis| match millis {
        1000..2000 => FAILURE,
        _ => Reply::Status(200, 200),
    };
    let simulation = Simulation::new(layer, handler);
    assert_eq!(simulation.send("POST /a").await, Ok(200));
    simulation.sleep_until(1000).await;
    simulation.trip_breaker("POST /a").await;
    let failure_count = simulation.get_snapshot().failure_count;
    let overrides = Overrides::new().deadline(secs(1));
    join_all((0..20).map(|_| simulation.send_with("POST /a", overrides))).await;
    assert_eq!(simulation.get_snapshot().failure_count, failure_count);
}

#[tokio::test(start_paused = true)]
async fn no_call_waits_with_a_stored_response_a_forced_breaker_or_a_named_rule() {
    let named_rule = BreakerConfig::network().to_builder().failure_threshold(3).build().unwrap();
    for (name, layer, expects_wait) in [
        ("default", HttpLayer::new(), true),
        ("last-good", HttpLayer::new().last_good(LastGood::public(secs(3600))), false),
        ("forced", HttpLayer::new(), false),
        ("named rule", HttpLayer::new().breaker_config(named_rule), false),
        (
            "BreakerConfig::default",
            HttpLayer::new().breaker_config(BreakerConfig::default()),
            false,
        ),
    ] {
        let simulation = Simulation::new(layer, |_, millis| if millis == 0 { OK } else { FAILURE });
        assert_eq!(simulation.send("GET /a").await, Ok(200));
        simulation.trip_breaker("GET /a").await;
        if name == "forced" {
            simulation.layer.breakers().force_open(&MOCK_URL.to_owned());
        }
        let elapsed = time_burst(&simulation, Overrides::new()).await;
        assert_eq!(elapsed > ms(20), expects_wait, "{name}: {elapsed:?}");
    }
}
