//! Which cancelled calls the default breaker counts as failures.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tower_ballast::http::{HttpLayer, LastGood, Overrides};

use crate::common::{ms, secs};
use crate::support::simulation::{FAILURE, OK, Reply, Simulation};

#[tokio::test(start_paused = true)]
async fn cancelling_calls_to_a_slow_healthy_origin_causes_no_rejection() {
    for (call_count, latency, caller_timeout) in
        [(6, 1500, 1200), (8, 3000, 2000), (50, 3000, 2900)]
    {
        for has_sample in [false, true] {
            let simulation =
                Simulation::new(HttpLayer::new(), move |_, _| Reply::Status(200, latency));
            if has_sample {
                assert_eq!(simulation.send("GET /a").await, Ok(200));
            }
            for _ in 0..call_count {
                timeout(ms(caller_timeout), simulation.send("GET /a")).await.unwrap_err();
            }
            assert!(simulation.is_closed(), "latency {latency}, has_sample {has_sample}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_calls_to_a_slow_route_beside_a_fast_route_causes_no_rejection() {
    let handler = |line: &str, _| if line == "GET /slow" { Reply::Status(200, 1500) } else { OK };
    let simulation = Simulation::new(HttpLayer::new(), handler);
    assert_eq!(simulation.send("GET /fast").await, Ok(200));
    for _ in 0..6 {
        timeout(ms(1200), simulation.send("GET /slow")).await.unwrap_err();
    }
    let outcomes = join_all((0..10).map(|_| simulation.send("GET /slow"))).await;
    assert_eq!(outcomes, [Ok(200); 10]);
}

#[tokio::test(start_paused = true)]
async fn a_hang_behind_a_short_caller_timeout_opens_the_breaker() {
    for mechanism in ["drop", "deadline", "deadline_at"] {
        let handler = |_: &str, millis| if millis < 1000 { OK } else { Reply::Hang };
        let simulation = Simulation::new(HttpLayer::new(), handler);
        simulation.run_open_loop(10, ms(100), |_| "GET /a".into()).await;
        for _ in 0..10 {
            let overrides = match mechanism {
                "deadline" => Overrides::new().deadline(ms(500)),
                "deadline_at" => Overrides::new().deadline_at(Instant::now() + ms(500)),
                _ => Overrides::new(),
            };
            _ = timeout(ms(510), simulation.send_with("GET /a", overrides)).await;
        }
        assert!(!simulation.is_closed(), "{mechanism}");
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_bodies_open_the_breaker_and_last_good_serves() {
    for (name, healthy_reply) in [("sized", OK), ("chunked", Reply::Chunked)] {
        let layer = HttpLayer::new().last_good(LastGood::public(secs(3600)));
        let handler = move |_: &str, millis| match millis {
            ..1000 => healthy_reply,
            _ => Reply::StalledBody,
        };
        let simulation = Simulation::new(layer, handler);
        simulation.run_open_loop(10, ms(100), |_| "GET /a".into()).await;
        let mut tasks = Vec::new();
        for _ in 0..600 {
            tasks.push(tokio::spawn(timeout(secs(20), simulation.send("GET /a"))));
            sleep(ms(100)).await;
        }
        assert!(!simulation.is_closed(), "{name}");
        let outcomes = join_all(tasks.split_off(300)).await;
        let served_count =
            outcomes.iter().filter(|outcome| matches!(outcome, Ok(Ok(Ok(_))))).count();
        assert!(served_count > 200, "{name}: {served_count} of 300 calls are served");
    }
}

/// Returns whether 5 s of failures open a breaker that a probe of 25 s has just closed.
async fn is_open_after_slow_probe(initial_success_count: u32) -> bool {
    let simulation = Simulation::new(HttpLayer::new(), |_, millis| match millis {
        ..1000 => OK,
        60_000 => Reply::Status(200, 25_000),
        _ => FAILURE,
    });
    simulation.run_open_loop(initial_success_count, ms(50), |_| "POST /a".into()).await;
    simulation.sleep_until(1000).await;
    simulation.trip_breaker("POST /a").await;
    simulation.sleep_until(60_000).await;
    assert_eq!(simulation.send("POST /a").await, Ok(200));
    assert!(simulation.is_closed());
    simulation.run_open_loop(50, ms(100), |_| "POST /a".into()).await;
    !simulation.is_closed()
}

#[tokio::test(start_paused = true)]
async fn a_slow_probe_delays_the_next_trip_by_less_than_5_s() {
    assert!(is_open_after_slow_probe(10).await);
}

#[tokio::test(start_paused = true)]
async fn a_slow_probe_that_is_the_first_success_delays_the_next_trip_by_less_than_5_s() {
    assert!(is_open_after_slow_probe(0).await);
}
