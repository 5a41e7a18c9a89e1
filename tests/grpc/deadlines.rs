//! One deadline over readiness, attempts, delays and the response.

use std::convert::Infallible;
use std::future::pending;

use futures_util::stream;
use tonic::Code::{self, DeadlineExceeded, Unavailable};
use tonic::transport::Endpoint;
use tower::service_fn;
use tower_ballast::{CircuitState, ErrorKind};

use crate::common::ms;
use crate::support::raw::{self, MESSAGE, Reply};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_attempt_announces_the_time_that_it_has() {
    let layer = create_idempotent_layer(three_attempt_budget(100).attempt_timeout(ms(600)));
    let (server, client) = Server::in_memory(&layer, &[hang()]);
    assert_eq!(client.with_timeout(1000).time_unary_call().await, (DeadlineExceeded, 1000));
    assert_eq!(server.header("grpc-timeout"), ["600000u", "300000u"]);
    assert_eq!((server.start_times(), client.failure_count()), (vec![0, 700], 1));
}

#[tokio::test]
async fn our_deadline_is_deadline_exceeded_whichever_timer_is_first() {
    let layer = create_idempotent_layer(three_attempt_budget(1).deadline(ms(20)));
    for kind in KINDS {
        let (_, client) = Server::on_loopback(&layer, &[hang()]).await;
        let status = client.call(kind).await.unwrap_err();
        assert_eq!(status.code(), DeadlineExceeded, "{status}");
        assert_eq!(
            (get_source_error(&status).kind(), client.failure_count()),
            (ErrorKind::DeadlineExceeded, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_timed_out_is_not_repeated_without_opt_in() {
    let budget = three_attempt_budget(100).attempt_timeout(ms(600)).build().unwrap();
    let (server, client) = Server::in_memory(&create_layer().retry_budget(budget), &[hang()]);
    assert_eq!((client.time_unary_call().await, server.calls()), ((DeadlineExceeded, 600), 1));
}

#[tokio::test(start_paused = true)]
async fn cancelled_before_the_announced_time_is_attributed_to_the_server() {
    let (_, client) = Server::in_memory(&create_layer(), &[fail(Code::Cancelled).after(999)]);
    assert_eq!(
        (client.with_timeout(1000).time_unary_call().await, client.failure_count()),
        ((Code::Cancelled, 999), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_connecting() {
    type Io = hyper_util::rt::TokioIo<tokio::io::DuplexStream>;
    let never = service_fn(|_| pending::<Result<Io, Infallible>>());
    let channel = Endpoint::from_static("http://memory").connect_with_connector_lazy(never);
    let client = Client::new(&create_layer(), channel);
    assert_eq!(client.with_timeout(1000).time_unary_call().await, (DeadlineExceeded, 1000));
}

#[tokio::test(start_paused = true)]
async fn the_shorter_of_the_callers_and_the_configured_timeout_applies() {
    let (_, client) =
        Server::in_memory(&create_configured_layer(r#""timeout": "1.5s""#, ""), &[hang()]);
    assert_eq!(client.time_unary_call().await, (DeadlineExceeded, 1500));
    assert_eq!(client.with_timeout(9000).time_unary_call().await, (DeadlineExceeded, 1500));
    assert_eq!(client.with_timeout(200).time_unary_call().await, (DeadlineExceeded, 200));
}

#[tokio::test(start_paused = true)]
async fn short_caller_deadlines_leave_the_breaker_closed() {
    for step in [respond().after(5), Step::Stall, fail(DeadlineExceeded)] {
        let (_, client) = Server::in_memory(&create_layer(), &[step]);
        for kind in KINDS.repeat(10) {
            assert_eq!(client.with_timeout(1).code(kind).await, DeadlineExceeded);
        }
        assert_eq!((client.state(), client.failure_count()), (CircuitState::Closed, 0));
    }
}

#[tokio::test]
async fn short_caller_deadlines_leave_the_breaker_closed_on_a_real_clock() {
    let (_, client) = Server::on_loopback(&create_layer(), &[respond().after(60_000)]).await;
    for kind in KINDS.repeat(25) {
        assert_eq!(
            (client.with_timeout(1).code(kind).await, client.failure_count()),
            (DeadlineExceeded, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_ends_a_response_that_has_begun_and_cancels_its_stream() {
    let script = [fail(Unavailable), Step::Stall];
    let (server, client) =
        Server::in_memory(&create_idempotent_layer(three_attempt_budget(100)), &script);
    let mut responses =
        client.with_timeout(2000).open_stream(stream::iter(["a".into()])).await.unwrap();
    assert_eq!(responses.message().await.unwrap().unwrap(), "a#2");
    let status = responses.message().await.unwrap_err();
    assert_eq!(
        (status.code(), get_source_error(&status).kind()),
        (DeadlineExceeded, ErrorKind::DeadlineExceeded)
    );
    assert_eq!((server.wait_for_end_times().await, client.failure_count()), (vec![0, 2000], 1));
}

#[tokio::test]
async fn the_deadline_ends_a_response_in_the_middle_of_a_message() {
    let (_, client) = raw::start_raw_server(&create_layer(), &[Reply::Stall(&MESSAGE[..6])]).await;
    for kind in KINDS {
        assert_eq!(client.with_timeout(50).code(kind).await, DeadlineExceeded, "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_after_the_deadline_is_not_counted_as_a_failure() {
    let (_, client) = Server::in_memory(&create_layer(), &[respond()]);
    let mut responses =
        client.with_timeout(2000).open_stream(stream::iter(["a".into()])).await.unwrap();
    tokio::time::sleep(ms(3000)).await;
    assert_eq!(responses.message().await.unwrap_err().code(), DeadlineExceeded);
    assert_eq!(client.failure_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_readiness_comes_out_of_the_deadline() {
    let server = Server::new([respond().after(400), hang()]);
    let client = Client::new(
        &create_layer(),
        tower::limit::ConcurrencyLimit::new(server.connect_in_memory(), 1),
    );
    let (long_timeout, short_timeout) = (client.with_timeout(1000), client.with_timeout(100));
    let outcomes = tokio::join!(
        client.time_unary_call(),
        long_timeout.time_unary_call(),
        short_timeout.time_unary_call()
    );
    assert_eq!(outcomes, ((Code::Ok, 400), (DeadlineExceeded, 1000), (DeadlineExceeded, 100)));
    assert_eq!(server.header("grpc-timeout"), ["-", "600000u"]);
}

#[tokio::test(start_paused = true)]
async fn short_caller_deadlines_leave_the_breaker_closed_under_a_service_config() {
    let policy = r#""hedgingPolicy": {"maxAttempts": 2, "hedgingDelay": "1s"}"#;
    let (_, client) = Server::in_memory(&create_configured_layer(policy, ""), &[hang()]);
    for kind in KINDS.repeat(10) {
        assert_eq!(
            (client.with_timeout(1).code(kind).await, client.failure_count()),
            (DeadlineExceeded, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_time_is_up_is_not_sent() {
    let (server, client) = Server::in_memory(&create_layer(), &[respond()]);
    assert_eq!(client.with_timeout(0).code(Kind::Unary).await, DeadlineExceeded);
    assert_eq!(client.code(Kind::Unary).await, tonic::Code::Ok);
    assert_eq!(server.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_the_deadline_the_next_message_ends_the_request() {
    let (_, client) = Server::in_memory(&create_layer(), &[Step::Echo]);
    let (sender, messages) = tokio::sync::mpsc::channel(1);
    sender.send("a".into()).await.unwrap();
    let messages = tokio_stream::wrappers::ReceiverStream::new(messages);
    let mut responses = client.with_timeout(2000).open_stream(messages).await.unwrap();
    responses.message().await.unwrap();
    assert_eq!(responses.message().await.unwrap_err().code(), DeadlineExceeded);
    sender.send("b".into()).await.unwrap();
    assert_eq!(tokio::time::timeout(ms(1), sender.closed()).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn an_idle_response_stream_times_out_and_counts_for_the_breaker() {
    let (server, client) =
        Server::in_memory(&create_layer().body_idle_timeout(ms(500)), &[Step::Stall]);
    assert_eq!(client.time_unary_call().await, (Code::DeadlineExceeded, 500));
    assert_eq!((server.wait_for_end_times().await, client.failure_count()), (vec![500], 1));
}
