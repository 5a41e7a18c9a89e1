//! Slow responses under the preset, and the timeouts that a caller sets.

use tokio::time::Instant;
use tower_ballast::http::{HttpLayer, Overrides};
use tower_ballast::{Class, ErrorKind, RetryBudget};

use crate::common::{ms, secs};
use crate::support::body::{delayed_frames, read_to_end};
use crate::support::origin::{Origin, close, hang, status};
use crate::support::transport::{HTTP1, HTTP2};
use crate::support::{
    MOCK_URL, create_layer_with, get, get_attempt, get_failure_count, request, send, with_overrides,
};

#[tokio::test(start_paused = true)]
async fn a_slow_get_succeeds_in_its_own_time_with_one_backup_attempt() {
    for transport in [HTTP1, HTTP2] {
        for seconds in [12, 22, 28] {
            let origin = Origin::new([status(200).after(secs(seconds))]);
            let response =
                send(&HttpLayer::new(), &transport.in_memory(&origin), get(MOCK_URL)).await;
            assert_eq!(read_to_end(response.unwrap()).await, "200");
            assert_eq!((origin.call_millis(), origin.elapsed()), (vec![0, 10_000], secs(seconds)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_backup_attempt_responds_if_the_first_hangs() {
    let origin = Origin::new([hang(), status(200)]);
    let response = send(&HttpLayer::new(), &origin, get(MOCK_URL)).await.unwrap();
    assert_eq!((get_attempt(response.extensions()), origin.elapsed()), (Some(2), secs(10)));
}

#[tokio::test(start_paused = true)]
async fn a_failed_backup_attempt_neither_ends_the_call_nor_is_retried() {
    for failure in [status(503), status(429), status(507), status(409), status(401), close()] {
        let origin = Origin::new([status(200).after(secs(25)), failure]);
        let response = send(&HttpLayer::new(), &origin, get(MOCK_URL)).await.unwrap();
        assert_eq!((response.status().as_u16(), origin.calls()), (200, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_of_the_caller_rules_out_the_backup_attempt() {
    let (none, network) = (Overrides::new(), RetryBudget::network().to_builder());
    for (budget, overrides) in [
        (network.deadline(secs(60)), none),
        (network.attempt_timeout(secs(25)), none),
        (network, none.deadline(secs(60))),
        (network, none.attempt_timeout(secs(25))),
        (network, none.deadline_at(Instant::now() + secs(3600))),
    ] {
        let origin = Origin::new([status(200).after(secs(22))]);
        send(&create_layer_with(budget), &origin, with_overrides(get(MOCK_URL), overrides))
            .await
            .unwrap();
        assert_eq!(origin.calls(), 1, "{budget:?} {overrides:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_names_its_limit_and_its_setting() {
    let none = Overrides::new();
    for (overrides, expected) in [
        (none, "timeout of 30s, set with `retry_budget` or `Overrides::deadline`"),
        (none.deadline(secs(2)), "timeout of 2s, set with `retry_budget` or `Overrides::deadline`"),
        (
            none.attempt_timeout(secs(1)),
            "timeout of 1s, set with `retry_budget` or `Overrides::attempt_timeout`",
        ),
    ] {
        let request = with_overrides(get(MOCK_URL), overrides);
        let error = send(&HttpLayer::new(), &Origin::new([hang()]), request).await.unwrap_err();
        let message = error.to_string();
        assert!(
            error.is_timeout() && message.starts_with("timed out") && message.contains(expected),
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_of_an_inner_layer_is_a_timeout() {
    let client = tower::timeout::Timeout::new(Origin::new([hang()]), secs(1));
    let error = send(&HttpLayer::new(), &client, get(MOCK_URL)).await.unwrap_err();
    assert_eq!((error.kind(), error.is_timeout()), (ErrorKind::Exhausted, true));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_timeout_ends_each_attempt_and_counts_from_one_second_up() {
    for (timeout, expected) in [(ms(200), (Class::Ignored, 0)), (secs(2), (Class::Transient, 1))] {
        let (layer, origin) = (HttpLayer::new(), Origin::new([hang()]));
        let request = with_overrides(get(MOCK_URL), Overrides::new().attempt_timeout(timeout));
        let error = send(&layer, &origin, request).await.unwrap_err();
        assert_eq!((error.class(), get_failure_count(&layer, MOCK_URL)), expected);
        assert!(origin.calls() == 3 && origin.elapsed() <= 3 * timeout + ms(902));
    }
}

#[tokio::test(start_paused = true)]
async fn an_absolute_deadline_only_shortens_the_call() {
    let none = Overrides::new();
    for (overrides, remaining, expected) in [
        (none, 5, 5),
        (none, 100, 30),
        (none.deadline(secs(3)), 5, 3),
        (none.deadline(secs(90)), 50, 50),
    ] {
        let origin = Origin::new([hang()]);
        let overrides = overrides.deadline_at((Instant::now() + secs(remaining)).into_std());
        let outcome =
            send(&HttpLayer::new(), &origin, with_overrides(get(MOCK_URL), overrides)).await;
        assert_eq!(
            (outcome.unwrap_err().kind(), origin.elapsed()),
            (ErrorKind::DeadlineExceeded, secs(expected))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_absolute_deadline_in_the_past_sends_nothing() {
    let (layer, origin) = (HttpLayer::new(), Origin::new([status(200)]));
    let overrides = Overrides::new().deadline_at(Instant::now());
    tokio::time::advance(secs(1)).await;
    let error = send(&layer, &origin, with_overrides(get(MOCK_URL), overrides)).await.unwrap_err();
    assert_eq!(
        (error.is_timeout(), origin.calls(), get_failure_count(&layer, MOCK_URL)),
        (true, 0, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn an_upload_does_not_extend_the_call_past_an_absolute_deadline() {
    let origin = Origin::new([status(200)]);
    let overrides = Overrides::new().deadline_at(Instant::now() + secs(50));
    let upload = with_overrides(request("PUT", MOCK_URL, delayed_frames(100, secs(3))), overrides);
    send(&HttpLayer::new(), &origin, upload).await.unwrap_err();
    assert_eq!(origin.elapsed(), secs(50));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_the_first_attempt_does_not_wait_for_the_backup_attempt() {
    let origin = Origin::new([status(404).after(secs(12))]);
    let response = send(&HttpLayer::new(), &origin, get(MOCK_URL)).await.unwrap();
    assert_eq!((response.status().as_u16(), origin.elapsed()), (404, secs(12)));
}
