//! What is stored, and when it is served.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::advance;
use tower::{Layer, ServiceExt};
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::{Class, ErrorKind, EventKind, LastGoodLayer};

use crate::common::{ms, secs};
use crate::support::CallSummary::{Fresh, Stale};
use crate::support::{FAILED, Fixture, create_layer, declined};

#[tokio::test(start_paused = true)]
async fn a_value_is_served_with_its_age_for_five_seconds() {
    let fixture = Fixture::new(&create_layer());
    fixture.succeed(1, 10).await;
    advance(ms(4_999)).await;
    assert_eq!(fixture.fail(1).await, Stale(10, ms(4_999)));
    advance(ms(1)).await;
    let error = fixture.start_call(1, Step::fail()).await.unwrap_err();
    assert_eq!(error.downcast_ref().map(Fault::call), Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_success_renews_the_value_and_serving_does_not() {
    let fixture = Fixture::new(&create_layer());
    fixture.succeed(1, 10).await;
    advance(secs(3)).await;
    fixture.succeed(1, 20).await;
    for (wait, expected) in [(1, Stale(20, secs(1))), (3, Stale(20, secs(4))), (1, FAILED)] {
        advance(secs(wait)).await;
        assert_eq!(fixture.fail(1).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_ages_from_its_arrival_and_can_expire_during_the_failing_call() {
    let fixture = Fixture::new(&create_layer());
    fixture.call(1, Step::ok(10).after(secs(9))).await;
    assert_eq!(fixture.call(1, Step::fail().after(secs(4))).await, Stale(10, secs(4)));
    assert_eq!(fixture.call(1, Step::fail().after(secs(1))).await, FAILED);
}

#[tokio::test(start_paused = true)]
async fn the_ttl_may_be_zero_or_endless() {
    let year = secs(365 * 86_400);
    for (ttl, wait, expected) in [(ms(0), ms(0), FAILED), (Duration::MAX, year, Stale(10, year))] {
        let fixture = Fixture::new(&create_layer().ttl(ttl));
        fixture.succeed(1, 10).await;
        advance(wait).await;
        assert_eq!(fixture.fail(1).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn one_key_never_serves_another() {
    let fixture = Fixture::new(&create_layer());
    fixture.succeed(1, 10).await;
    assert_eq!((fixture.fail(2).await, fixture.get_stale_value(1).await), (FAILED, Some(10)));
}

#[tokio::test(start_paused = true)]
async fn latest_serves_any_request_with_the_newest_value() {
    let script = Script::new([Step::ok(10), Step::ok(20), Step::fail()]);
    let sensor = LastGoodLayer::latest().layer(script);
    for (request, expected) in [("a", Fresh(10)), ("b", Fresh(20)), ("a", Stale(20, ms(0)))] {
        assert_eq!(expected, sensor.clone().oneshot(request).await.into());
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_passes_and_forgets_only_its_key() {
    let fixture = Fixture::new(&create_layer().ttl(secs(60)));
    fixture.succeed(1, 10).await;
    fixture.succeed(2, 20).await;
    assert_eq!(fixture.start_call(1, declined()).await.unwrap_err().class(), Class::Declined);
    assert_eq!((fixture.fail(1).await, fixture.get_stale_value(2).await), (FAILED, Some(20)));
}

#[tokio::test(start_paused = true)]
async fn every_other_class_of_error_is_served_from_the_store() {
    let fixture = Fixture::new(&create_layer());
    fixture.succeed(1, 10).await;
    for class in [Class::Transient, Class::Throttled, Class::Permanent, Class::Ignored] {
        assert_eq!(fixture.call(1, Step::fail_as(class)).await, Stale(10, ms(0)), "{class:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn responses_are_stored_replaced_or_passed_on_by_their_class() {
    let fixture = Fixture::new(&create_layer().classify_response(|status| match status {
        404 => Class::Declined,
        503 => Class::Transient,
        _ => Class::Success,
    }));
    assert_eq!((fixture.call(1, Step::ok(503)).await, fixture.fail(1).await), (Fresh(503), FAILED));
    fixture.succeed(1, 200).await;
    assert_eq!(fixture.call(1, Step::ok(503)).await, Stale(200, ms(0)));
    assert_eq!((fixture.call(1, Step::ok(404)).await, fixture.fail(1).await), (Fresh(404), FAILED));
}

#[tokio::test(start_paused = true)]
async fn a_response_keeps_its_marks_when_mapped() {
    let fixture = Fixture::new(&create_layer());
    let fresh = fixture.start_call(1, Step::ok(10)).await.unwrap();
    assert_eq!((fresh.age(), fresh.cause()), (Duration::ZERO, None));
    advance(secs(2)).await;
    let stale = fixture.start_call(1, Step::fail()).await.unwrap().map(|price| price.to_string());
    assert_eq!((stale.age(), stale.cause()), (secs(2), Some(ErrorKind::Inner)));
    assert_eq!((stale.is_stale(), stale.into_inner().as_str()), (true, "10"));
}

#[tokio::test(start_paused = true)]
async fn each_response_that_is_not_fresh_is_an_event_even_after_a_listener_panics() {
    let (layer, events) =
        (create_layer().or_value(0).named("prices"), Arc::new(Mutex::new(Vec::new())));
    let (fixture, record) = (Fixture::new(&layer), events.clone());
    layer.subscribe(|_| panic!("first listener"));
    layer.subscribe(move |event| {
        let call = event.error.and_then(|error| error.downcast_ref()).map(Fault::call);
        record.lock().unwrap().push((event.name.to_owned(), event.kind, call));
    });
    fixture.succeed(1, 10).await;
    advance(secs(2)).await;
    assert_eq!(fixture.fail(1).await, Stale(10, secs(2)));
    fixture.fail(2).await;
    fixture.call(1, declined()).await;

    let expected = [(EventKind::ServedStale { age: secs(2) }, 2), (EventKind::ServedLastResort, 3)];
    let expected = expected.map(|(kind, call)| ("prices".to_owned(), kind, Some(call)));
    assert_eq!(*events.lock().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_service_or_a_hook_reaches_the_caller_and_leaves_the_store_right() {
    let layer = LastGoodLayer::keyed(|&key: &u32| if key == 0 { panic!("key") } else { key })
        .classify_response(|&price: &u64| if price == 1 { panic!("class") } else { Class::Success })
        .max_weight(100, |_, &price| if price == 2 { panic!("weight") } else { 1 })
        .or_else(|_| panic!("last resort"));
    let fixture = Fixture::new(&layer);
    fixture.succeed(1, 10).await;
    let hooks = [(0, Step::ok(9)), (1, Step::ok(1)), (1, Step::ok(2)), (2, Step::fail())];
    for (key, step) in hooks.into_iter().chain([(1, Step::panic("service"))]) {
        AssertUnwindSafe(fixture.call(key, step)).catch_unwind().await.unwrap_err();
        assert_eq!(fixture.get_stale_value(1).await, Some(10));
    }
}
