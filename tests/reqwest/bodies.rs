//! Bodies in both directions.

use reqwest::Body;
use tower_ballast::CircuitState;
use tower_ballast::http::ReplayLimits;

use crate::client::{ClientKind, create_layer, iter_sources, put, streamed, test_each_client_kind};
use crate::server::{Server, create_stalled_body, create_truncated_body};

test_each_client_kind!(
    a_stream_is_replayed_up_to_the_cap,
    bytes_are_repeated_whatever_the_cap,
    a_failing_upload_is_not_repeated_or_counted_against_the_origin,
    a_download_streams,
    responses_that_are_truncated_open_the_breaker,
);

const FOUR_BYTES: ReplayLimits = ReplayLimits { per_request: 4, total: 1 << 20 };

async fn a_stream_is_replayed_up_to_the_cap(client_kind: ClientKind) {
    let server = Server::statuses(&[503, 200, 503]).await;
    let client = client_kind.client(&create_layer().replay_limits(FOUR_BYTES));
    assert_eq!(client.send(put(&server.url, streamed(["ab", "cd"]))).await.unwrap().status(), 200);
    assert_eq!(client.send(put(&server.url, streamed(["ab", "cde"]))).await.unwrap().status(), 503);
    assert_eq!(server.bodies(), ["abcd", "abcd", "abcde"]);
}

async fn bytes_are_repeated_whatever_the_cap(client_kind: ClientKind) {
    let server = Server::statuses(&[503, 200]).await;
    client_kind
        .client(&create_layer().replay_limits(FOUR_BYTES))
        .send(put(&server.url, "abcde"))
        .await
        .unwrap();
    assert_eq!(server.bodies(), ["abcde", "abcde"]);
}

async fn a_failing_upload_is_not_repeated_or_counted_against_the_origin(client_kind: ClientKind) {
    let (server, layer) = (Server::statuses(&[200]).await, create_layer());
    let client = client_kind.client(&layer);
    for _ in 0..3 {
        let body = Body::wrap_stream(create_truncated_body().into_data_stream());
        let error = client.send(put(&server.url, body)).await.unwrap_err();
        assert!(
            iter_sources(&error).any(|cause| cause.to_string() == "the disk is gone"),
            "{error:?}"
        );
    }
    assert_eq!(server.requests(), 0);
    assert_eq!(layer.breakers().state(&server.url), CircuitState::Closed);
}

async fn a_download_streams(client_kind: ClientKind) {
    let server = Server::new(|_, _| Some(create_stalled_body("first"))).await;
    let mut response = client_kind.client(&create_layer()).get(&server.url).await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "first");
}

async fn responses_that_are_truncated_open_the_breaker(client_kind: ClientKind) {
    let (server, layer) = (Server::new(|_, _| Some(create_truncated_body())).await, create_layer());
    let client = client_kind.client(&layer);
    for _ in 0..3 {
        client.get(&server.url).await.unwrap().text().await.unwrap_err();
    }
    assert_eq!(layer.breakers().state(&server.url), CircuitState::Open);
}
