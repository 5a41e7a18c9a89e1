//! The causes in logs, events and snapshots, and the spans of attempts in OpenTelemetry.
#![cfg(feature = "http")]

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use opentelemetry::Value;
use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::http::{HttpLayer, Overrides};
use tower_ballast::registry::Registry;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitState};
use tower_ballast::{EndpointPool, RetryBudget, RetryBudgetLayer};
use tracing::{Instrument, Level, info_span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Appends to the log of the current test thread.
struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The subscriber is global, because a thread without one would disable call sites for all threads.
static EXPORTER: LazyLock<InMemorySpanExporter> = LazyLock::new(|| {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    tracing_subscriber::registry()
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("test")))
        .with(tracing_subscriber::fmt::layer().with_writer(|| LogWriter))
        .with(
            Targets::new()
                .with_target("tower_ballast", Level::DEBUG)
                .with_target("observability", Level::INFO),
        )
        .init();
    exporter
});

fn install_subscriber() {
    LazyLock::force(&EXPORTER);
}

fn find_log_line(message: &str) -> String {
    let log = LOG.with_borrow(|log| String::from_utf8(log.clone()).unwrap());
    log.lines().rfind(|line| line.contains(message)).expect(&log).to_owned()
}

fn get_last_error(registry: &Registry) -> String {
    registry.snapshot().breakers[0].last_error.clone().unwrap()
}

/// Returns the exported children of the span `parent_name`, in the order in which they ended.
fn list_child_spans(parent_name: &str) -> Vec<SpanData> {
    let spans = EXPORTER.get_finished_spans().unwrap();
    let parent = spans.iter().find(|span| span.name == parent_name).unwrap();
    let parent_id = parent.span_context.span_id();
    spans.into_iter().filter(|span| span.parent_span_id == parent_id).collect()
}

/// Returns the attribute `key` of each span, or an empty string for a span without it.
fn list_attribute(spans: &[SpanData], key: &str) -> Vec<String> {
    spans
        .iter()
        .map(|span| find_attribute(span, key).map(Value::to_string).unwrap_or_default())
        .collect()
}

fn find_attribute<'a>(span: &'a SpanData, key: &str) -> Option<&'a Value> {
    span.attributes.iter().find(|pair| pair.key.as_str() == key).map(|pair| &pair.value)
}

fn create_request(authority: &str) -> Request<Empty<Bytes>> {
    Request::get(format!("http://user:s3cret@{authority}/s3cret?key=s3cret"))
        .body(Empty::new())
        .unwrap()
}

fn create_response(status: u16) -> Result<Response<Empty<Bytes>>, Infallible> {
    Ok(Response::builder().status(status).body(Empty::new()).unwrap())
}

fn create_breaker() -> CircuitBreaker {
    CircuitBreaker::new("prices", BreakerConfig::network())
}

