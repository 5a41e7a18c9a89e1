//! A request that the server has not processed is repeated, whatever its method.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use h2::Reason;
use hyper_util::client::legacy::Error as ClientError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tower_ballast::{Class, ErrorKind};

use crate::support::body::{checksum_trailers, empty, full, read_to_end, with_trailers};
use crate::support::origin::{Origin, status};
use crate::support::transport::{HTTP2, Port, TRANSPORTS, serve_connection};
use crate::support::{create_layer, get_failure_count, request, send};

#[tokio::test]
async fn a_streaming_post_is_retried_with_its_complete_body_after_a_refused_connection() {
    for transport in TRANSPORTS {
        let (layer, origin, port) =
            (create_layer(), Origin::new([status(200)]), Port::reserve(transport));
        let (url, port, late) = (port.url(), Mutex::new(Some(port)), origin.clone());
        layer.subscribe(move |_| drop(port.lock().unwrap().take().map(|port| port.serve(&late))));
        let response = send(&layer, &transport.client(), request("POST", &url, with_trailers()))
            .await
            .unwrap();
        assert_eq!(read_to_end(response).await, "200");
        assert_eq!(origin.bodies(), ["abcd"]);
    }
}

#[tokio::test]
async fn a_dead_port_is_a_connect_error_after_all_attempts() {
    for transport in TRANSPORTS {
        let (layer, port) = (create_layer(), Port::reserve(transport));
        let post = request("POST", &port.url(), with_trailers());
        let error = send(&layer, &transport.client(), post).await.unwrap_err();
        assert!(error.downcast_ref().is_some_and(ClientError::is_connect), "{error:?}");
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::Exhausted, 3));
        assert_eq!((error.class(), get_failure_count(&layer, &port.url())), (Class::Transient, 1));
    }
}

/// What a raw server was sent on each stream.
type Received = Arc<Mutex<Vec<(Vec<u8>, Option<http::HeaderMap>)>>>;

/// Reads each request completely. Resets the first `resets` streams, and responds to the others.
fn serve_resetting(reason: Reason, resets: usize) -> (String, Received) {
    let received = Received::default();
    let log = received.clone();
    let url = Port::reserve(HTTP2).accept(move |_, stream| {
        let log = log.clone();
        async move {
            let mut connection = h2::server::handshake(stream).await.unwrap();
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                let log = log.clone();
                tokio::spawn(async move {
                    let (mut body, mut data) = (request.into_body(), Vec::new());
                    while let Some(chunk) = body.data().await {
                        data.extend(chunk.unwrap());
                    }
                    let trailers = body.trailers().await.unwrap();
                    let mut log = log.lock().unwrap();
                    log.push((data, trailers));
                    match log.len() <= resets {
                        true => respond.send_reset(reason),
                        false => drop(respond.send_response(http::Response::new(()), true)),
                    }
                });
            }
        }
    });
    (url, received)
}

#[tokio::test]
async fn a_streaming_post_is_retried_with_its_complete_body_after_refused_streams() {
    let (url, received) = serve_resetting(Reason::REFUSED_STREAM, 2);
    let response = send(&create_layer(), &HTTP2.client(), request("POST", &url, with_trailers()))
        .await
        .unwrap();
    assert_eq!(response.status(), 200);
    assert_eq!(*received.lock().unwrap(), vec![(b"abcd".to_vec(), Some(checksum_trailers())); 3]);
}

#[tokio::test]
async fn only_a_refusal_among_resets_lets_a_post_be_repeated() {
    for (reason, attempts) in [
        (Reason::REFUSED_STREAM, 3),
        (Reason::INTERNAL_ERROR, 1),
        (Reason::CANCEL, 1),
        (Reason::NO_ERROR, 1),
        (Reason::ENHANCE_YOUR_CALM, 1),
    ] {
        let (url, received) = serve_resetting(reason, usize::MAX);
        let post = request("POST", &url, with_trailers());
        let error = send(&create_layer(), &HTTP2.client(), post).await.unwrap_err();
        let reset: &h2::Error = error.downcast_ref().unwrap();
        assert_eq!((reset.is_remote(), reset.reason()), (true, Some(reason)));
        assert_eq!((error.class(), received.lock().unwrap().len()), (Class::Transient, attempts));
    }
}

/// Waits for a request, and sends a GOAWAY with last stream ID 0, which the `h2` server cannot do.
async fn go_away_unprocessed(mut stream: TcpStream, reason: Reason) {
    const HEADERS: u8 = 1;
    const EMPTY_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    const GOAWAY_AFTER_STREAM_0: [u8; 13] = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let (mut preface, mut frame) = ([0; 24], [0; 9]);
    stream.read_exact(&mut preface).await.unwrap();
    stream.write_all(&EMPTY_SETTINGS).await.unwrap();
    while frame[3] != HEADERS {
        stream.read_exact(&mut frame).await.unwrap();
        let length = u16::from_be_bytes([frame[1], frame[2]]);
        stream.read_exact(&mut vec![0; length.into()]).await.unwrap();
    }
    stream.write_all(&GOAWAY_AFTER_STREAM_0).await.unwrap();
    stream.write_u32(reason.into()).await.unwrap();
    // Closing with unread data would reset the connection ahead of the frame.
    let _ = stream.read_to_end(&mut Vec::new()).await;
}

#[tokio::test]
async fn a_post_beyond_the_last_stream_of_a_goaway_is_retried_with_its_complete_body() {
    for reason in [Reason::NO_ERROR, Reason::ENHANCE_YOUR_CALM] {
        let origin = Origin::new([status(200)]);
        let successor = origin.clone();
        let url = Port::reserve(HTTP2).accept(move |number, stream| {
            let successor = successor.clone();
            async move {
                match number {
                    0 => go_away_unprocessed(stream, reason).await,
                    _ => serve_connection(stream, successor).await,
                }
            }
        });
        let response =
            send(&create_layer(), &HTTP2.client(), request("POST", &url, with_trailers())).await;
        assert_eq!(read_to_end(response.unwrap()).await, "200");
        assert_eq!(origin.bodies(), ["abcd"]);
    }
}

#[tokio::test]
async fn a_post_that_a_goaway_covers_is_sent_once() {
    for reason in [Reason::NO_ERROR, Reason::INTERNAL_ERROR] {
        let accepted = Arc::new(AtomicUsize::new(0));
        let count = accepted.clone();
        let url = Port::reserve(HTTP2).accept(move |_, stream| {
            let count = count.clone();
            async move {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                while let Some(Ok(_stream)) = connection.accept().await {
                    count.fetch_add(1, SeqCst);
                    connection.abrupt_shutdown(reason);
                }
            }
        });
        let outcome =
            send(&create_layer(), &HTTP2.client(), request("POST", &url, full("pay"))).await;
        assert_eq!((outcome.unwrap_err().attempts(), accepted.load(SeqCst)), (1, 1), "{reason:?}");
    }
}

/// hyper reports the same error for a stream that the server has processed.
#[tokio::test]
async fn a_goaway_is_no_proof_for_a_post_without_a_body() {
    let url =
        Port::reserve(HTTP2).accept(|_, stream| go_away_unprocessed(stream, Reason::NO_ERROR));
    let error =
        send(&create_layer(), &HTTP2.client(), request("POST", &url, empty())).await.unwrap_err();
    assert_eq!((error.attempts(), error.is_outcome_unknown()), (1, true));
}
