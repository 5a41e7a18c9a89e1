//! Calls that never reached the application are repeated without opt-in, and no others.

use h2::Reason;
use tokio::net::TcpListener;
use tonic::Code;
use tonic::body::Body;
use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::ErrorKind;
use tower_ballast::grpc::GrpcLayer;
use tower_ballast::http::Attempt;

use crate::support::raw::{self, OK, Reply};
use crate::support::*;

const REFUSED: Reply = Reply::Reset(Reason::REFUSED_STREAM);

/// Any attempt but a free one would be out of reach.
fn one_attempt() -> GrpcLayer {
    create_layer().retry_budget(three_attempt_budget(3_600_000).max_attempts(1).build().unwrap())
}

#[tokio::test]
async fn a_dead_port_is_unavailable_after_the_usual_attempts() {
    let (_port, channel) = raw::reserve_closed_port();
    for (kind, layer) in
        KINDS.into_iter().zip([GrpcLayer::new(), create_layer(), create_layer(), create_layer()])
    {
        let client = Client::new(&layer, channel.clone());
        let status = client.call(kind).await.unwrap_err();
        assert_eq!(status.code(), Code::Unavailable);
        assert_eq!(
            (get_source_error(&status).kind(), get_source_error(&status).attempts()),
            (ErrorKind::Exhausted, 3)
        );
        assert!(status.message().contains("refused"), "{status}");
        assert_eq!(client.failure_count(), 1);
    }
}

#[tokio::test]
async fn one_refused_stream_is_repeated_at_once_and_for_free() {
    for kind in KINDS {
        let (streams, client) = raw::start_raw_server(&one_attempt(), &[REFUSED, OK]).await;
        assert_eq!(client.call(kind).await.unwrap(), "ok");
        assert_eq!(streams.previous_attempts(), ["-", "-"]);
    }
}

#[tokio::test]
async fn further_refusals_use_ordinary_attempts() {
    let (streams, client) = raw::start_raw_server(&create_layer(), &[REFUSED]).await;
    assert_eq!(client.code(Kind::Unary).await, Code::Unavailable);
    assert_eq!(streams.previous_attempts(), ["-", "-", "1", "2"]);
}

#[tokio::test]
async fn a_stream_that_a_goaway_leaves_out_moves_to_a_new_connection() {
    for kind in KINDS {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client =
            Client::new(&one_attempt(), raw::create_channel(listener.local_addr().unwrap()));
        let server = Server::new([respond()]);
        let restart = async {
            let old_connection = raw::send_goaway(&listener).await;
            server.accept(listener);
            old_connection
        };
        let (outcome, _old_connection) = tokio::join!(client.call(kind), restart);
        assert_eq!(outcome.unwrap(), format!("{}#1", kind.joined_messages()));
        assert_eq!(server.previous_attempts(), ["-"]);
    }
}

#[tokio::test]
async fn a_call_that_may_have_been_processed_is_repeated_only_if_opted_in() {
    let reset = Reply::Reset(Reason::INTERNAL_ERROR);
    for (reply, code) in [(Reply::Crash, Code::Unavailable), (reset, Code::Internal)] {
        let (streams, client) = raw::start_raw_server(&create_layer(), &[reply, OK]).await;
        assert_eq!(client.code(Kind::Unary).await, code, "{reply:?}");
        assert_eq!(
            (streams.previous_attempts().len(), client.failure_count()),
            (1, 1),
            "{reply:?}"
        );

        let (streams, client) =
            raw::start_raw_server(&create_layer().idempotent(GET), &[reply, OK]).await;
        assert_eq!(client.code(Kind::Unary).await, Code::Ok, "{reply:?}");
        assert_eq!(streams.previous_attempts(), ["-", "1"], "{reply:?}");
    }
}

#[tokio::test]
async fn a_reset_is_classified_as_the_code_that_it_maps_to() {
    for (reason, code, calls) in [
        (Reason::CANCEL, Code::Cancelled, 1),
        (Reason::ENHANCE_YOUR_CALM, Code::ResourceExhausted, 3),
        (Reason::INADEQUATE_SECURITY, Code::PermissionDenied, 1),
    ] {
        let (streams, client) =
            raw::start_raw_server(&create_layer().idempotent(GET), &[Reply::Reset(reason)]).await;
        assert_eq!(client.code(Kind::Unary).await, code);
        assert_eq!(
            (streams.previous_attempts().len(), client.failure_count()),
            (calls, 0),
            "{code:?}"
        );
    }
}

/// hyper returns this error both for a stream that the GOAWAY excludes and for one whose headers were
/// queued. It polls the request body only in the first case.
#[tokio::test]
async fn a_goaway_is_no_proof_for_a_stream_whose_body_was_not_polled() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let channel = raw::create_channel(listener.local_addr().unwrap());
    let unpolled =
        channel.map_request(|request: http::Request<Body>| request.map(|_| Body::empty()));
    let client = Client::new(&one_attempt(), unpolled);
    let server = Server::new([respond()]);
    let restart = async {
        let old_connection = raw::send_goaway(&listener).await;
        server.accept(listener);
        old_connection
    };
    let (code, _old_connection) = tokio::join!(client.code(Kind::Bidirectional), restart);
    assert_eq!((code, server.calls()), (Code::Unavailable, 0));
}

#[tokio::test(start_paused = true)]
async fn a_rejection_by_load_shed_is_neither_retried_nor_counted() {
    let channel = ServiceBuilder::new()
        .load_shed()
        .concurrency_limit(0)
        .service(Server::new([respond()]).connect_in_memory());
    let client = Client::new(&create_idempotent_layer(three_attempt_budget(100)), channel);
    assert_eq!(
        (client.time_unary_call().await, client.failure_count()),
        ((Code::ResourceExhausted, 0), 0)
    );
}

#[tokio::test]
async fn the_response_of_a_retry_carries_its_number() {
    let (_, client) = raw::start_raw_server(&create_layer(), &[REFUSED, OK]).await;
    let response = client.unary(GET, request("a".into(), None)).await.unwrap();
    assert_eq!(response.extensions().get::<Attempt>().unwrap().number, 2);
}
