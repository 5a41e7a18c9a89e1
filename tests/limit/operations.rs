//! Settings, metrics, events and `/status`.

use http::Request;
use http_body_util::BodyExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use tower::ServiceExt;
use tower_ballast::health::HealthService;
use tower_ballast::http::HttpLayer;
use tower_ballast::metrics::Metrics;
use tower_ballast::registry::Registry;
use tower_ballast::settings::Settings;

use crate::common::{EventRecorder, assert_contains_all, ms};
use crate::support::*;

fn create_registered_layer() -> (HttpLayer, Registry) {
    let (layer, registry) = (HttpLayer::new().named("api"), Registry::new());
    registry.register(&layer);
    (layer, registry)
}

#[tokio::test(start_paused = true)]
async fn settings_change_the_limits_of_a_running_layer() {
    let cases = [
        ("[component.api.rate_limit]\nmax_rate = 10\nburst = 2", [0, 0, 100]),
        ("[component.api.adaptive_limit]\nmax_concurrency = 1\nmax_wait = '1s'", [0, 20, 40]),
    ];
    for (toml, expected_millis) in cases {
        let ((layer, registry), server) =
            (create_registered_layer(), Server::new(|_, _| Reply::Success));
        let client = Client::from_http(layer, &server);
        Settings::from_toml(toml).unwrap().apply(&registry).unwrap();
        client.run_gets(3, 1).await;
        assert_eq!(server.get_arrivals(), expected_millis.map(ms), "{toml}");
        Settings::from_toml("").unwrap().apply(&registry).unwrap();
        assert_eq!(client.run_gets(3, 1).await, vec![(Outcome::Success, LATENCY); 3], "{toml}");
    }
}

#[test]
fn invalid_settings_are_refused_by_name() {
    let (_layer, registry) = create_registered_layer();
    let cases = [
        ("rate_limit", "max_rate"),
        ("rate_limit", "burst"),
        ("rate_limit", "unknown"),
        ("adaptive_limit", "max_concurrency"),
    ];
    for (table, field) in cases {
        let settings = Settings::from_toml(&format!("[component.api.{table}]\n{field} = 0"));
        let error = settings.and_then(|settings| settings.apply(&registry)).unwrap_err();
        assert_contains_all(error, &["api", table, field]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_learned_rate_is_reported_without_the_credential() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recorder_guard = metrics::set_default_local_recorder(&recorder);
    let ((layer, registry), events) = (create_registered_layer(), EventRecorder::default());
    let metrics = Metrics::start(&registry);
    layer.subscribe(events.listener());
    let client = Client::from_http(layer.clone(), &Server::new(|_, _| Reply::Throttled(Some(60))));
    let create_request = || {
        Request::get("http://user:hunter2@api.test/hunter2?key=hunter2")
            .header("authorization", "hunter2")
    };
    client.run_tasks(5, 1, create_request).await;
    client.run_tasks(5, 1, create_request).await;

    let get_page = async |path| {
        let request = Request::get(path).body(()).unwrap();
        let (head, body) =
            HealthService::new(&registry).oneshot(request).await.unwrap().into_parts();
        assert_eq!(head.status, 200, "{path}");
        String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
    };
    get_page("/ready").await;
    let status = get_page("/status").await;
    assert_contains_all(&status, &["limiter", "limiting", "calls_per_second"]);
    metrics.flush();
    let scrape = recorder.handle().render();
    assert_contains_all(&scrape, &["ballast_limit_calls_per_second"]);
    assert!(
        scrape.lines().any(|line| line.contains(r#"by="rate_limit""#) && line.ends_with(" 5")),
        "{scrape}"
    );
    assert!(events.kind_names().contains(&"limit_applied"));
    for text in [status, scrape, format!("{layer:?} {:?}", events.recorded())] {
        assert!(!text.contains("hunter2"), "{text}");
    }
}
