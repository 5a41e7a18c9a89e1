//! Responses that are not well-formed gRPC.

use http::Request;
use http_body_util::BodyExt;
use tonic::Code;
use tonic::body::Body;
use tower::ServiceExt;

use crate::support::raw::{self, MESSAGE, OK, Reply};
use crate::support::*;

#[tokio::test]
async fn a_proxys_outage_is_a_failure_and_is_retried_if_opted_in() {
    for (kind, status) in KINDS.into_iter().flat_map(|kind| [502, 503, 504].map(|s| (kind, s))) {
        let replies = [Reply::Head(status, &[]), OK];
        let (_, client) = raw::start_raw_server(&create_layer(), &replies).await;
        assert_eq!(
            (client.code(kind).await, client.failure_count()),
            (Code::Unavailable, 1),
            "{kind:?}"
        );

        let (_, client) = raw::start_raw_server(&create_layer().idempotent(GET), &replies).await;
        assert_eq!(client.call(kind).await.unwrap(), "ok");
    }
}

#[tokio::test]
async fn a_proxys_refusal_is_no_failure() {
    for (status, code) in [(401, Code::Unauthenticated), (404, Code::Unimplemented)] {
        let (streams, client) =
            raw::start_raw_server(&create_layer().idempotent(GET), &[Reply::Head(status, &[])])
                .await;
        assert_eq!(client.code(Kind::Unary).await, code);
        assert_eq!((streams.previous_attempts().len(), client.failure_count()), (1, 0));
    }
}

#[tokio::test]
async fn a_200_that_ends_with_no_status_is_a_failure() {
    let endings =
        [Reply::Head(200, &[]), Reply::Body(MESSAGE, &[]), Reply::Body(MESSAGE, &[("x-a", "b")])];
    for (kind, reply) in KINDS.into_iter().flat_map(|kind| endings.map(|reply| (kind, reply))) {
        let (_, client) = raw::start_raw_server(&create_layer(), &[reply]).await;
        let _ = client.call(kind).await;
        assert_eq!(client.failure_count(), 1, "{kind:?} {reply:?}");
    }
}

#[tokio::test]
async fn malformed_details_do_not_hide_the_status() {
    let malformed = &[("grpc-status", "14"), ("grpc-status-details-bin", "!not base64!")];
    let replies = [Reply::Head(200, malformed), Reply::Body(MESSAGE, malformed)];
    let (streams, client) = raw::start_raw_server(&create_layer().idempotent(GET), &replies).await;
    // Beneath tonic's client, which would read the details itself.
    let request = Request::post(GET).body(Body::empty()).unwrap();
    let body = client.channel.clone().oneshot(request).await.unwrap().into_body();
    assert_eq!(body.collect().await.unwrap().trailers().unwrap()["grpc-status"], "14");
    assert_eq!((streams.previous_attempts().len(), client.failure_count()), (2, 1));
}

#[tokio::test]
async fn a_200_with_a_page_is_a_failure() {
    const HTML: Reply = Reply::Page(&[("content-type", "text/html")]);
    for kind in KINDS {
        for reply in
            [HTML, Reply::Head(200, &[("content-type", "application/json")]), Reply::Page(&[])]
        {
            let (_, client) = raw::start_raw_server(&create_layer(), &[reply]).await;
            assert!(client.call(kind).await.is_err(), "{kind:?} {reply:?}");
            assert_eq!(client.failure_count(), 1, "{kind:?} {reply:?}");
        }
        let (_, client) = raw::start_raw_server(&create_layer().idempotent(GET), &[HTML, OK]).await;
        assert_eq!(client.call(kind).await.unwrap(), "ok");
    }
}

#[tokio::test]
async fn two_pushback_values_end_the_retries() {
    let fields =
        &[("grpc-status", "14"), ("grpc-retry-pushback-ms", "1"), ("grpc-retry-pushback-ms", "2")];
    let (streams, client) =
        raw::start_raw_server(&create_layer().idempotent(GET), &[Reply::Head(200, fields), OK])
            .await;
    assert_eq!(
        (client.code(Kind::Unary).await, streams.previous_attempts().len()),
        (Code::Unavailable, 1)
    );
}

#[tokio::test]
async fn a_connection_that_is_lost_after_the_response_headers_is_unavailable() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(&create_layer(), raw::create_channel(listener.local_addr().unwrap()));
    let server = tokio::spawn(async move {
        let mut connection =
            h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        let (_request, mut respond) = connection.accept().await.unwrap().unwrap();
        let _body = respond.send_response(http::Response::new(()), false).unwrap();
        connection.accept().await.is_some()
    });
    let mut responses = client.open_stream(futures_util::stream::pending()).await.unwrap();
    server.abort();
    assert_eq!(responses.message().await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(client.failure_count(), 1);
}
