//! The server defaults, in paused time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::routing::{any, get};
use axum::{Extension, Router};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_ballast::RetryBudget;
use tower_ballast::http::{AxumLayer, HttpLayer, LastGood, Overrides};

use crate::support::Backend;

async fn send(app: &Router, method: &str, path: &str) -> http::Response<Body> {
    let request = Request::builder().method(method).uri(path).body(Body::empty()).unwrap();
    app.clone().oneshot(request).await.unwrap()
}

/// Returns the status of a transfer that takes `seconds`, and the steps that it made.
async fn transfer(layer: AxumLayer, method: &str, seconds: u64) -> (u16, Vec<&'static str>) {
    let steps = Arc::new(Mutex::new(Vec::new()));
    let log = steps.clone();
    let handler = async move || {
        log.lock().unwrap().push("debit");
        sleep(Duration::from_secs(seconds)).await;
        log.lock().unwrap().push("credit");
    };
    let response = send(&Router::new().route("/", any(handler)).layer(layer), method, "/").await;
    (response.status().as_u16(), steps.lock().unwrap().clone())
}

#[tokio::test(start_paused = true)]
async fn a_handler_runs_once_and_a_write_is_never_cancelled() {
    for (method, seconds) in
        [("GET", 11), ("PUT", 11), ("POST", 31), ("PATCH", 600), ("DELETE", 600)]
    {
        let renamed = AxumLayer::from(HttpLayer::new().named("api"));
        for layer in [AxumLayer::new(), renamed] {
            assert_eq!(
                transfer(layer, method, seconds).await,
                (200, vec!["debit", "credit"]),
                "{method}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_safe_method_has_a_deadline_unless_the_user_sets_one() {
    assert_eq!(transfer(AxumLayer::new(), "GET", 31).await, (504, vec!["debit"]));
    let network = RetryBudget::network().to_builder();
    for (budget, expected) in
        [(network.deadline(Duration::from_secs(30)), 504), (network.max_attempts(2), 200)]
    {
        let layer = AxumLayer::from(HttpLayer::new().retry_budget(budget.build().unwrap()));
        assert_eq!(transfer(layer, "POST", 31).await.0, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_of_the_handler_is_passed_on_at_once() {
    for status in [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE] {
        let app = Router::new().route("/", get(async move || (status, [("retry-after", "10")])));
        let start = Instant::now();
        let response = send(&app.layer(AxumLayer::new()), "GET", "/").await;
        assert_eq!((response.status(), start.elapsed()), (status, Duration::ZERO));
        assert_eq!(response.headers()["retry-after"], "10");
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_budget_or_an_override_turns_retries_on() {
    let (backend, settings) = (Backend::down(), HttpLayer::new());
    let app = Router::new()
        .route("/", backend.create_route("fine"))
        .layer(AxumLayer::from(settings.clone()));
    send(&app, "GET", "/").await;
    assert_eq!(backend.calls(), 1);
    send(&app.clone().layer(Extension(Overrides::new().max_attempts(2))), "GET", "/").await;
    assert_eq!(backend.calls(), 1 + 2);
    settings.set_budget(RetryBudget::network());
    send(&app, "GET", "/").await;
    assert_eq!(backend.calls(), 1 + 2 + 3);
}

#[tokio::test(start_paused = true)]
async fn routing_extensions_take_part_in_last_good_and_an_identity_does_not() {
    let backend = Backend::default();
    let last_good = LastGood::public(Duration::from_secs(60));
    let inner = Router::new().route("/{id}", backend.create_route("good"));
    let app = Router::new()
        .nest("/nested", inner.clone())
        .nest_service("/service", inner)
        .route("/login", get(async || [("set-cookie", "session=1")]))
        .fallback_service(backend.create_route("good"))
        .layer(AxumLayer::from(HttpLayer::new().last_good(last_good)))
        .layer(axum::extract::DefaultBodyLimit::max(1000));
    let paths = ["/nested/1", "/service/1", "/other"];
    for path in paths.into_iter().chain(["/login"]) {
        send(&app, "GET", path).await.collect().await.unwrap();
    }
    backend.fail();
    for path in paths {
        assert_eq!(send(&app, "GET", path).await.status(), 200, "{path}");
        assert_eq!(send(&app.clone().layer(Extension("bob")), "GET", path).await.status(), 500);
    }
}
