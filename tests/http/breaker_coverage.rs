//! How the routes that an open breaker covers are reported and stored.

use std::sync::{Arc, Mutex};

use tower_ballast::http::HttpLayer;

use crate::support::simulation::{FAILURE, OK, Simulation};

fn create_simulation(layer: HttpLayer) -> Simulation {
    Simulation::new(layer, |line, _| if line == "GET /good" { OK } else { FAILURE })
}

#[tokio::test(start_paused = true)]
async fn the_snapshot_and_the_event_name_the_route_without_secrets() {
    for (line, expected) in [
        ("GET /search?key=hunter2", "GET /search"),
        ("POST /hooks/hunter2", "POST /hooks/*"),
        ("GET /api/v2/users/hunter2/orders", "GET /api/v2/users/*"),
        ("GET /bot1:hunter2/send", "GET /*"),
        ("GET /a;session=hunter2", "GET /*"),
    ] {
        let simulation = create_simulation(HttpLayer::new());
        let events = Arc::new(Mutex::new(Vec::new()));
        let recorded = events.clone();
        simulation.layer.subscribe(move |event| {
            let entry = (event.kind.name(), event.coverage.copied(), format!("{event:?}"));
            recorded.lock().unwrap().push(entry);
        });
        assert_eq!(simulation.get_snapshot().coverage, None);
        simulation.trip_breaker(line).await;
        let coverage = simulation.get_snapshot().coverage;
        assert_eq!(coverage.unwrap().routes(), Some(expected));
        let events = events.lock().unwrap();
        assert_eq!(events.iter().find(|event| event.0 == "opened").unwrap().1, coverage);
        assert!(events.iter().all(|event| !event.2.contains("hunter2")), "{events:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lowercase_token_is_not_reported() {
    for line in ["POST /xkqjzvbwmtrplhgdnsfcyaeu", "POST /v1/xkqjzvbwmtrplhgd/send"] {
        let simulation = create_simulation(HttpLayer::new());
        simulation.trip_breaker(line).await;
        let coverage = simulation.get_snapshot().coverage.unwrap().to_string();
        assert!(!coverage.contains("xkqj"), "{coverage}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_coverage_omits_a_route_that_has_recovered() {
    let handler = |line: &str, millis| if line == "GET /a" && millis > 0 { OK } else { FAILURE };
    let simulation = Simulation::new(HttpLayer::new(), handler);
    let single_attempt = tower_ballast::http::Overrides::new().max_attempts(1);
    assert_eq!(simulation.send_with("GET /a", single_attempt).await, Ok(500));
    simulation.trip_breaker("GET /b").await;
    assert_eq!(simulation.send("GET /a").await, Ok(200));
    simulation.run_open_loop(700, crate::common::ms(10), |_| "GET /b".into()).await;
    assert_eq!(simulation.get_snapshot().coverage.unwrap().routes(), Some("GET /b"));
}

#[cfg(feature = "health")]
#[tokio::test(start_paused = true)]
async fn the_status_names_the_route_without_secrets() {
    use tower::ServiceExt;
    let (simulation, registry) =
        (create_simulation(HttpLayer::new()), tower_ballast::registry::Registry::new());
    registry.register(&simulation.layer);
    simulation.trip_breaker("GET /users/hunter2?key=hunter2").await;
    let request = http::Request::get("/status").body(()).unwrap();
    let response = tower_ballast::health::HealthService::new(&registry).oneshot(request).await;
    let body = crate::support::body::read_to_end(response.unwrap().into_body()).await;
    let status: serde_json::Value = serde_json::from_slice(&body).unwrap();
    assert_eq!(status["breakers"]["items"][0]["routes"], "GET /users/*");
    assert_eq!(status["recent"][0]["routes"], "GET /users/*");
    assert!(!status.to_string().contains("hunter2"), "{status}");
}

#[cfg(feature = "persist")]
#[tokio::test(start_paused = true)]
async fn a_restored_partial_outage_rejects_healthy_routes_for_at_most_3_s() {
    use crate::common::ms;
    for (has_healthy_call, max_failure_count) in [(true, 0), (false, 30)] {
        let directory = tempfile::tempdir().unwrap();
        let start_process = || {
            let layer = HttpLayer::new().named("api");
            let state_file =
                tower_ballast::persist::StateFile::open(directory.path().join("state"));
            state_file.unwrap().keep(&layer).unwrap();
            create_simulation(layer)
        };
        let simulation = start_process();
        simulation.trip_breaker("GET /bad").await;
        for _ in 0..100 {
            _ = simulation.send("GET /bad").await;
        }
        if has_healthy_call {
            assert_eq!(simulation.send("GET /good").await, Ok(200));
        }
        drop(simulation);
        let outcomes = start_process().run_open_loop(100, ms(100), |_| "GET /good".into()).await;
        let failure_count = outcomes.iter().filter(|(outcome, _)| outcome.is_err()).count();
        assert!(failure_count <= max_failure_count, "{failure_count} of 100 calls failed");
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_names_the_route_without_secrets() {
    use tracing::subscriber::set_default;
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false);
    let _guard = set_default(subscriber.with_writer(Arc::new(log.reopen().unwrap())).finish());
    create_simulation(HttpLayer::new()).trip_breaker("GET /users/hunter2?key=hunter2").await;
    let text = std::fs::read_to_string(log.path()).unwrap();
    assert!(text.contains(r#"routes="GET /users/*""#) && !text.contains("hunter2"), "{text}");
}
