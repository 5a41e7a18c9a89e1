//! Request bodies across attempts.

use std::io;
use std::sync::{Arc, Mutex};

use http::Request;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::oneshot;
use tower_ballast::Class;
use tower_ballast::http::Replay;

use crate::common::{secs, three_attempt_budget};
use crate::support::body::{
    self, TestBody, checksum_trailers, data, error_frame, generate_pattern, read_next_data,
    read_to_end, with_trailers,
};
use crate::support::origin::{Origin, Step, hang, response, status, step};
use crate::support::transport::TRANSPORTS;
use crate::support::{MOCK_URL, create_layer, create_layer_with, get_failure_count, request, send};

#[tokio::test]
async fn each_attempt_carries_the_same_bytes_and_trailers() {
    for transport in TRANSPORTS {
        let origin = Origin::new([status(503), status(503), status(200)]);
        let mut put = request("PUT", &transport.serve(&origin), with_trailers());
        put.headers_mut().insert("trailer", "x-checksum".parse().unwrap());
        assert_eq!(send(&create_layer(), &transport.client(), put).await.unwrap().status(), 200);
        assert_eq!(origin.bodies(), ["abcd"; 3]);
        assert!(
            origin.requests().iter().all(|seen| seen.trailers == Some(checksum_trailers())),
            "{transport:?}"
        );
    }
}

