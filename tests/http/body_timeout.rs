//! The idle timeout for response bodies.

use http_body_util::BodyExt;
use tokio::time::sleep;
use tower_ballast::http::HttpLayer;
use tower_ballast::{CircuitState, Error};

use crate::common::secs;
use crate::support::body::{delayed_frames, read_next_data, read_to_end};
use crate::support::origin::{Origin, respond_with, response};
use crate::support::transport::{HTTP1, HTTP2};
use crate::support::{MOCK_URL, create_layer, get, send};

#[tokio::test(start_paused = true)]
async fn an_idle_body_fails_and_counts_for_the_breaker() {
    for transport in [HTTP1, HTTP2] {
        let origin = Origin::new([respond_with(|| response(200, delayed_frames(1, secs(60))))]);
        let layer = create_layer().body_idle_timeout(secs(5));
        for _ in 0..3 {
            let response =
                send(&layer, &transport.in_memory(&origin), get(MOCK_URL)).await.unwrap();
            let error: Error = response.collect().await.unwrap_err();
            assert!(
                error.is_timeout()
                    && error.to_string().contains("5s, set with `body_idle_timeout`"),
                "{error}"
            );
        }
        assert_eq!(
            (origin.elapsed(), layer.breakers().state(&MOCK_URL.into())),
            (secs(15), CircuitState::Open)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_frame_restarts_the_timeout_and_a_slow_reader_does_not_use_it_up() {
    let origin = Origin::new([respond_with(|| response(200, delayed_frames(10, secs(4))))]);
    let layer = HttpLayer::new().body_idle_timeout(secs(5));
    let mut response = send(&layer, &origin, get(MOCK_URL)).await.unwrap();
    sleep(secs(60)).await;
    assert_eq!(read_next_data(&mut response).await, "x");
    sleep(secs(60)).await;
    assert_eq!(read_to_end(response).await, "x".repeat(9));
}
