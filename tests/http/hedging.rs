//! Copies of one request that race each other.

use std::future::pending;

use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tower::{BoxError, service_fn};
use tower_ballast::http::{HttpLayer, Replay, ReplayLimits};

use crate::common::{ms, secs, three_attempt_budget};
use crate::support::body::{self, checksum_trailers, data, generate_pattern, with_trailers};
use crate::support::origin::{Origin, hang, response, status, step};
use crate::support::transport::{HTTP1, HTTP2, TRANSPORTS};
use crate::support::{MOCK_URL, create_layer_with, get, get_failure_count, request, send};

/// One copy, after 50 ms.
fn hedging() -> HttpLayer {
    create_layer_with(three_attempt_budget().max_attempts(2).hedge_after(ms(50)).deadline(secs(20)))
}

fn capped() -> HttpLayer {
    hedging().replay_limits(ReplayLimits { per_request: 4, total: 1 << 20 })
}

#[tokio::test(start_paused = true)]
async fn a_slow_get_is_hedged_and_the_loser_is_no_failure() {
    let (layer, origin) = (hedging(), Origin::new([hang(), status(201).after(ms(20))]));
    assert_eq!(send(&layer, &origin, get(MOCK_URL)).await.unwrap().status(), 201);
    assert_eq!((origin.call_millis(), origin.elapsed()), (vec![0, 50], ms(70)));
    assert_eq!(get_failure_count(&layer, MOCK_URL), 0);
}

