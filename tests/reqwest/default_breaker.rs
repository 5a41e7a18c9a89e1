//! The default breaker with reqwest's timeout and with a failing path.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::{Method, StatusCode};
use tower_ballast::CircuitState::Closed;
use tower_ballast::http::HttpLayer;

use crate::client::{ClientKind, request, test_each_client_kind};
use crate::server::Server;

test_each_client_kind!(
    a_failing_path_causes_no_rejection_of_other_paths,
    a_hang_behind_a_short_timeout_opens_the_breaker,
    a_wait_ends_at_the_timeout_of_the_request,
);

async fn a_failing_path_causes_no_rejection_of_other_paths(client_kind: ClientKind) {
    let server = Server::new(|_, head| match head.uri.path() {
        "/bad" => Some(StatusCode::INTERNAL_SERVER_ERROR),
        _ => Some(StatusCode::OK),
    });
    let (server, layer) = (server.await, HttpLayer::new());
    let client = client_kind.client(&layer);
    for index in 0..3 {
        while layer.breakers().state(&server.url) == Closed {
            client.get(&format!("{}/bad", server.url)).await.unwrap();
        }
        let response = client.get(&format!("{}/good/{index}", server.url)).await.unwrap();
        assert_eq!(response.status(), 200);
    }
}

async fn a_hang_behind_a_short_timeout_opens_the_breaker(client_kind: ClientKind) {
    let server = Server::new(|index, _| (index < 20).then_some(StatusCode::OK)).await;
    let layer = HttpLayer::new();
    let client = client_kind.client(&layer);
    for _ in 0..28 {
        let mut get = request(Method::GET, &server.url, None);
        *get.timeout_mut() = Some(Duration::from_millis(500));
        _ = client.send(get).await;
    }
    assert_ne!(layer.breakers().state(&server.url), Closed);
}

async fn a_wait_ends_at_the_timeout_of_the_request(client_kind: ClientKind) {
    let (server, layer) = (Server::statuses(&[500]).await, HttpLayer::new());
    let client = client_kind.client(&layer);
    while layer.breakers().state(&server.url) == Closed {
        client.get(&server.url).await.unwrap();
    }
    let start = Instant::now();
    join_all((0..30).map(|_| {
        let mut get = request(Method::GET, &server.url, None);
        *get.timeout_mut() = Some(Duration::from_millis(100));
        client.send(get)
    }))
    .await;
    // Without a timeout, a wait lasts at least 1 s.
    assert!((100..1000).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
}
