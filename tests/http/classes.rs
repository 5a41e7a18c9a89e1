//! What each status and transport failure means.

use std::io;

use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::ServiceBuilder;
use tower_ballast::{Class, ErrorKind};

use crate::support::body::{empty, read_to_end};
use crate::support::origin::{Origin, close, respond_with, status};
use crate::support::transport::{HTTPS1, Port, TRANSPORTS};
use crate::support::{MOCK_URL, create_layer, get, get_failure_count, request, send};

/// The attempts that a status gets, and what it makes of a streak of one failure.
async fn count_attempts_and_failures(code: u16) -> (usize, u32) {
    let (layer, origin) = (create_layer(), Origin::new([status(code)]));
    send(&layer, &Origin::new([status(500)]), get(MOCK_URL)).await.unwrap();
    let response = send(&layer, &origin, get(MOCK_URL)).await.unwrap();
    assert_eq!(read_to_end(response).await, code.to_string());
    (origin.calls(), get_failure_count(&layer, MOCK_URL))
}

#[tokio::test(start_paused = true)]
async fn every_status_has_its_class_and_reaches_the_caller() {
    for code in 100..=999 {
        let expected = match code {
            408 | 500 | 502 | 503 | 504 | 509 | 512..600 => (3, 2),
            425 | 429 => (3, 1),
            ..500 | 501 | 505 => (1, 0),
            _ => (1, 2),
        };
        assert_eq!(count_attempts_and_failures(code).await, expected, "{code}");
    }
}

#[tokio::test]
async fn a_broken_connection_is_transient_and_counts_once() {
    for transport in TRANSPORTS {
        let (layer, origin) = (create_layer(), Origin::new([close()]));
        let url = transport.serve(&origin);
        let error = send(&layer, &transport.client(), get(&url)).await.unwrap_err();
        assert_eq!((error.kind(), error.class()), (ErrorKind::Exhausted, Class::Transient));
        assert!(error.downcast_ref::<hyper::Error>().is_some(), "{error:?}");
        assert_eq!((error.attempts(), origin.calls(), get_failure_count(&layer, &url)), (3, 3, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_whose_task_is_dropped_is_transient() {
    let client = tower::service_fn(|request| async {
        let (client_end, mut server_end) = tokio::io::duplex(1024);
        let (mut sender, driver) =
            hyper::client::conn::http1::handshake(hyper_util::rt::TokioIo::new(client_end)).await?;
        let response = sender.send_request(request);
        // As when the runtime that opened a pooled connection shuts down.
        tokio::select! {
            _ = driver => unreachable!("the peer is silent"),
            _ = tokio::io::AsyncReadExt::read_u8(&mut server_end) => {}
        }
        response.await
    });
    let error = send(&create_layer(), &client, get(MOCK_URL)).await.unwrap_err();
    assert!(error.downcast_ref().is_some_and(hyper::Error::is_user), "{error:?}");
    assert_eq!((error.class(), error.attempts()), (Class::Transient, 3));
}

#[tokio::test(start_paused = true)]
async fn a_response_hook_changes_some_classes_and_keeps_retry_after() {
    // The rate limiter would space the attempts until one has succeeded.
    let layer = create_layer().rate_limit(tower_ballast::RateConfig::off());
    let layer = layer.classify_response(|status, headers| {
        (status == StatusCode::FORBIDDEN && headers.contains_key("x-quota"))
            .then_some(Class::Throttled)
    });
    let over_quota = status(403).header("x-quota", "0").header("retry-after", "2");
    let origin = Origin::new([over_quota, status(503), status(403)]);
    assert_eq!(send(&layer, &origin, get(MOCK_URL)).await.unwrap().status(), 403);
    assert_eq!(origin.call_millis(), [0, 2000, 2100]);
}

#[tokio::test(start_paused = true)]
async fn an_error_hook_changes_the_class_but_makes_no_post_repeatable() {
    for (class, method, calls, blamed) in [
        (Class::Declined, "GET", 1, 0),
        (Class::Transient, "GET", 3, 1),
        (Class::Transient, "POST", 1, 1),
    ] {
        let layer = create_layer().classify_error(move |_: &io::Error| class);
        let origin = Origin::new([respond_with(|| Err(io::Error::other("refused").into()))]);
        let error = send(&layer, &origin, request(method, MOCK_URL, empty())).await.unwrap_err();
        assert_eq!(
            (error.class(), origin.calls(), get_failure_count(&layer, MOCK_URL)),
            (class, calls, blamed)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_403_is_throttled_only_with_a_readable_retry_after() {
    for (retry_after, expected) in [("2", vec![0, 2000]), ("0", vec![0, 100]), ("soon", vec![0])] {
        let origin = Origin::new([status(403).header("retry-after", retry_after), status(200)]);
        send(&create_layer(), &origin, get(MOCK_URL)).await.unwrap();
        assert_eq!(origin.call_millis(), expected, "{retry_after}");
    }
}

#[tokio::test]
async fn a_tls_alert_is_retried_only_if_it_reports_a_temporary_failure() {
    const HANDSHAKE_FAILURE: u8 = 40;
    const BAD_CERTIFICATE: u8 = 42;
    const INTERNAL_ERROR: u8 = 80;
    for (alert, expected) in [
        (INTERNAL_ERROR, (Class::Transient, 3)),
        (HANDSHAKE_FAILURE, (Class::Permanent, 1)),
        (BAD_CERTIFICATE, (Class::Permanent, 1)),
    ] {
        let url = Port::reserve(HTTPS1).accept(move |_, mut stream| async move {
            stream.write_all(&[21, 3, 3, 0, 2, 2, alert]).await.unwrap();
            let _ = stream.read_to_end(&mut Vec::new()).await;
        });
        let error = send(&create_layer(), &HTTPS1.client(), get(&url)).await.unwrap_err();
        assert_eq!((error.class(), error.attempts()), expected, "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_by_load_shed_is_neither_retried_nor_counted() {
    let (layer, origin) = (create_layer(), Origin::new([status(200)]));
    let full = ServiceBuilder::new().load_shed().concurrency_limit(0).service(origin);
    let error = send(&layer, &full, request("POST", MOCK_URL, empty())).await.unwrap_err();
    assert_eq!(
        (error.class(), error.attempts(), get_failure_count(&layer, MOCK_URL)),
        (Class::Ignored, 1, 0)
    );
    assert!(!error.is_outcome_unknown());
}