#[tokio::test(start_paused = true)]
async fn a_post_is_hedged_only_with_an_idempotency_key() {
    for (key, code, calls) in [("", 200, 1), ("order-1", 201, 2)] {
        let origin = Origin::new([status(200).after(secs(5)), status(201)]);
        let mut post = request("POST", MOCK_URL, with_trailers());
        post.headers_mut().insert("idempotency-key", key.parse().unwrap());
        assert_eq!(send(&hedging(), &origin, post).await.unwrap().status(), code);
        assert_eq!(origin.bodies(), vec!["abcd"; calls]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_503_loses_to_a_slower_response_and_a_404_wins() {
    for (copy, code, took) in [(503, 200, 200), (404, 404, 50)] {
        let origin = Origin::new([status(200).after(ms(200)), status(copy)]);
        assert_eq!(send(&hedging(), &origin, get(MOCK_URL)).await.unwrap().status(), code);
        assert_eq!(origin.elapsed(), ms(took));
    }
}

#[tokio::test(start_paused = true)]
async fn both_copies_of_a_put_carry_the_same_bytes() {
    for transport in [HTTP1, HTTP2] {
        let origin = Origin::new([hang(), status(200)]);
        let put = request("PUT", MOCK_URL, body::full(generate_pattern(200_000)));
        send(&hedging(), &transport.in_memory(&origin), put).await.unwrap();
        assert!(origin.bodies() == vec![generate_pattern(200_000); 2], "{transport:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn both_copies_follow_a_body_that_is_still_streaming() {
    for transport in [HTTP1, HTTP2] {
        let (origin, (sender, body)) =
            (Origin::new([hang(), status(200).after(ms(10))]), body::open("ab"));
        tokio::spawn(async move {
            for item in
                [data("cd"), data("ef"), Ok(http_body::Frame::trailers(checksum_trailers()))]
            {
                sleep(ms(100)).await;
                sender.send(item).unwrap();
            }
        });
        let mut put = request("PUT", MOCK_URL, body);
        put.headers_mut().insert("trailer", "x-checksum".parse().unwrap());
        send(&hedging(), &transport.in_memory(&origin), put).await.unwrap();
        assert_eq!((origin.call_millis(), origin.elapsed()), (vec![0, 50], ms(310)));
        assert_eq!(origin.bodies(), ["abcdef"; 2]);
        assert!(
            origin.requests().iter().all(|seen| seen.trailers == Some(checksum_trailers())),
            "{transport:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_delay_stops_while_an_upload_makes_progress() {
    let origin = Origin::new([hang(), status(200)]);
    send(&hedging(), &origin, request("PUT", MOCK_URL, body::delayed_frames(10, ms(30))))
        .await
        .unwrap();
    assert_eq!(origin.call_millis(), [0, 350]);
}

#[tokio::test(start_paused = true)]
async fn a_body_past_the_cap_is_sent_once() {
    let origin = Origin::new([status(200).after(secs(5))]);
    send(&capped(), &origin, request("PUT", MOCK_URL, body::full("abcde"))).await.unwrap();
    assert_eq!(origin.bodies(), ["abcde"]);
}

/// Creates a PUT whose body exceeds the replay limit while two attempts are in flight.
fn create_oversized_put() -> http::Request<body::TestBody> {
    let (sender, body) = body::open("ab");
    tokio::spawn(async move {
        sleep(ms(100)).await;
        sender.send(data("cdef")).unwrap();
    });
    request("PUT", MOCK_URL, body)
}

#[tokio::test(start_paused = true)]
async fn a_body_that_passes_the_cap_during_the_race_arrives_whole_once() {
    for transport in [HTTP1, HTTP2] {
        let origin = Origin::new([status(200).after(ms(10))]);
        let response = send(&capped(), &transport.in_memory(&origin), create_oversized_put()).await;
        assert_eq!(response.unwrap().status(), 200);
        let mut bodies = origin.bodies();
        bodies.sort();
        assert_eq!(bodies, ["ab", "abcdef"], "{transport:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handlers_400_for_the_copy_that_lost_its_body_does_not_win() {
    let handler = Origin::new([step(async |request| {
        if request.into_body().collect().await.is_err() {
            return response(400, body::empty());
        }
        sleep(ms(10)).await;
        response(200, body::empty())
    })]);
    assert_eq!(send(&capped(), &handler, create_oversized_put()).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_failure_of_the_only_whole_copy_does_not_wait_for_the_one_that_lost_its_body() {
    let handler = Origin::new([step(async |request| {
        if request.into_body().collect().await.is_err() {
            pending::<()>().await;
        }
        response(503, body::empty())
    })]);
    assert_eq!(send(&capped(), &handler, create_oversized_put()).await.unwrap().status(), 503);
    assert_eq!(handler.elapsed(), ms(100));
}

#[tokio::test(start_paused = true)]
async fn only_the_winner_may_keep_sending_its_body() {
    let (sender, mut bodies) = mpsc::unbounded_channel();
    let client = service_fn(|request: http::Request<Replay<body::TestBody>>| {
        sender.send(request.into_body()).unwrap();
        async {
            sleep(ms(70)).await;
            Ok::<_, BoxError>(http::Response::new(body::empty()))
        }
    });
    send(&hedging(), &client, request("PUT", MOCK_URL, with_trailers())).await.unwrap();
    let [winner, loser] = [(); 2].map(|()| bodies.try_recv().unwrap());
    assert!(loser.collect().await.is_err());
    assert_eq!(body::read_to_end(winner).await, "abcd");
}

struct ReportsDrop(mpsc::UnboundedSender<()>);

impl Drop for ReportsDrop {
    fn drop(&mut self) {
        let _ = self.0.send(());
    }
}

#[tokio::test]
async fn the_server_sees_the_loser_cancelled() {
    for transport in TRANSPORTS {
        let (sender, mut cancelled) = mpsc::unbounded_channel();
        let loser = step(move |_| {
            let guard = ReportsDrop(sender.clone());
            async move {
                let _guard = guard;
                pending().await
            }
        });
        // The client outlives the call, so that only the cancellation can end the handler.
        let (origin, client) = (Origin::new([loser, status(200)]), transport.client());
        let response = send(&hedging(), &client, get(&transport.serve(&origin))).await.unwrap();
        assert_eq!(body::read_to_end(response.into_body()).await, "200");
        assert_eq!(timeout(secs(10), cancelled.recv()).await, Ok(Some(())), "{transport:?}");
    }
}
