//! A pooled HTTP/2 connection that has timed out is not reused.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::capture_connection;
use tokio::time::timeout;
use tower::{Layer, ServiceExt};
use tower_ballast::http::{HttpLayer, Overrides, Replay};

use crate::common::{ms, secs};
use crate::support::body::{TestBody, delayed_frames, empty};
use crate::support::origin::{Origin, Step, hang, respond_with, response, status};
use crate::support::pool::{PipeConnector, create_pooled_client};
use crate::support::transport::serve_connection;
use crate::support::{MOCK_URL, get, get_attempt, request, send, with_overrides};

/// Returns a client whose first connection answers once and then follows `later_step`, and the count
/// of its connections.
async fn connect_once(
    later_step: Step,
) -> (Client<PipeConnector, Replay<TestBody>>, Arc<AtomicUsize>) {
    let connection_count = Arc::new(AtomicUsize::new(0));
    let counter = connection_count.clone();
    let client = create_pooled_client(true, move |_, stream| {
        let is_first = counter.fetch_add(1, Relaxed) == 0;
        let later_step = if is_first { later_step.clone() } else { status(200) };
        tokio::spawn(serve_connection(stream, Origin::new([status(200), later_step])));
        Ok(())
    });
    send(&HttpLayer::new(), &client, get(MOCK_URL)).await.unwrap();
    (client, connection_count)
}

#[tokio::test(start_paused = true)]
async fn every_get_succeeds_because_the_backup_attempt_takes_a_new_connection() {
    let (client, connection_count) = connect_once(hang()).await;
    for _ in 0..10 {
        assert_eq!(send(&HttpLayer::new(), &client, get(MOCK_URL)).await.unwrap().status(), 200);
    }
    assert_eq!(connection_count.load(Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn only_the_first_call_fails_whichever_timeout_ends_it() {
    let none = Overrides::new();
    for (overrides, outer_timeout) in
        [(none, 60), (none.deadline(ms(200)), 60), (none.attempt_timeout(secs(2)), 60), (none, 2)]
    {
        let ((client, _), layer) = (connect_once(hang()).await, HttpLayer::new());
        for should_succeed in [false, true, true] {
            let post = with_overrides(request("POST", MOCK_URL, empty()), overrides);
            let outcome = timeout(secs(outer_timeout), send(&layer, &client, post)).await;
            assert_eq!(matches!(outcome, Ok(Ok(_))), should_succeed, "{overrides:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_whose_response_body_timed_out_is_not_reused() {
    let (client, _) =
        connect_once(respond_with(|| response(200, delayed_frames(1, secs(3600))))).await;
    let layer = HttpLayer::new().body_idle_timeout(secs(5));
    for should_succeed in [false, true] {
        let response = send(&layer, &client, get(MOCK_URL)).await.unwrap();
        assert_eq!(response.collect().await.is_ok(), should_succeed);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_responses_and_early_cancellations_keep_their_connection() {
    let ((client, connection_count), layer) =
        (connect_once(status(200).after(secs(5))).await, HttpLayer::new());
    timeout(ms(100), send(&layer, &client, get(MOCK_URL))).await.unwrap_err();
    for _ in 0..2 {
        send(&layer, &client, get(MOCK_URL)).await.unwrap();
    }
    assert_eq!(connection_count.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_capture_of_the_connection_works() {
    let ((client, _), mut request) = (connect_once(status(200)).await, get(MOCK_URL));
    let capture = capture_connection(&mut request);
    send(&HttpLayer::new(), &client, request).await.unwrap();
    assert!(capture.connection_metadata().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_has_seen_only_http_1_captures_connections_again_after_a_timeout() {
    let (http_2_client, connection_count) = connect_once(hang()).await;
    let client = tower::service_fn(move |request: http::Request<Replay<TestBody>>| {
        let response =
            (request.uri() != "http://other.test/").then(|| http_2_client.request(request));
        async move {
            let Some(response) = response else { return Ok(http::Response::new(empty())) };
            response.await.map(|response| response.map(|_| empty()))
        }
    });
    let service = HttpLayer::new().layer(client);
    service.clone().oneshot(get("http://other.test/")).await.unwrap();

    // The first attempt is not captured, but the second is.
    let overrides = Overrides::new().attempt_timeout(secs(2));
    let response = service.oneshot(with_overrides(get(MOCK_URL), overrides)).await.unwrap();
    assert_eq!(get_attempt(response.extensions()), Some(3));
    assert_eq!(connection_count.load(Relaxed), 2);
}
