//! reqwest's timeouts beside the layer's deadline.

use std::time::{Duration, Instant};

use axum::response::IntoResponse;
use futures_util::future::join_all;
use http::{Method, StatusCode};
use reqwest::Request;
use tower_ballast::http::Overrides;
use tower_ballast::{CircuitState, Error, ErrorKind};

use crate::client::{
    ClientKind, create_client_builder, create_layer, find_source, request, test_each_client_kind,
};
use crate::server::{Server, create_stalled_body};

test_each_client_kind!(
    a_requests_timeout_ends_the_call_with_reqwests_error,
    a_short_timeout_does_not_count_against_the_origin,
    a_long_timeout_counts_against_the_origin,
    a_requests_timeout_spans_the_attempts_and_the_body,
    a_clients_timeout_is_for_each_attempt,
    an_overridden_deadline_ends_the_call,
    an_idle_body_times_out_and_counts_for_the_breaker,
);

fn get_with_timeout(url: &str, millis: u64) -> Request {
    let mut get = request(Method::GET, url, None);
    *get.timeout_mut() = Some(Duration::from_millis(millis));
    get
}

async fn a_requests_timeout_ends_the_call_with_reqwests_error(client_kind: ClientKind) {
    let (server, client) = (Server::hanging().await, client_kind.client(&create_layer()));
    // Two timers are in a race, so one call would prove little.
    for _ in 0..20 {
        let error = client.send(get_with_timeout(&server.url, 20)).await.unwrap_err();
        assert!(find_source::<reqwest::Error>(&error).is_timeout());
    }
    assert!(server.requests() <= 20);
}

async fn a_short_timeout_does_not_count_against_the_origin(client_kind: ClientKind) {
    let (server, layer) = (Server::hanging().await, create_layer());
    let client = client_kind.client(&layer);
    for _ in 0..20 {
        client.send(get_with_timeout(&server.url, 20)).await.unwrap_err();
    }
    assert_eq!(layer.breakers().state(&server.url), CircuitState::Closed);
}

async fn a_long_timeout_counts_against_the_origin(client_kind: ClientKind) {
    let (server, layer) = (Server::hanging().await, create_layer());
    let client = client_kind.client(&layer);
    join_all([(); 3].map(|()| client.send(get_with_timeout(&server.url, 1000)))).await;
    assert_eq!(layer.breakers().state(&server.url), CircuitState::Open);
}

async fn a_requests_timeout_spans_the_attempts_and_the_body(client_kind: ClientKind) {
    let server = Server::new(|number, _| match number {
        0 => Some((StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "2")]).into_response()),
        _ => Some(create_stalled_body("first").into_response()),
    })
    .await;
    let start = Instant::now();
    let response = client_kind
        .client(&create_layer())
        .send(get_with_timeout(&server.url, 3000))
        .await
        .unwrap();
    assert!(response.text().await.unwrap_err().is_timeout());
    // A timeout that started anew with the second attempt would end after 5 s.
    assert!((3000..5000).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
}

async fn a_clients_timeout_is_for_each_attempt(client_kind: ClientKind) {
    let server = Server::new(|number, _| (number > 0).then_some("second")).await;
    let client = client_kind
        .wrap(&create_layer().into(), create_client_builder().timeout(Duration::from_millis(500)));
    assert_eq!(client.text(&server.url).await, "second");
}

async fn an_overridden_deadline_ends_the_call(client_kind: ClientKind) {
    let server = Server::hanging().await;
    let overrides = Overrides::new().deadline(Duration::from_millis(20));
    let get = get_with_timeout(&server.url, 60_000);
    let error = client_kind.client(&create_layer()).send_with(get, overrides).await.unwrap_err();
    assert_eq!(find_source::<Error>(&error).kind(), ErrorKind::DeadlineExceeded);
}

async fn an_idle_body_times_out_and_counts_for_the_breaker(client_kind: ClientKind) {
    let server = Server::new(|_, _| Some(create_stalled_body("first"))).await;
    let layer = create_layer().body_idle_timeout(Duration::from_millis(20));
    let client = client_kind.wrap(&layer.clone().into(), create_client_builder());
    for _ in 0..3 {
        assert!(client.get(&server.url).await.unwrap().text().await.unwrap_err().is_timeout());
    }
    assert_eq!(layer.breakers().state(&server.url), CircuitState::Open);
}
