//! Redirects, which reqwest follows out of the layer's sight.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::{Method, StatusCode};
use reqwest::redirect::Policy;
use tower_ballast::EventKind;
use tower_ballast::http::{HttpLayer, ReqwestLayer};

use crate::client::{
    ClientKind, create_client_builder, create_layer, find_source, post, request, streamed,
    test_each_client_kind,
};
use crate::server::{Server, reserve_closed_port};

test_each_client_kind!(
    a_307_is_followed_with_a_byte_body,
    a_post_redirected_by_a_303_to_a_dead_port_runs_once,
    an_empty_stream_redirected_by_a_303_to_a_dead_port_runs_once,
    an_unsent_post_is_retried_only_without_redirects,
    a_redirect_loop_is_not_retried,
);

async fn a_307_is_followed_with_a_byte_body(client_kind: ClientKind) {
    let target = Server::statuses(&[200]).await;
    let moved_to = format!("{}/moved", target.url);
    let first = Server::redirecting(StatusCode::TEMPORARY_REDIRECT, &moved_to).await;

    let response =
        client_kind.client(&create_layer()).send(post(&first.url, "order")).await.unwrap();
    assert_eq!((response.status(), response.url().as_str()), (StatusCode::OK, &*moved_to));
    assert_eq!(target.bodies(), ["order"]);
}

async fn a_post_redirected_by_a_303_to_a_dead_port_runs_once(client_kind: ClientKind) {
    let (dead, _held) = reserve_closed_port();
    for body in [None, Some("order".into()), Some(streamed(["or", "der"]))] {
        let server = Server::redirecting(StatusCode::SEE_OTHER, &dead).await;
        let post = request(Method::POST, &server.url, body);
        let error = client_kind.client(&create_layer()).send(post).await.unwrap_err();
        assert!(find_source::<reqwest::Error>(&error).is_connect());
        assert_eq!(server.requests(), 1);
    }
}

/// hyper never polls such a body, so it looks unsent.
async fn an_empty_stream_redirected_by_a_303_to_a_dead_port_runs_once(client_kind: ClientKind) {
    let (dead, _held) = reserve_closed_port();
    let server = Server::redirecting(StatusCode::SEE_OTHER, &dead).await;
    let mut empty_file = post(&server.url, streamed([]));
    empty_file.headers_mut().insert("content-length", 0.into());

    client_kind.client(&create_layer()).send(empty_file).await.unwrap_err();
    assert_eq!(server.requests(), 1);
}

fn count_retries(layer: &HttpLayer) -> Arc<AtomicUsize> {
    let retries = Arc::new(AtomicUsize::new(0));
    let counter = retries.clone();
    layer.subscribe(move |event| {
        counter.fetch_add(matches!(event.kind, EventKind::Retrying { .. }).into(), Relaxed);
    });
    retries
}

async fn an_unsent_post_is_retried_only_without_redirects(client_kind: ClientKind) {
    let (dead, _held) = reserve_closed_port();
    for body in [|| "order".into(), || streamed(["or", "der"])] {
        let layer = create_layer();
        let retries = count_retries(&layer);
        client_kind.client(&layer).send(post(&dead, body())).await.unwrap_err();
        assert_eq!(retries.load(Relaxed), 0);

        let layer = ReqwestLayer::from(layer).without_redirects();
        let client = client_kind.wrap(&layer, create_client_builder().redirect(Policy::none()));
        client.send(post(&dead, body())).await.unwrap_err();
        assert_eq!(retries.load(Relaxed), 2);
    }
}

async fn a_redirect_loop_is_not_retried(client_kind: ClientKind) {
    let (server, layer) = (Server::redirecting(StatusCode::FOUND, "/").await, create_layer());
    let retries = count_retries(&layer);
    let error = client_kind.client(&layer).get(&server.url).await.unwrap_err();
    assert!(find_source::<reqwest::Error>(&error).is_redirect());
    assert_eq!(retries.load(Relaxed), 0);
}

#[tokio::test]
async fn reqwest_does_not_follow_a_307_with_a_wrapped_body() {
    let server = Server::redirecting(StatusCode::TEMPORARY_REDIRECT, "/moved").await;
    let wrapped = post(&server.url, reqwest::Body::wrap("order".to_owned()));
    assert_eq!(
        create_client_builder().build().unwrap().execute(wrapped).await.unwrap().status(),
        307
    );
}

#[tokio::test]
async fn reqwest_loses_the_url_of_a_rebuilt_response() {
    let server = Server::statuses(&[200]).await;
    let response = create_client_builder().build().unwrap().get(&server.url).send().await.unwrap();
    let url = response.url().clone();
    assert_ne!(*reqwest::Response::from(http::Response::from(response)).url(), url);
}

#[tokio::test]
async fn client_builder_follows_redirects_unless_the_layer_is_without_them() {
    let target = Server::statuses(&[200]).await;
    let first = Server::redirecting(StatusCode::SEE_OTHER, &target.url).await;
    for (layer, expected) in
        [(ReqwestLayer::new(), 200), (ReqwestLayer::new().without_redirects(), 303)]
    {
        let client = layer.client_builder().no_proxy().build().unwrap();
        assert_eq!(client.get(&first.url).send().await.unwrap().status(), expected);
    }
}
