//! A service config's `hedgingPolicy`, and `hedge_after`.

use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::time::Instant;
use tonic::Code::{self, Unavailable};
use tonic::body::Body;
use tower_ballast::grpc::GrpcLayer;

use crate::common::ms;
use crate::support::*;

const POLICY: &str = r#""hedgingPolicy":
    {"maxAttempts": 3, "hedgingDelay": "0.05s", "nonFatalStatusCodes": ["UNAVAILABLE"]}"#;

fn hedged() -> GrpcLayer {
    create_configured_layer(POLICY, "")
}

/// How and when a unary call ends, and when each of its copies began.
async fn run_hedged_call(script: &[Step]) -> (Code, u128, Vec<u128>) {
    let (server, client) = Server::in_memory(&hedged(), script);
    let (code, took) = client.time_unary_call().await;
    tokio::time::sleep(ms(1000)).await;
    (code, took, server.start_times())
}

#[tokio::test(start_paused = true)]
async fn the_second_copy_wins_and_the_first_is_cancelled() {
    for layer in [hedged(), create_idempotent_layer(three_attempt_budget(100).hedge_after(ms(50)))]
    {
        for kind in KINDS {
            let (server, client) = Server::in_memory(&layer, &[hang(), respond().after(20)]);
            assert_eq!(client.call(kind).await.unwrap(), format!("{}#2", kind.joined_messages()));
            assert_eq!(
                (server.start_times(), server.wait_for_end_times().await),
                (vec![0, 50], vec![70, 70])
            );
            assert_eq!(server.previous_attempts(), ["-", "1"]);
            assert_eq!(client.failure_count(), 0);
        }
    }
}

#[tokio::test]
async fn the_loser_is_cancelled_over_a_socket() {
    for kind in KINDS {
        let (server, client) = Server::on_loopback(&hedged(), &[hang(), respond(), hang()]).await;
        assert_eq!(client.call(kind).await.unwrap(), format!("{}#2", kind.joined_messages()));
        server.wait_for_end_times().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_copy_can_still_win_after_all_have_started() {
    assert_eq!(
        run_hedged_call(&[respond().after(400), hang()]).await,
        (Code::Ok, 400, vec![0, 50, 100])
    );
}

#[tokio::test(start_paused = true)]
async fn a_non_fatal_code_starts_the_next_copy_at_once() {
    let script = [fail(Unavailable).after(10), hang(), respond()];
    assert_eq!(run_hedged_call(&script).await, (Code::Ok, 60, vec![0, 10, 60]));
}

#[tokio::test(start_paused = true)]
async fn when_all_copies_fail_the_last_to_end_is_the_response() {
    let script = [fail(Unavailable).after(300), fail(Unavailable)];
    assert_eq!(run_hedged_call(&script).await, (Unavailable, 300, vec![0, 50, 50]));
}

#[tokio::test(start_paused = true)]
async fn a_fatal_code_ends_the_call() {
    for code in [Code::NotFound, Code::Internal, Code::Cancelled, Code::ResourceExhausted] {
        assert_eq!(run_hedged_call(&[hang(), fail(code).after(5)]).await, (code, 55, vec![0, 50]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_has_begun_cancels_the_rest() {
    let (server, client) = Server::in_memory(&hedged(), &[hang(), Step::Stall]);
    let responses = client.open_stream(stream::empty()).await.unwrap();
    tokio::time::sleep(ms(1000)).await;
    drop(responses);
    assert_eq!(server.wait_for_end_times().await, [50, 1050]);
}

#[tokio::test(start_paused = true)]
async fn pushback_delays_the_next_copy() {
    let script = [pushback(Unavailable, "250"), hang(), respond()];
    assert_eq!(run_hedged_call(&script).await, (Code::Ok, 300, vec![0, 250, 300]));
    let script = [hang(), pushback(Unavailable, "250"), respond()];
    assert_eq!(run_hedged_call(&script).await, (Code::Ok, 300, vec![0, 50, 300]));
}

#[tokio::test(start_paused = true)]
async fn a_pushback_that_forbids_retries_lets_in_flight_attempts_finish() {
    let script = [respond().after(400), pushback(Unavailable, "-1")];
    assert_eq!(run_hedged_call(&script).await, (Code::Ok, 400, vec![0, 50]));
}

#[tokio::test(start_paused = true)]
async fn one_deadline_ends_all_copies_as_one_failure() {
    let (server, client) = Server::in_memory(&hedged(), &[hang()]);
    assert_eq!(client.with_timeout(1000).time_unary_call().await, (Code::DeadlineExceeded, 1000));
    assert_eq!(server.header("grpc-timeout"), ["1000000u", "950000u", "900000u"]);
    assert_eq!((server.wait_for_end_times().await, client.failure_count()), (vec![1000; 3], 1));
}

#[tokio::test(start_paused = true)]
async fn a_drained_throttle_stops_hedging_and_losers_do_not_drain_it() {
    let layer = create_configured_layer(
        POLICY,
        r#", "retryThrottling": {"maxTokens": 2, "tokenRatio": 0.1}"#,
    );
    let script = [hang(), respond(), hang(), respond(), fail(Unavailable), respond().after(400)];
    let (server, client) = Server::in_memory(&layer, &script);
    for expected in [(Code::Ok, 50), (Code::Ok, 50), (Unavailable, 0), (Code::Ok, 400)] {
        assert_eq!(client.time_unary_call().await, expected);
    }
    assert_eq!(server.calls(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_not_opted_in_is_never_hedged() {
    let layer =
        create_layer().retry_budget(three_attempt_budget(1).hedge_after(ms(50)).build().unwrap());
    let (server, client) = Server::in_memory(&layer, &[respond().after(400)]);
    assert_eq!((client.time_unary_call().await, server.calls()), ((Code::Ok, 400), 1));
}

#[tokio::test(start_paused = true)]
async fn copies_of_a_stream_that_is_still_open_each_get_all_of_it() {
    for (script, expected) in [([hang(), respond()], "a+b#2"), ([respond(), hang()], "a+b#1")] {
        let (_, client) = Server::in_memory(&hedged(), &script);
        let mut responses = client.open_stream(create_delayed_stream(75)).await.unwrap();
        assert_eq!(responses.message().await.unwrap().unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_winner_keeps_streaming_past_the_replay_limit() {
    for script in [[Step::Echo.after(60), hang()], [hang(), Step::Echo]] {
        let (_, client) = Server::in_memory(&hedged(), &script);
        let large = stream::once(tokio::time::sleep(ms(500))).map(|()| "x".repeat(2 << 20));
        let echoes = client.open_stream(create_delayed_stream(75).chain(large)).await.unwrap();
        let sizes = echoes.map(|echo| echo.unwrap().len()).collect::<Vec<_>>().await;
        assert_eq!(sizes, [1, 1, 2 << 20]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_open_request_stream_of_a_loser_that_has_response_headers_fails_at_once() {
    let (sender, mut ended) = tokio::sync::mpsc::unbounded_channel();
    let headers_at = Instant::now() + ms(70);
    // As hyper does, it sends each request body from a task, which only an error of the body ends.
    let channel = tower::service_fn(move |request: http::Request<Body>| {
        let sender = sender.clone();
        tokio::spawn(async move { sender.send(request.collect().await.is_err()) });
        async move {
            tokio::time::sleep_until(headers_at).await;
            Ok::<_, tonic::Status>(http::Response::new(Body::empty()))
        }
    });
    let _responses =
        Client::new(&hedged(), channel).open_stream(create_delayed_stream(60_000)).await.unwrap();
    assert_eq!((ended.recv().await, Instant::now()), (Some(true), headers_at));
}
