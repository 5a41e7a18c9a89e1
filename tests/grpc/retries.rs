//! Retries of calls that the server has seen.

use tonic::Code::{self, Unavailable};
use tower_ballast::Backoff;
use tower_ballast::http::ReplayLimits;

use crate::common::ms;
use crate::support::*;

#[tokio::test]
async fn an_opted_in_call_is_resent_completely_and_counts_its_attempts() {
    for kind in KINDS {
        let script = [fail(Unavailable), fail(Code::ResourceExhausted), respond()];
        let (server, client) = Server::on_loopback(&create_layer().idempotent(GET), &script).await;
        assert_eq!(client.call(kind).await.unwrap(), format!("{}#3", kind.joined_messages()));
        assert_eq!(server.previous_attempts(), ["-", "1", "2"]);
        assert_eq!(client.failure_count(), 0);
    }
}

#[tokio::test]
async fn a_call_that_is_not_opted_in_is_sent_once() {
    let layer = create_layer().idempotent("/test.Echo/GetAll").idempotent("/test.Echo2/");
    for kind in KINDS {
        let (server, client) = Server::on_loopback(&layer, &[fail(Unavailable), respond()]).await;
        assert_eq!((client.code(kind).await, server.calls()), (Unavailable, 1), "{kind:?}");
    }
}

#[tokio::test]
async fn only_unavailable_and_resource_exhausted_are_retried() {
    for code in (1..=16).map(Code::from) {
        let (server, client) =
            Server::on_loopback(&create_layer().idempotent(GET), &[fail(code)]).await;
        let calls = if matches!(code, Unavailable | Code::ResourceExhausted) { 3 } else { 1 };
        assert_eq!((client.code(Kind::Unary).await, server.calls()), (code, calls));
    }
}

#[tokio::test]
async fn a_failure_after_a_message_is_counted_but_not_retried() {
    for kind in KINDS {
        let script = [Step::FailInTrailers(Unavailable), respond()];
        let (server, client) = Server::on_loopback(&create_layer().idempotent(GET), &script).await;
        assert_eq!(client.code(kind).await, Unavailable);
        assert_eq!((server.calls(), client.failure_count()), (1, 1), "{kind:?}");
    }
}

#[tokio::test]
async fn a_request_that_overflows_the_replay_buffer_is_committed() {
    let limits = ReplayLimits { per_request: 1000, ..ReplayLimits::default() };
    let layer = create_layer().idempotent(GET).replay_limits(limits);
    // Five bytes frame each message.
    for (size, calls) in [(995, 3), (996, 1)] {
        let (server, client) = Server::on_loopback(&layer, &[fail(Unavailable)]).await;
        assert_eq!(client.call_unary(GET, &"x".repeat(size)).await, Err(Unavailable));
        assert_eq!(server.calls(), calls, "{size}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_still_open_moves_to_the_next_attempt() {
    let layer = create_idempotent_layer(three_attempt_budget(100).attempt_timeout(ms(600)));
    let (server, client) = Server::in_memory(&layer, &[hang(), respond()]);
    let mut responses = client.open_stream(create_delayed_stream(900)).await.unwrap();
    assert_eq!(responses.message().await.unwrap().unwrap(), "a+b#2");
    assert_eq!(server.start_times(), [0, 700]);
}

#[tokio::test(start_paused = true)]
async fn pushback_gives_the_exact_delay_and_restarts_the_backoff() {
    let backoff = Backoff::exponential(ms(10), 2.0, ms(100));
    let layer = create_idempotent_layer(three_attempt_budget(0).max_attempts(5).backoff(backoff));
    let script = [fail(Unavailable), pushback(Unavailable, "250"), fail(Unavailable)];
    let (server, client) = Server::in_memory(&layer, &script);
    assert_eq!(client.time_unary_call().await, (Unavailable, 290));
    assert_eq!(server.start_times(), [0, 10, 260, 270, 290]);
}

#[tokio::test]
async fn a_negative_or_unreadable_pushback_means_stop() {
    for (kind, text) in
        KINDS.into_iter().flat_map(|kind| ["-1", "abc", "", "1.5"].map(|t| (kind, t)))
    {
        let script = [pushback(Unavailable, text), respond()];
        let (server, client) = Server::on_loopback(&create_layer().idempotent(GET), &script).await;
        assert_eq!((client.code(kind).await, server.calls()), (Unavailable, 1), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn pushback_does_not_opt_a_call_in() {
    let (server, client) =
        Server::in_memory(&create_layer(), &[pushback(Unavailable, "5"), respond()]);
    assert_eq!((client.time_unary_call().await, server.calls()), ((Unavailable, 0), 1));
}

#[tokio::test(start_paused = true)]
async fn a_pushback_past_the_deadline_ends_the_call_now() {
    let script = [pushback(Unavailable, "5000"), respond()];
    let (_, client) =
        Server::in_memory(&create_idempotent_layer(three_attempt_budget(100)), &script);
    assert_eq!(client.with_timeout(1000).time_unary_call().await, (Unavailable, 0));
}
