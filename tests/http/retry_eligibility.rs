//! Which requests are sent again after the server may have acted, and what an attempt holds.

use std::sync::Arc;

use http::Version;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;
use tower::ServiceExt;
use tower_ballast::http::HttpLayer;
use tower_ballast::{Class, ErrorKind};

use crate::common::{ms, secs, three_attempt_budget};
use crate::support::body::{empty, endless, full, read_to_end};
use crate::support::origin::{Origin, close, hang, respond_with, response, status};
use crate::support::transport::{HTTP1, HTTP2, TRANSPORTS};
use crate::support::{
    MOCK_URL, create_layer, create_layer_with, get, get_failure_count, request, send,
};

#[tokio::test(start_paused = true)]
async fn only_idempotent_methods_are_repeated() {
    let repeated = ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"].map(|method| (method, 3));
    let sent_once = ["POST", "PATCH", "CONNECT", "PURGE", "get"].map(|method| (method, 1));
    for (method, calls) in repeated.into_iter().chain(sent_once) {
        let origin = Origin::new([status(503)]);
        let response =
            send(&create_layer(), &origin, request(method, MOCK_URL, empty())).await.unwrap();
        assert_eq!((response.status().as_u16(), origin.calls()), (503, calls), "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idempotency_key_makes_a_post_repeatable_unless_it_is_empty() {
    for (key, calls) in [(&b"order-7"[..], 3), (b"\xff", 3), (b"", 1)] {
        let origin = Origin::new([status(503)]);
        let mut post = request("POST", MOCK_URL, full("pay"));
        post.headers_mut().insert("Idempotency-Key", key.try_into().unwrap());
        send(&create_layer(), &origin, post).await.unwrap();
        assert_eq!(origin.bodies(), vec!["pay"; calls]);
    }
}

#[tokio::test]
async fn a_post_is_sent_once_if_the_server_acts_and_then_closes_or_fails() {
    for transport in TRANSPORTS {
        for (step, expected) in
            [(close(), Err(ErrorKind::Inner)), (status(503), Ok(503)), (status(429), Ok(429))]
        {
            for text in ["pay", ""] {
                // The second request goes over a pooled connection, which hyper-util treats apart.
                let origin = Origin::new([status(200), step.clone()]);
                let (url, client) = (transport.serve(&origin), transport.client());
                read_to_end(send(&create_layer(), &client, get(&url)).await.unwrap()).await;
                let outcome =
                    send(&create_layer(), &client, request("POST", &url, full(text))).await;
                assert_eq!(
                    outcome
                        .map(|response| response.status().as_u16())
                        .map_err(|error| error.kind()),
                    expected
                );
                assert_eq!(origin.bodies(), ["", text], "{transport:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_is_sent_once_if_the_server_acts_and_then_hangs() {
    for transport in [HTTP1, HTTP2] {
        let short_timeout_layer =
            create_layer_with(three_attempt_budget().attempt_timeout(secs(1)));
        for (layer, limit) in [(HttpLayer::new(), 30), (short_timeout_layer, 1)] {
            let origin = Origin::new([hang()]);
            let post = request("POST", MOCK_URL, full("pay"));
            let error = send(&layer, &transport.in_memory(&origin), post).await.unwrap_err();
            assert_eq!(
                (error.kind(), origin.elapsed()),
                (ErrorKind::DeadlineExceeded, secs(limit))
            );
            assert_eq!(
                (origin.bodies(), get_failure_count(&layer, MOCK_URL)),
                (vec!["pay".into()], 1)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_request_may_have_been_processed() {
    let client = tower::service_fn(|request| async {
        let (client_end, _far) = tokio::io::duplex(1024);
        let (mut sender, driver) =
            hyper::client::conn::http1::handshake(TokioIo::new(client_end)).await?;
        let response = sender.send_request(request);
        drop(driver);
        response.await
    });
    for (method, attempts) in [("POST", 1), ("GET", 3)] {
        let error =
            send(&create_layer(), &client, request(method, MOCK_URL, empty())).await.unwrap_err();
        assert!(error.downcast_ref().is_some_and(hyper::Error::is_canceled), "{error:?}");
        assert_eq!((error.class(), error.attempts()), (Class::Transient, attempts));
    }
}

#[tokio::test(start_paused = true)]
async fn each_attempt_has_the_whole_head_with_its_extensions() {
    let origin = Origin::new([status(503)]);
    let put = http::Request::put("http://mock.test/a?b=c").version(Version::HTTP_2);
    let put = put.header("x-tag", "1").header("x-tag", "2").extension(7_u8);
    send(&create_layer(), &origin, put.body(empty()).unwrap()).await.unwrap();
    assert_eq!(origin.calls(), 3);
    for head in origin.requests().into_iter().map(|seen| seen.head) {
        assert_eq!((head.method.as_str(), head.version), ("PUT", Version::HTTP_2));
        assert_eq!(head.uri, "http://mock.test/a?b=c");
        assert_eq!(Vec::from_iter(head.headers.get_all("x-tag")), ["1", "2"]);
        assert_eq!(head.extensions.get(), Some(&7_u8));
    }
}

#[tokio::test]
async fn an_endless_503_releases_the_only_connection_to_the_next_attempt() {
    for transport in TRANSPORTS {
        let origin = Origin::new([respond_with(|| response(503, endless())), status(200)]);
        let (url, client) = (transport.serve(&origin), transport.client());
        let connections = Arc::new(Semaphore::new(1));
        let limited = tower::service_fn(|request| {
            let (connections, client) = (connections.clone(), client.clone());
            async move {
                let connection = connections.acquire_owned().await.unwrap();
                let hold = move |frame| (frame, &connection).0;
                client
                    .oneshot(request)
                    .await
                    .map(|response| response.map(|body| body.map_frame(hold)))
            }
        });
        let layer = create_layer_with(three_attempt_budget().deadline(secs(20)));
        assert_eq!(read_to_end(send(&layer, &limited, get(&url)).await.unwrap()).await, "200");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_response_is_still_readable_if_the_breaker_opens_during_the_backoff() {
    let (layer, origin) = (create_layer(), Origin::new([status(503)]));
    let (response, ()) = tokio::join!(send(&layer, &origin, get(MOCK_URL)), async {
        tokio::time::sleep(ms(50)).await;
        layer.breakers().force_open(&MOCK_URL.into());
    });
    assert_eq!((read_to_end(response.unwrap()).await, origin.calls()), ("503".into(), 1));
}