/// Makes calls that fail with `text` until `breaker` opens.
async fn trip_breaker(breaker: &CircuitBreaker, text: String) {
    let service = CircuitBreakerLayer::new(breaker.clone())
        .layer(Script::<()>::new([Step::fail_with(move || text.clone())]));
    while breaker.state() == CircuitState::Closed {
        service.clone().oneshot(()).await.unwrap_err();
        tokio::time::advance(Duration::from_millis(50)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_trip_on_responses_names_the_status() {
    install_subscriber();
    let (layer, registry) = (HttpLayer::new(), Registry::new());
    registry.register(&layer);
    let causes = Arc::new(Mutex::new(Vec::new()));
    let listener_causes = causes.clone();
    layer.subscribe(move |event| {
        listener_causes.lock().unwrap().push((event.kind.name(), event.describe_cause()))
    });
    let service = layer.layer(service_fn(async |_| create_response(502)));
    while layer.breakers().state(&"http://prices.test".to_owned()) == CircuitState::Closed {
        let _ = service.clone().oneshot(create_request("prices.test")).await;
        tokio::time::advance(Duration::from_millis(50)).await;
    }

    let expected = "HTTP status 502 Bad Gateway";
    assert_eq!(get_last_error(&registry), expected);
    assert!(find_log_line("circuit opened").contains(expected));
    for kind in ["retrying", "gave_up", "opened"] {
        assert!(causes.lock().unwrap().contains(&(kind, Some(expected.into()))), "{kind}");
    }
}

#[tokio::test]
async fn a_trip_on_refused_connections_names_the_root_cause() {
    install_subscriber();
    // Bound but not listening, so connections are refused.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let (layer, registry) = (HttpLayer::new(), Registry::new());
    registry.register(&layer);
    let service = layer.layer(Client::builder(TokioExecutor::new()).build_http());
    while layer.breakers().state(&format!("http://{address}")) == CircuitState::Closed {
        assert!(service.clone().oneshot(create_request(&address)).await.is_err());
    }

    for text in [get_last_error(&registry), find_log_line("circuit opened")] {
        assert!(text.contains("Connection refused") && !text.contains("s3cret"), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn force_open_keeps_the_cause_until_the_breaker_closes() {
    install_subscriber();
    let (breaker, registry) = (create_breaker(), Registry::new());
    registry.register(&breaker);
    trip_breaker(&breaker, "disk full".into()).await;
    breaker.force_open();
    assert_eq!(get_last_error(&registry), "forced open after: disk full");
    assert!(find_log_line("circuit opened").contains("forced open after: disk full"));

    breaker.reset();
    breaker.force_open();
    assert_eq!(get_last_error(&registry), "forced open");
    assert!(!find_log_line("circuit opened").contains("failures="));
}

#[cfg(feature = "persist")]
#[tokio::test(start_paused = true)]
async fn a_restored_trip_names_the_state_file() {
    install_subscriber();
    let directory = tempfile::tempdir().unwrap();
    let open_file =
        |name| tower_ballast::persist::StateFile::open(directory.path().join(name)).unwrap();
    let (breaker, state_file) = (create_breaker(), open_file("first"));
    state_file.keep(&breaker).unwrap();
    trip_breaker(&breaker, "disk full".into()).await;
    state_file.flush().unwrap();
    std::fs::copy(directory.path().join("first"), directory.path().join("second")).unwrap();

    let (restored, registry, state_file) = (create_breaker(), Registry::new(), open_file("second"));
    registry.register(&restored);
    state_file.keep(&restored).unwrap();
    for text in [get_last_error(&registry), find_log_line("circuit opened")] {
        assert!(text.contains("restored from the state file after: "), "{text}");
        assert!(text.contains("disk full"), "{text}");
    }

    // The file keeps the cause for the next process, and returns to version 1 without it.
    let read_json = || -> serde_json::Value {
        state_file.flush().unwrap();
        serde_json::from_slice(&std::fs::read(directory.path().join("second")).unwrap()).unwrap()
    };
    let cause = read_json()["breakers"][restored.name()][0][1]["cause"].to_string();
    assert!(cause.contains("disk full") && !cause.contains("restored"), "{cause}");
    assert_eq!(read_json()["version"], 2);
    restored.reset();
    assert_eq!(read_json()["version"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_large_error_text_is_truncated_and_escaped_in_the_log() {
    install_subscriber();
    trip_breaker(&create_breaker(), format!("first\n\x1b[2Jsecond{}", "x".repeat(5_000_000))).await;
    let line = find_log_line("circuit opened");
    assert!(line.len() < 1300, "{} bytes", line.len());
    assert!(line.contains(r"first\\n\\u{1b}[2Jsecond"), "{line}");
}

#[tokio::test(start_paused = true)]
async fn three_http_attempts_are_three_spans_under_the_callers_span() {
    install_subscriber();
    let statuses = Arc::new(Mutex::new([502, 503, 200].into_iter()));
    let service = HttpLayer::new().layer(service_fn(move |_| {
        let status = statuses.lock().unwrap().next().unwrap();
        async move { info_span!("send").in_scope(|| create_response(status)) }
    }));
    let started_at = tokio::time::Instant::now();
    service
        .oneshot(create_request("prices.test:8080"))
        .instrument(info_span!("checkout"))
        .await
        .unwrap();

    let spans = list_child_spans("checkout");
    for (key, expected) in [
        ("attempt", ["1", "2", "3"]),
        ("http.request.resend_count", ["", "1", "2"]),
        ("http.response.status_code", ["502", "503", "200"]),
        ("error.type", ["502", "503", ""]),
        ("outcome", ["transient", "transient", "success"]),
        ("endpoint", ["http://prices.test:8080"; 3]),
        ("server.address", ["prices.test"; 3]),
        ("server.port", ["8080"; 3]),
    ] {
        assert_eq!(list_attribute(&spans, key), expected, "{key}");
    }
    assert_eq!(find_attribute(&spans[2], "http.request.resend_count"), Some(&Value::I64(2)));
    assert!(matches!((&spans[0].status, &spans[2].status), (Status::Error { .. }, Status::Unset)));
    let delays = list_attribute(&spans, "retry_delay_ms");
    let total_delay_ms: f64 = delays[..2].iter().map(|delay| delay.parse::<f64>().unwrap()).sum();
    // The timer rounds each delay up to a millisecond.
    assert!((started_at.elapsed().as_secs_f64() * 1000.0 - total_delay_ms).abs() <= 2.0);
    assert!(!format!("{spans:?}").contains("s3cret"));

    let all_spans = EXPORTER.get_finished_spans().unwrap();
    let send_parent_ids =
        all_spans.iter().filter(|span| span.name == "send").map(|span| span.parent_span_id);
    assert!(send_parent_ids.eq(spans.iter().map(|span| span.span_context.span_id())));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_times_out_has_that_outcome() {
    install_subscriber();
    let service = HttpLayer::new().layer(service_fn(async |_| {
        std::future::pending::<()>().await;
        create_response(200)
    }));
    let mut request = create_request("prices.test");
    request.extensions_mut().insert(Overrides::new().attempt_timeout(Duration::from_secs(1)));
    assert!(service.oneshot(request).instrument(info_span!("hanging")).await.is_err());
    assert_eq!(list_attribute(&list_child_spans("hanging"), "outcome"), ["timeout"; 3]);
}

#[tokio::test(start_paused = true)]
async fn the_losing_attempt_of_a_hedged_call_is_cancelled() {
    install_subscriber();
    let latencies = Arc::new(Mutex::new([60_000, 10].map(Duration::from_millis).into_iter()));
    let budget = RetryBudget::builder().hedge_after(Duration::from_millis(50)).build().unwrap();
    let service = RetryBudgetLayer::new(budget).layer(service_fn(move |()| {
        let latency = latencies.lock().unwrap().next().unwrap();
        async move {
            tokio::time::sleep(latency).await;
            Ok::<_, Infallible>(())
        }
    }));
    service.oneshot(()).instrument(info_span!("hedged")).await.unwrap();
    let spans = list_child_spans("hedged");
    assert_eq!(list_attribute(&spans, "attempt"), ["2", "1"]);
    assert_eq!(list_attribute(&spans, "outcome"), ["success", "cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn each_attempt_on_a_pool_names_its_endpoint() {
    install_subscriber();
    let pool = EndpointPool::new("replicas", [("primary", Script::new([Step::fail()]))])
        .with_backups([("backup", Script::new([Step::ok(())]))]);
    pool.service().oneshot(()).instrument(info_span!("pooled")).await.unwrap();
    let spans = list_child_spans("pooled");
    assert_eq!(list_attribute(&spans, "endpoint"), ["primary", "backup"]);
    assert_eq!(list_attribute(&spans, "outcome"), ["transient", "success"]);
}

#[cfg(feature = "grpc")]
#[tokio::test(start_paused = true)]
async fn grpc_spans_and_trips_name_the_grpc_status() {
    install_subscriber();
    let (layer, registry) = (tower_ballast::grpc::GrpcLayer::new(), Registry::new());
    registry.register(&layer);
    let service = layer.layer(service_fn(async |_| {
        Ok::<_, Infallible>(tonic::Status::unavailable("s3cret").into_http::<tonic::body::Body>())
    }));
    let send_request = || {
        let request = Request::post("/shop.Prices/Get").body(tonic::body::Body::empty());
        service.clone().oneshot(request.unwrap())
    };
    let _ = send_request().instrument(info_span!("rpc")).await;
    let (spans, expected) = (list_child_spans("rpc"), "gRPC status 14 Unavailable");
    assert_eq!(list_attribute(&spans, "rpc.method"), ["shop.Prices/Get"]);
    assert_eq!(list_attribute(&spans, "cause"), [expected]);

    while registry.snapshot().recent.is_empty() {
        let _ = send_request().await;
        tokio::time::advance(Duration::from_millis(50)).await;
    }
    assert_eq!(get_last_error(&registry), expected);
}

#[tokio::test(start_paused = true)]
async fn a_stale_response_names_the_status_that_it_replaces() {
    install_subscriber();
    let last_good = tower_ballast::http::LastGood::public(Duration::from_mins(1));
    let statuses = Arc::new(Mutex::new([200, 502, 502, 502].into_iter()));
    let service = HttpLayer::new().last_good(last_good).layer(service_fn(move |_| {
        std::future::ready(create_response(statuses.lock().unwrap().next().unwrap()))
    }));
    for _ in 0..2 {
        let request = Request::get("http://prices.test/").body(Empty::<Bytes>::new()).unwrap();
        assert_eq!(service.clone().oneshot(request).await.unwrap().status(), 200);
    }
    assert!(find_log_line("served stale").contains("HTTP status 502 Bad Gateway"));
}

#[tokio::test(start_paused = true)]
async fn each_attempt_of_a_pipeline_has_a_span() {
    install_subscriber();
    let pipeline = tower_ballast::Pipeline::new("database");
    let call = pipeline.run(|| async { Err::<(), _>(io::Error::other("reset")) });
    call.instrument(info_span!("query")).await.unwrap_err();
    assert_eq!(list_attribute(&list_child_spans("query"), "cause"), ["reset"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_long_source_chain_keeps_its_root_cause() {
    install_subscriber();
    let (breaker, registry) = (create_breaker(), Registry::new());
    registry.register(&breaker);
    let service = CircuitBreakerLayer::new(breaker.clone()).layer(service_fn(async |()| {
        let context = format!("query failed\u{2028}{}", "é\n".repeat(2000));
        Err::<(), _>(anyhow::anyhow!("Connection refused").context(context))
    }));
    while breaker.state() == CircuitState::Closed {
        service.clone().oneshot(()).await.unwrap_err();
        tokio::time::advance(Duration::from_millis(50)).await;
    }
    breaker.force_open();

    let (cause, line) = (get_last_error(&registry), find_log_line("circuit opened"));
    assert!(cause.len() <= 1024, "{} bytes", cause.len());
    assert!(line.contains(r"\\u{2028}"), "{line}");
    for text in [cause, line] {
        assert!(text.contains("query failed") && text.contains(": Connection refused"), "{text}");
        assert_eq!(text.matches("[...]").count(), 1, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_redacts_a_long_url_before_it_truncates_the_cause() {
    install_subscriber();
    let text = format!("GET https://a.test/{} failed: reset", "s3cret".repeat(500));
    let pipeline = tower_ballast::Pipeline::new("database");
    let call = pipeline.run(|| async { Err::<(), _>(io::Error::other(text.clone())) });
    call.instrument(info_span!("long_url")).await.unwrap_err();
    let causes = list_attribute(&list_child_spans("long_url"), "cause");
    assert_eq!(causes, ["GET https://a.test/*** failed: reset"; 3]);
}

#[test]
fn the_error_for_an_invalid_origin_has_no_secrets() {
    let credentials = tower_ballast::credentials::Credentials::bearer(async || {
        Ok::<_, Infallible>("token".to_owned())
    });
    let error = credentials.http_layer("https://user:s3cret@a.test/s3cret?key=s3cret").unwrap_err();
    let text = error.to_string();
    assert!(text.contains("a.test") && !text.contains("s3cret"), "{text}");
}

#[cfg(feature = "health")]
#[test]
fn the_health_service_spawns_no_task_in_a_runtime_without_a_timer() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        let health = tower_ballast::health::HealthService::new(&Registry::new());
        for _ in 0..3 {
            let request = Request::get("/status").body(Empty::<Bytes>::new()).unwrap();
            assert_eq!(health.clone().oneshot(request).await.unwrap().status(), 200);
            assert_eq!(runtime.metrics().num_alive_tasks(), 0);
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_cyclic_source_chain_does_not_hang_the_http_layer() {
    #[derive(Debug, thiserror::Error)]
    #[error("cyclic")]
    struct CyclicError(#[source] &'static CyclicError);
    static CYCLIC_ERROR: CyclicError = CyclicError(&CYCLIC_ERROR);

    let fail = service_fn(async |_| Err::<Response<Empty<Bytes>>, _>(&CYCLIC_ERROR));
    let request = Request::get("http://a.test/").body(Empty::<Bytes>::new()).unwrap();
    let error = HttpLayer::new().layer(fail).oneshot(request).await.unwrap_err();
    assert_eq!(error.attempts(), 3);
}
