//! The three parts, stacked by hand.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use http::Request;
use tower::limit::ConcurrencyLimitLayer;
use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::http::{LastGood, Replay, Stale};
use tower_ballast::{
    CircuitState, ErrorKind, EventKind, FailureHandler, FailurePolicy, FailurePolicyLayer,
    GiveUpReason,
};

use crate::common::{EventRecorder, ms, secs, three_attempt_budget};
use crate::support::body::{TestBody, read_to_end};
use crate::support::origin::{Origin, close, status};
use crate::support::transport::TRANSPORTS;
use crate::support::{MOCK_URL, create_layer, create_layer_with, get, get_failure_count, send};

#[tokio::test]
async fn a_layer_beneath_the_retry_part_signs_each_attempt_separately() {
    for transport in TRANSPORTS {
        let origin = Origin::new([status(503), status(200), status(503)]);
        let (url, nonce) = (transport.serve(&origin), AtomicU32::new(1));
        let parts = create_layer().last_good(LastGood::public(secs(60)));
        let client = ServiceBuilder::new()
            .layer(parts.last_good_layer())
            .layer(parts.breaker_layer())
            .timeout(secs(60))
            .layer(parts.retry_layer())
            .map_request(|mut request: Request<Replay<TestBody>>| {
                request.headers_mut().append("x-signature", nonce.fetch_add(1, SeqCst).into());
                request
            })
            .service(transport.client());
        for is_stale in [false, true] {
            let response = client.clone().oneshot(get(&url)).await.unwrap();
            assert_eq!(response.extensions().get::<Stale>().is_some(), is_stale);
            assert_eq!(read_to_end(response).await, "200");
        }
        assert_eq!((origin.calls(), get_failure_count(&parts, &url)), (5, 1));
        for (seen, nonce) in origin.requests().iter().zip(1..) {
            let signatures = Vec::from_iter(seen.head.headers.get_all("x-signature"));
            assert_eq!(signatures, [&nonce.to_string()]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_beneath_the_retry_part_counts_attempts_and_its_rejection_is_not_retried() {
    let (parts, origin) =
        (create_layer_with(three_attempt_budget().max_attempts(9)), Origin::new([status(503)]));
    let stack = (parts.retry_layer(), parts.breaker_layer());
    let error = send(&stack, &origin, get(MOCK_URL)).await.unwrap_err();
    assert_eq!(
        (error.kind(), origin.calls(), origin.elapsed()),
        (ErrorKind::CircuitOpen, 3, ms(300))
    );
}

#[tokio::test(start_paused = true)]
async fn the_breaker_layer_works_standalone() {
    let (parts, origin) = (create_layer(), Origin::new([status(503)]));
    for _ in 0..3 {
        send(&parts.breaker_layer(), &origin, get(MOCK_URL)).await.unwrap();
    }
    assert_eq!((origin.calls(), parts.breakers().state(&MOCK_URL.into())), (3, CircuitState::Open));
}

#[tokio::test(start_paused = true)]
async fn two_layers_do_not_multiply_the_retries_of_an_error() {
    let origin = Origin::new([close()]);
    let error = send(&(create_layer(), create_layer()), &origin, get(MOCK_URL)).await.unwrap_err();
    assert_eq!((error.kind(), origin.calls()), (ErrorKind::Exhausted, 3));
}

#[tokio::test(start_paused = true)]
async fn one_listener_receives_the_retries_and_the_trip_under_the_layers_name() {
    let (layer, events) = (
        create_layer_with(three_attempt_budget().max_attempts(2)).named("prices"),
        EventRecorder::default(),
    );
    layer.subscribe(events.listener());
    for _ in 0..3 {
        send(&layer, &Origin::new([status(503)]), get(MOCK_URL)).await.unwrap();
    }
    let call = [
        EventKind::Retrying { attempt: 1, delay: ms(100) },
        EventKind::GaveUp { attempts: 2, reason: GiveUpReason::Attempts },
    ];
    let trip = EventKind::Opened { failures: 3, cooldown: Some(secs(10)) };
    assert_eq!(events.kinds(), [&call.repeat(3)[..], &[trip]].concat());
    assert!(events.recorded().iter().all(|event| event.name == "prices"));
}

#[tokio::test(start_paused = true)]
async fn the_last_good_part_readies_the_service_beneath_it() {
    let last_good = create_layer().last_good(LastGood::public(secs(60))).last_good_layer();
    let stack = (last_good, ConcurrencyLimitLayer::new(1));
    assert_eq!(
        send(&stack, &Origin::new([status(200)]), get(MOCK_URL)).await.unwrap().status(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn the_last_good_part_does_not_hide_a_stop() {
    let last_good =
        create_layer().last_good(LastGood::public(secs(60))).last_good_layer().one_store();
    let handler = FailureHandler::new("prices", FailurePolicy::Ignore).unwrap();
    let stack = (last_good, FailurePolicyLayer::new(handler.clone()));
    let origin = Origin::new([status(200), close()]);
    for _ in 0..2 {
        assert_eq!(read_to_end(send(&stack, &origin, get(MOCK_URL)).await.unwrap()).await, "200");
    }
    handler.set_policy(FailurePolicy::Fatal).unwrap();
    assert_eq!(send(&stack, &origin, get(MOCK_URL)).await.unwrap_err().kind(), ErrorKind::Stopped);
}

#[cfg(feature = "serde")]
#[tokio::test(start_paused = true)]
async fn a_retry_part_that_is_made_later_takes_the_applied_settings() {
    let (registry, layer) = (tower_ballast::registry::Registry::new(), create_layer());
    registry.register(&layer);
    let settings = tower_ballast::settings::Settings::from_toml("retry.http.max_attempts = 5");
    settings.unwrap().apply(&registry).unwrap();
    let (later, origin) =
        (layer.retry_budget(three_attempt_budget().build().unwrap()), Origin::new([status(503)]));
    send(&later.retry_layer(), &origin, get(MOCK_URL)).await.unwrap();
    assert_eq!(origin.calls(), 5);
}