#[tokio::test]
async fn each_attempt_declares_the_same_length() {
    for transport in TRANSPORTS {
        for length in [0, 1, 200_000] {
            let origin = Origin::new([status(503), status(200)]);
            let put =
                request("PUT", &transport.serve(&origin), body::full(generate_pattern(length)));
            send(&create_layer(), &transport.client(), put).await.unwrap();
            assert!(origin.bodies() == vec![generate_pattern(length); 2], "{transport:?}");
            assert!(origin.requests().iter().all(|seen| seen.length == Some(length as u64)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_size_hint_and_the_end_are_exact_after_each_slice_of_each_attempt() {
    let states = Arc::new(Mutex::new(Vec::new()));
    let client = tower::service_fn(async |request: Request<Replay<TestBody>>| {
        let mut body = request.into_body();
        while !body.is_end_stream() {
            let slice = read_next_data(&mut body).await.len();
            states.lock().unwrap().push((slice, body.size_hint().exact()));
        }
        assert!(body.frame().await.is_none());
        response(503, body::empty())
    });
    send(&create_layer(), &client, request("PUT", MOCK_URL, body::full(generate_pattern(140_000))))
        .await
        .unwrap();
    let attempt = [(65_536, Some(74_464)), (65_536, Some(8_928)), (8_928, Some(0))];
    assert_eq!(*states.lock().unwrap(), attempt.repeat(3));
}

/// Responds with 503 after the first frame, and continues to read until the body ends or fails.
fn early_503() -> (Step, oneshot::Receiver<bool>) {
    let (sender, ended_whole) = oneshot::channel();
    let sender = Mutex::new(Some(sender));
    let step = step(move |request| {
        let (sender, mut body) = (sender.lock().unwrap().take().unwrap(), request.into_body());
        async move {
            read_next_data(&mut body).await;
            tokio::spawn(async { sender.send(body.collect().await.is_ok()) });
            response(503, body::empty())
        }
    });
    (step, ended_whole)
}

#[tokio::test]
async fn after_an_early_503_the_body_that_hyper_still_holds_fails_and_the_retry_is_whole() {
    for transport in TRANSPORTS {
        let (first, ended_whole) = early_503();
        let (origin, (sender, open)) = (Origin::new([first, status(200)]), body::open("ab"));
        let (layer, client) = (create_layer(), transport.client());
        let put = request("PUT", &transport.serve(&origin), open);
        let (response, ()) = tokio::join!(send(&layer, &client, put), async move {
            assert!(!ended_whole.await.unwrap(), "{transport:?}");
            sender.send(data("cd")).unwrap();
        });
        assert_eq!(response.unwrap().status(), 200);
        assert_eq!(origin.bodies(), ["ab", "abcd"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_hangs_is_counted_despite_the_wait_of_an_earlier_attempt() {
    let unread = step(|_| std::future::pending());
    let (origin, (_sender, open)) = (Origin::new([early_503().0, unread]), body::open("ab"));
    let layer = create_layer_with(three_attempt_budget().attempt_timeout(secs(1)));
    let error = send(&layer, &origin, request("PUT", MOCK_URL, open)).await.unwrap_err();
    assert_eq!(
        (error.class(), origin.calls(), get_failure_count(&layer, MOCK_URL)),
        (Class::Transient, 3, 1)
    );
}

#[tokio::test]
async fn a_request_body_that_fails_midway_is_not_replayed_and_is_not_counted() {
    for transport in TRANSPORTS {
        let (sender, open) = body::open("ab");
        let origin = Origin::new([step(move |request| {
            sender.send(error_frame()).unwrap();
            async { response(200, body::full(request.into_body().collect().await?.to_bytes())) }
        })]);
        let (layer, url) = (create_layer(), transport.serve(&origin));
        let error =
            send(&layer, &transport.client(), request("PUT", &url, open)).await.unwrap_err();
        assert_eq!(error.downcast_ref().map(io::Error::kind), Some(io::ErrorKind::StorageFull));
        assert_eq!((error.class(), error.attempts(), origin.calls()), (Class::Ignored, 1, 1));
        assert_eq!(get_failure_count(&layer, &url), 0);
    }
}

#[tokio::test]
async fn a_request_body_that_fails_after_the_response_has_begun_is_not_counted() {
    for transport in TRANSPORTS {
        let echo = Origin::new([step(async |request| response(200, request.into_body()))]);
        let (layer, url, (sender, open)) =
            (create_layer(), transport.serve(&echo), body::open("ab"));
        send(&layer, &Origin::new([status(500)]), request("POST", &url, with_trailers()))
            .await
            .unwrap();
        let mut echoed =
            send(&layer, &transport.client(), request("PUT", &url, open)).await.unwrap();
        assert_eq!(read_next_data(&mut echoed).await, "ab");
        sender.send(error_frame()).unwrap();
        assert!(echoed.collect().await.is_err());
        assert_eq!(get_failure_count(&layer, &url), 1, "{transport:?}: no verdict either way");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_body_that_fails_during_the_backoff_leaves_the_caller_the_response() {
    let origin = Origin::new([early_503().0, status(200)]);
    let put = request("PUT", MOCK_URL, body::frames([data("ab"), error_frame(), data("cd")]));
    assert_eq!(send(&create_layer(), &origin, put).await.unwrap().status(), 503);
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_body_that_stalls_ends_at_the_deadline_and_is_not_counted() {
    let (layer, origin, (_sender, open)) =
        (create_layer(), Origin::new([hang()]), body::open("ab"));
    let error = send(&layer, &origin, request("PUT", MOCK_URL, open)).await.unwrap_err();
    assert_eq!((error.is_timeout(), error.class()), (true, Class::Ignored));
    assert_eq!((origin.calls(), get_failure_count(&layer, MOCK_URL)), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn empty_frames_and_a_body_of_only_trailers_are_replayed() {
    let origin = Origin::new([status(503), status(200)]);
    let odd =
        body::frames([data(""), data(""), Ok(http_body::Frame::trailers(checksum_trailers()))]);
    assert_eq!(
        read_to_end(send(&create_layer(), &origin, request("PUT", MOCK_URL, odd)).await.unwrap())
            .await,
        "200"
    );
    let trailers = Vec::from_iter(origin.requests().into_iter().map(|seen| seen.trailers));
    assert_eq!(trailers, vec![Some(checksum_trailers()); 2]);
}

#[tokio::test(start_paused = true)]
async fn large_and_small_frames_are_replayed_in_order() {
    let pattern = generate_pattern(900_000);
    let frame_ends = [0, 10, 300_000, 300_000, 400_000, 899_999, 900_000];
    let frames = frame_ends.array_windows().map(|&[start, end]| data(pattern.slice(start..end)));
    let origin = Origin::new([status(503), status(503), status(200)]);
    let put = request("PUT", MOCK_URL, body::frames(frames.collect::<Vec<_>>()));
    assert_eq!(send(&create_layer(), &origin, put).await.unwrap().status(), 200);
    assert!(origin.bodies() == vec![pattern; 3]);
}
