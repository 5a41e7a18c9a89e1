//! A request that exceeds a replay limit is sent unmodified and is not retried.

use bytes::Bytes;
use tower_ballast::http::{HttpLayer, ReplayLimits};

use crate::common::secs;
use crate::support::body::{self, TestBody, data, generate_pattern, read_next_data};
use crate::support::origin::{Origin, response, status, step};
use crate::support::transport::TRANSPORTS;
use crate::support::{MOCK_URL, create_layer, request, send};

fn capped(per_request: usize, total: usize) -> HttpLayer {
    create_layer().replay_limits(ReplayLimits { per_request, total })
}

fn in_frames(length: usize, frame: usize) -> TestBody {
    let chunks = Vec::from_iter(generate_pattern(length).chunks(frame).map(Bytes::copy_from_slice));
    body::frames(chunks.into_iter().map(data))
}

/// How often `body`, which is `length` bytes of the pattern, arrives whole after one 503.
async fn count_complete_uploads(layer: &HttpLayer, body: TestBody, length: usize) -> usize {
    let origin = Origin::new([status(503).after(secs(1)), status(200)]);
    send(layer, &origin, request("PUT", MOCK_URL, body)).await.unwrap();
    assert!(origin.bodies().iter().all(|body| *body == generate_pattern(length)));
    origin.calls()
}

#[tokio::test]
async fn a_body_at_the_cap_is_retried_and_one_byte_more_is_sent_once() {
    for transport in TRANSPORTS {
        for (length, code, calls) in [(65_536, 200, 2), (65_537, 503, 1)] {
            let origin = Origin::new([status(503), status(200)]);
            let put = request("PUT", &transport.serve(&origin), in_frames(length, 4096));
            let response = send(&capped(65_536, 1 << 20), &transport.client(), put).await.unwrap();
            assert_eq!(response.status(), code);
            assert!(
                origin.bodies() == vec![generate_pattern(length); calls],
                "{transport:?}, {length}"
            );
        }
    }
}

#[tokio::test]
async fn an_endless_body_is_sent_once() {
    for transport in TRANSPORTS {
        let origin = Origin::new([step(async |request| {
            let (mut body, mut received) = (request.into_body(), 0);
            while received <= 65_536 {
                received += read_next_data(&mut body).await.len();
            }
            // Closing with unread data could reset the connection ahead of the response.
            response(
                503,
                body::streamed(futures_util::stream::poll_fn(move |_| {
                    let _held = &body;
                    std::task::Poll::Pending
                })),
            )
        })]);
        let put = request("PUT", &transport.serve(&origin), body::endless());
        let response = send(&capped(65_536, 1 << 20), &transport.client(), put).await.unwrap();
        assert_eq!((response.status().as_u16(), origin.calls()), (503, 1), "{transport:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_caps_are_one_mebibyte_and_16_384_frames() {
    for (length, calls) in [(1 << 20, 2), ((1 << 20) + 1, 1)] {
        assert_eq!(
            count_complete_uploads(&create_layer(), in_frames(length, 50_000), length).await,
            calls
        );
        assert_eq!(
            count_complete_uploads(&create_layer(), body::full(generate_pattern(length)), length)
                .await,
            calls
        );
    }
    for (frames, calls) in [(16_384, 2), (16_385, 1)] {
        assert_eq!(
            count_complete_uploads(&create_layer(), in_frames(frames, 1), frames).await,
            calls
        );
    }
}

#[tokio::test(start_paused = true)]
async fn requests_share_the_total_and_give_it_back() {
    let layer = capped(10_000, 15_000);
    let put = || count_complete_uploads(&layer, in_frames(10_000, 1000), 10_000);
    for _ in 0..3 {
        let (one, other) = tokio::join!(put(), put());
        assert_eq!((one.min(other), one.max(other)), (1, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_outlives_its_call_gives_its_share_back() {
    let (layer, (sender, open)) = (capped(10_000, 15_000), body::open(""));
    sender.send(data(generate_pattern(9_000))).unwrap();
    let echo_the_rest = Origin::new([step(async |request| {
        let mut body = request.into_body();
        while read_next_data(&mut body).await.is_empty() {}
        response(200, body)
    })]);
    let mut rest = send(&layer, &echo_the_rest, request("PUT", MOCK_URL, open)).await.unwrap();
    assert_eq!(count_complete_uploads(&layer, in_frames(10_000, 1000), 10_000).await, 2);
    sender.send(data("more")).unwrap();
    assert_eq!(read_next_data(&mut rest).await, "more");
}

#[tokio::test(start_paused = true)]
async fn a_body_beyond_the_cap_is_retried_if_none_of_it_was_read() {
    let origin = Origin::new([step(async |_| response(503, body::empty())), status(200)]);
    send(&capped(0, 0), &origin, request("PUT", MOCK_URL, body::full("abcd"))).await.unwrap();
    assert_eq!(origin.bodies(), ["", "abcd"]);
}
