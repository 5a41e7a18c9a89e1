//! A value, a function or another service, for when nothing usable is stored.

use tokio::time::advance;
use tower::service_fn;
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::{Class, ErrorKind};

use crate::common::{ms, secs};
use crate::support::CallSummary::{LastResort, Stale};
use crate::support::{FAILED, Fixture, create_layer, declined};

#[tokio::test(start_paused = true)]
async fn each_last_resort_serves_only_failures_that_the_store_cannot() {
    let mirror = service_fn(|key: u32| async move { Ok::<_, Fault>(u64::from(key) * 100) });
    for (layer, expected) in [
        (create_layer().or_value(7), 7),
        (create_layer().or_else(|&key| u64::from(key) + 1), 4),
        (create_layer().or_service(mirror), 300),
    ] {
        let fixture = Fixture::new(&layer);
        for _ in 0..2 {
            let served = fixture.start_call(3, Step::fail()).await.unwrap();
            assert_eq!((served.age(), served.cause()), (ms(0), Some(ErrorKind::Inner)));
            assert_eq!(LastResort(expected), Ok(served).into(), "it must not be stored");
        }
        fixture.succeed(3, 10).await;
        assert_eq!(fixture.fail(3).await, Stale(10, ms(0)));
        advance(secs(5)).await;
        assert_eq!(fixture.fail(3).await, LastResort(expected));
        assert_eq!(fixture.call(3, declined()).await, FAILED);
    }
}

#[tokio::test(start_paused = true)]
async fn the_other_service_is_called_only_when_it_is_needed_and_ready() {
    let mirror = Script::new([Step::ok(7).unready_for(secs(1)).after(secs(1))]);
    let fixture = Fixture::new(&create_layer().or_service(mirror.clone()));
    fixture.succeed(1, 10).await;
    fixture.fail(1).await;
    assert_eq!(fixture.fail(2).await, LastResort(7));
    assert_eq!(mirror.call_times(), [secs(1)]);
}

#[tokio::test(start_paused = true)]
async fn if_the_other_service_fails_too_the_caller_gets_the_first_failure() {
    for second_failure in [Step::fail(), Step::die(), declined(), Step::ok(503)] {
        let layer = create_layer()
            .classify_response(|_| Class::Transient)
            .or_service(Script::new([second_failure]));
        let first_failure = Step::fail_with(|| "the first");
        let error = Fixture::new(&layer).start_call(1, first_failure).await.unwrap_err();
        assert_eq!(error.to_string(), "the first");
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_cancels_the_other_service() {
    let mirror = Script::new([Step::hang()]);
    let fixture = Fixture::new(&create_layer().or_service(mirror.clone()));
    tokio::time::timeout(secs(1), fixture.fail(1)).await.unwrap_err();
    assert_eq!((mirror.calls(), mirror.in_flight()), (1, 0));
}
