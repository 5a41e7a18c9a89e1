//! A write is not cancelled for a retry, and an applied write is not reported as refused.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use http::Request;
use hyper_util::client::legacy::Error as ClientError;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::RetryBudget;
use tower_ballast::http::{HttpLayer, Overrides};

use crate::common::{ms, secs};
use crate::support::body::{TestBody, empty, full};
use crate::support::origin::{Origin, close, hang, status};
use crate::support::pool::create_pooled_client;
use crate::support::transport::serve_connection;
use crate::support::{
    MOCK_URL, create_layer_with, get, get_attempt, request, send, with_header, with_overrides,
};

fn create_keyed_post() -> Request<TestBody> {
    with_header(request("POST", MOCK_URL, full("pay")), "idempotency-key", "order-1")
}

fn create_hedging_layer() -> HttpLayer {
    create_layer_with(RetryBudget::network().to_builder().hedge_after(ms(50)))
}

#[tokio::test(start_paused = true)]
async fn a_slow_write_gets_one_attempt() {
    for write in [
        create_keyed_post(),
        request("PUT", MOCK_URL, full("v1")),
        request("DELETE", MOCK_URL, empty()),
    ] {
        let origin = Origin::new([status(201).after(secs(12)), status(409)]);
        let response = send(&HttpLayer::new(), &origin, write).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), origin.calls(), origin.elapsed()),
            (201, 1, secs(12))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_409_is_retried_only_on_a_later_attempt_of_a_keyed_write() {
    let put = request("PUT", MOCK_URL, full("v1"));
    for (write, first, expected) in [
        (create_keyed_post(), close(), (201, 3)),
        (create_keyed_post(), status(504), (201, 3)),
        (create_keyed_post(), status(409), (409, 1)),
        (put, close(), (409, 2)),
    ] {
        let origin = Origin::new([first, status(409), status(201)]);
        let response = send(&HttpLayer::new(), &origin, write).await.unwrap();
        assert_eq!((response.status().as_u16(), origin.calls()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_a_lost_response_of_a_keyed_write_is_an_unknown_outcome() {
    for code in [401, 403, 408, 409, 425, 429] {
        let origin = Origin::new([close(), status(code)]);
        let error = send(&HttpLayer::new(), &origin, create_keyed_post()).await.unwrap_err();
        assert!(
            error.is_outcome_unknown() && error.to_string().contains(&code.to_string()),
            "{error}"
        );
        assert_eq!(error.attempts() as usize, origin.calls());
    }
}

#[tokio::test(start_paused = true)]
async fn the_stored_result_of_a_key_and_a_plain_rate_limit_reach_the_caller() {
    for (first, code) in [(close(), 402), (status(429), 429)] {
        let origin = Origin::new([first, status(code)]);
        let response = send(&HttpLayer::new(), &origin, create_keyed_post()).await.unwrap();
        assert_eq!(response.status(), code);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_a_hedged_write_does_not_supersede_an_attempt_in_flight() {
    let slow = || status(201).after(secs(2));
    for (write, steps) in [
        (create_keyed_post(), [slow(), status(409)]),
        (create_keyed_post(), [status(409).after(ms(60)), slow()]),
        (request("DELETE", MOCK_URL, empty()), [slow(), status(404)]),
    ] {
        let response = send(&create_hedging_layer(), &Origin::new(steps), write).await.unwrap();
        assert_eq!(response.status(), 201);
    }
}

#[tokio::test(start_paused = true)]
async fn a_conditional_write_is_neither_resent_nor_hedged() {
    for condition in ["if-match", "if-none-match", "if-unmodified-since", "if"] {
        for write in [
            request("PUT", MOCK_URL, full("v1")),
            request("DELETE", MOCK_URL, empty()),
            create_keyed_post(),
        ] {
            let origin = Origin::new([close().after(secs(1)), status(412)]);
            let write = with_header(write, condition, "*");
            let error = send(&create_hedging_layer(), &origin, write).await.unwrap_err();
            assert!(
                error.is_outcome_unknown() && error.to_string().starts_with("outcome unknown"),
                "{error}"
            );
            assert_eq!(origin.calls(), 1, "{condition}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_conditional_write_that_is_declared_repeatable_does_not_report_its_own_412() {
    let origin = Origin::new([close(), status(412)]);
    let put = with_header(request("PUT", MOCK_URL, full("v1")), "if-match", "\"v0\"");
    let put = with_overrides(put, Overrides::new().repeatable(true));
    assert!(send(&HttpLayer::new(), &origin, put).await.unwrap_err().is_outcome_unknown());
}

#[tokio::test(start_paused = true)]
async fn a_conditional_get_is_retried_and_its_failure_has_no_unknown_outcome() {
    let origin = Origin::new([close()]);
    let get = with_header(get(MOCK_URL), "if-none-match", "\"v0\"");
    let error = send(&HttpLayer::new(), &origin, get).await.unwrap_err();
    assert_eq!((origin.calls(), error.is_outcome_unknown()), (3, false));
}

#[tokio::test(start_paused = true)]
async fn the_request_and_the_response_of_each_later_attempt_carry_its_number() {
    let origin = Origin::new([close(), status(503), status(404)]);
    let response =
        send(&HttpLayer::new(), &origin, request("DELETE", MOCK_URL, empty())).await.unwrap();
    assert_eq!((response.status().as_u16(), get_attempt(response.extensions())), (404, Some(3)));
    let numbers: Vec<_> =
        origin.requests().iter().map(|seen| get_attempt(&seen.head.extensions)).collect();
    assert_eq!(numbers, [None, Some(2), Some(3)]);

    let first = send(&HttpLayer::new(), &origin, get(MOCK_URL)).await.unwrap();
    assert_eq!(get_attempt(first.extensions()), None);
}

#[tokio::test(start_paused = true)]
async fn two_stacked_layers_make_at_most_three_attempts() {
    for (step, expected) in [
        (status(503), 3),
        (status(429), 3),
        (status(503).after(secs(4)), 3),
        (close(), 3),
        (hang(), 2),
    ] {
        let origin = Origin::new([step]);
        let _ =
            send(&HttpLayer::new(), &HttpLayer::new().layer(origin.clone()), get(MOCK_URL)).await;
        assert_eq!(origin.calls(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_side_call_that_is_not_retried_leaves_the_call_its_attempts() {
    let origin = Origin::new([status(503), status(503), status(200)]);
    let audited = service_fn(async |attempt| {
        let audit = request("POST", MOCK_URL, empty());
        send(&HttpLayer::new(), &Origin::new([status(503)]), audit).await?;
        origin.clone().oneshot(attempt).await
    });
    assert_eq!(send(&HttpLayer::new(), &audited, get(MOCK_URL)).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_412_after_a_lost_response_is_an_unknown_outcome_for_any_precondition_header() {
    let put = with_header(request("PUT", MOCK_URL, full("v1")), "x-goog-if-generation-match", "0");
    let outcome = send(&HttpLayer::new(), &Origin::new([close(), status(412)]), put).await;
    assert!(outcome.unwrap_err().is_outcome_unknown());
}

#[tokio::test(start_paused = true)]
async fn the_404_of_the_first_attempt_of_a_hedged_delete_carries_the_extension() {
    let origin = Origin::new([status(404).after(secs(5)), close()]);
    let response =
        send(&create_hedging_layer(), &origin, request("DELETE", MOCK_URL, empty())).await;
    assert_eq!(get_attempt(response.unwrap().extensions()), Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_connect_error_does_not_hide_an_earlier_attempt_from_the_caller_or_an_outer_layer() {
    for (accepted_count, expected) in [(1, true), (0, false)] {
        let remaining = AtomicI32::new(accepted_count);
        let client = create_pooled_client(false, move |_, stream| {
            if remaining.fetch_sub(1, Relaxed) <= 0 {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            tokio::spawn(serve_connection(stream, Origin::new([close()])));
            Ok(())
        });
        let (outer, inner) = (HttpLayer::new().without_redirects(), HttpLayer::new().layer(client));
        let error = send(&outer, &inner, request("DELETE", MOCK_URL, empty())).await.unwrap_err();
        assert_eq!(error.is_outcome_unknown(), expected, "{error}");
        assert_eq!(error.downcast_ref().is_some_and(ClientError::is_connect), !expected);
    }
}
