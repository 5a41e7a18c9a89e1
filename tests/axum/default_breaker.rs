//! The default breaker in front of handlers.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::get;
use http::{Request, StatusCode};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tower_ballast::http::AxumLayer;

async fn get_status(app: &Router, path: &str) -> StatusCode {
    app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await.unwrap().status()
}

#[tokio::test(start_paused = true)]
async fn a_failing_path_causes_no_rejection_of_other_paths_of_its_route() {
    let handler = async |Path(id): Path<u32>| {
        sleep(Duration::from_millis(5)).await;
        if id == 13 { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }
    };
    let app = Router::new().route("/users/{id}", get(handler)).layer(AxumLayer::new());
    let mut rejection_count = 0;
    for id in 100..200 {
        for _ in 0..50 {
            rejection_count += u32::from(get_status(&app, "/users/13").await == 503);
        }
        assert_eq!(get_status(&app, &format!("/users/{id}")).await, 200);
    }
    assert!(rejection_count > 0);
}

#[tokio::test(start_paused = true)]
async fn clients_that_leave_a_slow_handler_cause_no_rejection() {
    let handler = async || sleep(Duration::from_secs(3)).await;
    let app = Router::new().route("/", get(handler)).layer(AxumLayer::new());
    for _ in 0..8 {
        timeout(Duration::from_secs(2), get_status(&app, "/")).await.unwrap_err();
    }
    let statuses = tokio::join!(get_status(&app, "/"), get_status(&app, "/"));
    assert_eq!(statuses, (StatusCode::OK, StatusCode::OK));
}
