//! The time limits, with real hyper over a pipe and paused time.

use http_body_util::BodyExt;
use tokio::time::sleep;
use tower_ballast::http::HttpLayer;
use tower_ballast::{ErrorKind, RetryBudget};

use crate::common::secs;
use crate::support::body::{self, delayed_frames, generate_pattern, read_to_end};
use crate::support::origin::{Origin, hang, respond_with, response, status, step};
use crate::support::transport::{HTTP1, HTTP2};
use crate::support::{MOCK_URL, create_layer_with, get, get_failure_count, request, send};

#[tokio::test(start_paused = true)]
async fn a_hang_ends_after_30_seconds_and_two_attempts() {
    let (layer, origin) = (HttpLayer::new(), Origin::new([hang()]));
    let error = send(&layer, &origin, get(MOCK_URL)).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::DeadlineExceeded, 2));
    assert_eq!((origin.elapsed(), get_failure_count(&layer, MOCK_URL)), (secs(30), 1));
}

#[tokio::test(start_paused = true)]
async fn a_slow_post_is_not_timed_out_since_no_retry_could_follow() {
    let origin = Origin::new([status(200).after(secs(29))]);
    let response =
        send(&HttpLayer::new(), &origin, request("POST", MOCK_URL, body::full("pay"))).await;
    assert_eq!((read_to_end(response.unwrap()).await, origin.calls()), ("200".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_users_attempt_timeout_cancels_every_attempt() {
    let budget = RetryBudget::network().to_builder().attempt_timeout(secs(2)).backoff(secs(1));
    let origin = Origin::new([hang()]);
    let error = send(&create_layer_with(budget), &origin, get(MOCK_URL)).await.unwrap_err();
    assert_eq!((error.is_timeout(), origin.elapsed()), (true, secs(8)));
    assert_eq!(origin.call_millis(), [0, 3000, 6000]);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_silent_for_a_minute_after_its_head_arrives_intact() {
    for transport in [HTTP1, HTTP2] {
        let origin = Origin::new([respond_with(|| response(200, delayed_frames(3, secs(60))))]);
        let response =
            send(&HttpLayer::new(), &transport.in_memory(&origin), get(MOCK_URL)).await.unwrap();
        assert_eq!(origin.elapsed(), secs(0));
        assert_eq!((read_to_end(response).await, origin.elapsed()), ("xxx".into(), secs(180)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_streams_for_five_minutes_succeeds() {
    for transport in [HTTP1, HTTP2] {
        for (method, pause) in [("PUT", 1), ("POST", 1), ("PUT", 25), ("POST", 25)] {
            let (origin, count) = (Origin::new([status(200)]), 300 / pause as usize);
            let upload = request(method, MOCK_URL, delayed_frames(count, secs(pause)));
            let response = send(&HttpLayer::new(), &transport.in_memory(&origin), upload).await;
            assert_eq!(
                (read_to_end(response.unwrap()).await, origin.elapsed()),
                ("200".into(), secs(300))
            );
            assert_eq!(origin.bodies(), ["x".repeat(count)]);
        }
    }
}

/// Returns a server that reads each request body at `kib_per_second`.
fn create_slow_reader(kib_per_second: u32) -> Origin {
    Origin::new([step(move |request| async move {
        let mut body = request.into_body();
        while let Some(frame) = body.frame().await {
            let length = frame?.data_ref().map_or(0, |data| data.len() as u32);
            sleep(secs(1) * length / (kib_per_second << 10)).await;
        }
        response(200, body::empty())
    })])
}

#[tokio::test(start_paused = true)]
async fn one_large_frame_that_the_server_reads_slowly_does_not_time_out() {
    for transport in [HTTP1, HTTP2] {
        let origin = create_slow_reader(64);
        let put = request("PUT", MOCK_URL, body::full(generate_pattern(100 * 65_536)));
        let response = send(&HttpLayer::new(), &transport.in_memory(&origin), put).await.unwrap();
        assert_eq!(response.status(), 200);
        assert!(
            origin.elapsed() >= secs(100) && origin.bodies() == [generate_pattern(100 * 65_536)]
        );
    }
}

/// The rates are the lowest at which hyper's buffers drain within the deadline, with small chunks.
#[tokio::test(start_paused = true)]
async fn large_chunks_do_not_raise_the_lowest_upload_rate() {
    for (transport, window_kib, body_kib, kib_per_second) in [
        (HTTP1, 64, 449, 15),
        (HTTP1, 64, 1024, 20),
        (HTTP2, 64, 1024, 7),
        (HTTP2, 256, 512, 13),
        (HTTP2, 512, 1024, 22),
        (HTTP2, 1024, 1536, 39),
    ] {
        let origin = create_slow_reader(kib_per_second);
        let client = transport.in_memory_with_window(&origin, window_kib << 10);
        let put = request("PUT", MOCK_URL, body::full(vec![0; body_kib << 10]));
        let result = send(&HttpLayer::new(), &client, put).await;
        assert!(result.is_ok(), "{transport:?}, window {window_kib}, body {body_kib}: {result:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_waits_gets_large_chunks() {
    let origin = Origin::new([step(async |request| {
        let (mut body, mut max_length) = (request.into_body(), 0);
        while let Some(frame) = body.frame().await {
            max_length = max_length.max(frame?.data_ref().map_or(0, |data| data.len()));
        }
        response(200, body::full(format!("{} KiB", max_length >> 10)))
    })]);
    let put = request("PUT", MOCK_URL, body::full(vec![0; 1 << 20]));
    let response = send(&HttpLayer::new(), &origin, put).await.unwrap();
    assert_eq!(read_to_end(response).await, "256 KiB");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_hangs_after_a_long_upload_gets_30_seconds_more() {
    let (layer, origin) = (HttpLayer::new(), Origin::new([hang()]));
    let error =
        send(&layer, &origin, request("POST", MOCK_URL, delayed_frames(100, secs(1)))).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
    assert_eq!((origin.elapsed(), get_failure_count(&layer, MOCK_URL)), (secs(130), 1));
}

#[tokio::test(start_paused = true)]
async fn a_users_deadline_cancels_an_upload_that_is_making_progress() {
    let layer = create_layer_with(RetryBudget::network().to_builder().deadline(secs(20)));
    let origin = Origin::new([status(200)]);
    let error = send(&layer, &origin, request("PUT", MOCK_URL, delayed_frames(100, secs(3)))).await;
    assert_eq!(
        (error.unwrap_err().kind(), origin.elapsed()),
        (ErrorKind::DeadlineExceeded, secs(20))
    );
}

#[cfg(feature = "reqwest")]
#[tokio::test(start_paused = true)]
async fn an_upload_that_reqwest_hides_is_given_a_second_for_each_16_kib() {
    use tower::{BoxError, Layer, ServiceExt, service_fn};

    let time_for = async |kib: usize| {
        let silent = service_fn(|_| std::future::pending::<Result<reqwest::Response, BoxError>>());
        let mut post = reqwest::Request::new(http::Method::POST, MOCK_URL.parse().unwrap());
        *post.body_mut() = Some(vec![0; kib << 10].into());
        let start = tokio::time::Instant::now();
        let outcome = tower_ballast::http::ReqwestLayer::new().layer(silent).oneshot(post).await;
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
        start.elapsed()
    };
    assert_eq!(time_for(640).await, time_for(0).await + secs(40));
}
