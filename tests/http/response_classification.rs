//! The point at which the breaker classifies a response.

use std::sync::{Arc, Mutex};

use h2::Reason;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::Notify;
use tokio::time::advance;
use tower_ballast::http::HttpLayer;
use tower_ballast::{CircuitState, ErrorKind};

use crate::common::secs;
use crate::support::body::{self, data, empty, endless, error_frame, read_next_data, read_to_end};
use crate::support::origin::{Origin, respond_with, response, status};
use crate::support::transport::{HTTP2, Port, TRANSPORTS};
use crate::support::{MOCK_URL, create_layer, get, get_failure_count, request, send};

async fn create_layer_with_failures(count: usize) -> HttpLayer {
    let (layer, origin) = (create_layer(), Origin::new([status(500)]));
    for _ in 0..count {
        send(&layer, &origin, get(MOCK_URL)).await.unwrap();
    }
    layer
}

#[tokio::test]
async fn three_200s_truncated_mid_body_reach_the_callers_as_errors_and_open_the_breaker() {
    for transport in TRANSPORTS {
        for has_length in [false, true] {
            let (senders, bodies): (Vec<_>, Vec<_>) = (0..3).map(|_| body::open("ab")).unzip();
            let bodies = Mutex::new(bodies);
            let cut = respond_with(move || response(200, bodies.lock().unwrap().remove(0)));
            let origin =
                Origin::new([if has_length { cut.header("content-length", "4") } else { cut }]);
            let (layer, url, client) =
                (create_layer(), transport.serve(&origin), transport.client());
            for sender in senders {
                let mut response = send(&layer, &client, get(&url)).await.unwrap();
                assert_eq!(read_next_data(&mut response).await, "ab");
                sender.send(error_frame()).unwrap();
                assert!(response.collect().await.is_err(), "{transport:?}");
            }
            let rejection = send(&layer, &client, get(&url)).await.unwrap_err();
            assert_eq!((rejection.kind(), origin.calls()), (ErrorKind::CircuitOpen, 3));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_good_response_counts_at_the_end_of_its_body() {
    let bodies: [fn() -> body::TestBody; 3] =
        [|| body::full("ab"), || body::frames([data("ab")]), body::with_trailers];
    for body in bodies {
        let (layer, origin) = (
            create_layer_with_failures(1).await,
            Origin::new([respond_with(move || response(200, body()))]),
        );
        let mut response = send(&layer, &origin, get(MOCK_URL)).await.unwrap();
        assert_eq!(get_failure_count(&layer, MOCK_URL), 1);
        // Read as hyper does: stop at the trailers, or when `is_end_stream` returns true.
        while !response.is_end_stream()
            && response.frame().await.is_some_and(|frame| frame.unwrap().is_data())
        {}
        assert_eq!(get_failure_count(&layer, MOCK_URL), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_head_or_an_empty_body_counts_at_once_and_only_once() {
    let broken = respond_with(|| response(500, body::frames([error_frame()])));
    for (step, streak) in
        [(respond_with(|| response(204, empty())), 0), (status(500), 2), (broken, 2)]
    {
        let layer = create_layer_with_failures(1).await;
        let response = send(&layer, &Origin::new([step]), get(MOCK_URL)).await.unwrap();
        assert_eq!(get_failure_count(&layer, MOCK_URL), streak);
        drop(response.collect().await);
        assert_eq!(get_failure_count(&layer, MOCK_URL), streak);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_dropped_counts_as_its_head_did_however_late() {
    let origin = Origin::new([respond_with(|| response(200, endless()))]);
    let layer = HttpLayer::new();
    send(&layer, &Origin::new([status(500)]), get(MOCK_URL)).await.unwrap();
    let response = send(&layer, &origin, get(MOCK_URL)).await.unwrap();
    advance(secs(3600)).await;
    assert_eq!(get_failure_count(&layer, MOCK_URL), 1);
    drop(response);
    assert_eq!(get_failure_count(&layer, MOCK_URL), 0);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_keeps_failing_counts_once() {
    let origin = Origin::new([respond_with(|| {
        response(404, body::frames([error_frame(), error_frame(), data("x")]))
    })]);
    let layer = create_layer();
    let mut response = send(&layer, &origin, get(MOCK_URL)).await.unwrap();
    while response.frame().await.is_some() {}
    drop(response);
    assert_eq!(get_failure_count(&layer, MOCK_URL), 1);
}

#[tokio::test(start_paused = true)]
async fn a_probe_is_classified_at_its_head_and_gets_one_attempt() {
    let layer = create_layer_with_failures(3).await;
    let origin = Origin::new([status(503), respond_with(|| response(200, endless()))]);
    advance(secs(10)).await;
    assert_eq!(read_to_end(send(&layer, &origin, get(MOCK_URL)).await.unwrap()).await, "503");
    advance(secs(10)).await;
    let _stream = send(&layer, &origin, get(MOCK_URL)).await.unwrap();
    assert_eq!(layer.breakers().state(&MOCK_URL.into()), CircuitState::Closed);
}

#[tokio::test]
async fn the_response_to_a_head_is_not_treated_as_truncated() {
    for transport in TRANSPORTS {
        let bodiless = respond_with(|| response(200, empty())).header("content-length", "4");
        let (layer, url) = (create_layer(), transport.serve(&Origin::new([bodiless])));
        let response =
            send(&layer, &transport.client(), request("HEAD", &url, empty())).await.unwrap();
        assert_eq!(response.headers()["content-length"], "4");
        assert_eq!((read_to_end(response).await, get_failure_count(&layer, &url)), ("".into(), 0));
    }
}

#[tokio::test]
async fn a_stream_that_is_reset_short_of_its_length_is_a_failure_whatever_the_reason() {
    for reason in [Reason::INTERNAL_ERROR, Reason::CANCEL, Reason::NO_ERROR] {
        let half_read = Arc::new(Notify::new());
        let signal = half_read.clone();
        let url = Port::reserve(HTTP2).accept(move |_, stream| {
            let signal = signal.clone();
            async move {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                let (_, mut respond) = connection.accept().await.unwrap().unwrap();
                let head = http::Response::builder().header("content-length", 4).body(());
                let mut body = respond.send_response(head.unwrap(), false).unwrap();
                body.send_data("ab".into(), false).unwrap();
                tokio::spawn(async move { connection.accept().await.is_none() });
                signal.notified().await;
                body.send_reset(reason);
            }
        });
        let layer = create_layer();
        let mut response = send(&layer, &HTTP2.client(), get(&url)).await.unwrap();
        assert_eq!(read_next_data(&mut response).await, "ab");
        half_read.notify_one();
        drop(response.collect().await);
        assert_eq!(get_failure_count(&layer, &url), 1, "{reason:?}");
    }
}
