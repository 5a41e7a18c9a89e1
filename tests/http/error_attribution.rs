//! Failures that are the caller's own doing, and errors that only look like an unsent request.

use http::Request;
use http_body_util::BodyExt;
use tokio::time::timeout;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::http::{HttpLayer, Replay};

use crate::common::secs;
use crate::support::body::{self, TestBody, error_frame, with_trailers};
use crate::support::origin::{Origin, hang, response, step};
use crate::support::transport::TRANSPORTS;
use crate::support::{MOCK_URL, create_layer, get_failure_count, request, send};

#[tokio::test(start_paused = true)]
async fn a_dropped_call_counts_against_the_origin_only_if_it_was_waiting_for_the_origin() {
    let (_sender, stalled) = body::open("ab");
    for (body, blamed) in [(stalled, 0), (with_trailers(), 1)] {
        let (layer, origin) = (HttpLayer::new(), Origin::new([hang()]));
        assert!(
            timeout(secs(5), send(&layer, &origin, request("PUT", MOCK_URL, body))).await.is_err()
        );
        assert_eq!(get_failure_count(&layer, MOCK_URL), blamed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_500_caused_by_a_failed_request_body_is_not_counted() {
    let (sender, open) = body::open("ab");
    sender.send(error_frame()).unwrap();
    let origin = Origin::new([step(async |request| {
        assert!(request.into_body().collect().await.is_err());
        response(500, body::full(""))
    })]);
    let layer = create_layer();
    assert_eq!(send(&layer, &origin, request("PUT", MOCK_URL, open)).await.unwrap().status(), 500);
    assert_eq!((origin.calls(), get_failure_count(&layer, MOCK_URL)), (1, 0));
}

#[tokio::test]
async fn a_post_is_not_repeated_for_a_connect_error_once_its_body_has_been_read() {
    let dead = tokio::net::TcpSocket::new_v4().unwrap();
    dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead_url = &format!("http://{}", dead.local_addr().unwrap());
    let follows_a_303 = service_fn(async |post: Request<Replay<TestBody>>| {
        post.into_body().collect().await.unwrap();
        let get = Request::get(dead_url).body(Replay::<TestBody>::default()).unwrap();
        TRANSPORTS[0].client().oneshot(get).await
    });
    let error = create_layer()
        .layer(follows_a_303)
        .oneshot(request("POST", MOCK_URL, with_trailers()))
        .await
        .unwrap_err();
    assert_eq!(error.attempts(), 1);
}
