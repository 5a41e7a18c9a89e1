//! Which routes the default breaker rejects while it is open.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_ballast::ErrorKind::CircuitOpen;
use tower_ballast::http::HttpLayer;

use crate::common::{ms, secs};
use crate::support::simulation::{FAILURE, OK, Reply, Simulation};
use crate::support::transport::{HTTP1, Port};
use crate::support::{get, send};

/// Returns the request line of the call with an index.
type CreateLine = fn(u32) -> String;

/// Returns how many of 200 healthy calls fail while one caller loops on the failing requests,
/// which are POSTs and those that contain `bad`.
async fn count_healthy_failures(failing: CreateLine, healthy: CreateLine, reply: Reply) -> usize {
    let simulation = Simulation::new(HttpLayer::new(), move |line, _| {
        if line.contains("bad") || line.starts_with("POST") { reply } else { OK }
    });
    let caller = simulation.clone();
    let task = tokio::spawn(async move {
        for index in 0..=u32::MAX {
            _ = caller.send(&failing(index)).await;
        }
    });
    crate::common::wait_until(|| !simulation.is_closed()).await;
    let outcomes = simulation.run_open_loop(200, ms(100), healthy).await;
    task.abort();
    outcomes.iter().filter(|(outcome, _)| *outcome != Ok(200)).count()
}

#[tokio::test(start_paused = true)]
async fn failing_routes_cause_no_rejection_of_healthy_routes() {
    let cases: [(CreateLine, CreateLine); 8] = [
        (|_| "GET /bad".into(), |_| "GET /good".into()),
        (|_| "GET /users/bad".into(), |index| format!("GET /users/{index}")),
        (|index| format!("GET /bad{}", index % 2), |index| format!("GET /good{}", index % 20)),
        (|_| "GET /search?q=bad".into(), |index| format!("GET /search?q={index}")),
        (|index| format!("GET /bad?page={index}"), |_| "GET /good".into()),
        (|index| format!("GET /bad/{index}"), |index| format!("GET /good/{index}")),
        (|_| "POST /orders".into(), |_| "GET /orders".into()),
        (|_| "GET /users/bad".into(), |_| "GET /users".into()),
    ];
    for (failing, healthy) in cases {
        for reply in [FAILURE, Reply::Status(500, 1), Reply::Status(503, 300)] {
            assert_eq!(count_healthy_failures(failing, healthy, reply).await, 0, "{}", failing(0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn many_failing_siblings_cause_at_most_one_rejection_of_a_healthy_route() {
    let cases: [CreateLine; 3] = [
        |index| format!("GET /bad{}", index % 5),
        |index| format!("GET /bad{}", index % 19),
        |index| format!("GET /bad{index}"),
    ];
    let mut failure_counts = Vec::new();
    for failing in cases {
        failure_counts.push(count_healthy_failures(failing, |_| "GET /good".into(), FAILURE).await);
    }
    assert!(failure_counts.iter().all(|&count| count <= 1), "{failure_counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_flaky_route_is_not_rejected_because_of_a_failing_route() {
    let attempt_count = AtomicU32::new(0);
    let simulation = Simulation::new(HttpLayer::new(), move |line, _| {
        let fails = line.contains("bad") || attempt_count.fetch_add(1, Relaxed) % 3 == 2;
        if fails { FAILURE } else { OK }
    });
    simulation.trip_breaker("GET /bad").await;
    let (_, outcomes) = tokio::join!(
        simulation.run_open_loop(2000, ms(10), |_| "GET /bad".into()),
        simulation.run_open_loop(100, ms(200), |_| "GET /flaky".into()),
    );
    assert_eq!(outcomes.iter().filter(|(outcome, _)| *outcome == Err(CircuitOpen)).count(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_all_routes_removes_most_of_the_load() {
    for route_count in [1, 20, 3000] {
        let attempt_count = Arc::new(AtomicU32::new(0));
        let counter = attempt_count.clone();
        let simulation = Simulation::new(HttpLayer::new(), move |_, _| {
            counter.fetch_add(1, Relaxed);
            FAILURE
        });
        simulation
            .run_open_loop(3000, ms(10), |index| format!("GET /r{}", index % route_count))
            .await;
        let attempt_count = attempt_count.load(Relaxed);
        assert!(attempt_count < 1500, "{attempt_count} attempts on {route_count} routes");
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_succeeds_long_after_an_outage() {
    for idle_time in [secs(10), secs(600), secs(86_400)] {
        let handler = |_: &str, millis| if millis < 9000 { FAILURE } else { OK };
        let simulation = Simulation::new(HttpLayer::new(), handler);
        simulation.trip_breaker("GET /a").await;
        sleep(idle_time).await;
        let outcomes = join_all((0..100).map(|_| simulation.send("GET /a"))).await;
        assert_eq!(outcomes, [Ok(200); 100], "{idle_time:?}");
    }
}

#[tokio::test]
async fn refused_connections_cover_the_origin() {
    let (layer, port, client) = (HttpLayer::new(), Port::reserve(HTTP1), HTTP1.client());
    let get_coverage = || layer.breakers().snapshot(&port.url()).coverage;
    for _ in 0..50 {
        if get_coverage().is_none() {
            send(&layer, &client, get(&format!("{}/a", port.url()))).await.unwrap_err();
        }
    }
    assert_eq!(get_coverage().unwrap().routes(), None);
}

#[tokio::test]
async fn a_handler_that_closes_the_connection_covers_only_its_route() {
    use crate::support::origin::{Origin, close};
    let (layer, client) = (HttpLayer::new(), HTTP1.client());
    let url = HTTP1.serve(&Origin::new([close()]));
    let get_coverage = || layer.breakers().snapshot(&url).coverage;
    for _ in 0..50 {
        if get_coverage().is_none() {
            send(&layer, &client, get(&format!("{url}/crash"))).await.unwrap_err();
        }
    }
    assert_eq!(get_coverage().unwrap().routes(), Some("GET /crash"));
}
