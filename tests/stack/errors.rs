//! One error, however the layers are stacked.

use std::error::Error as _;

use tower::timeout::error::Elapsed;
use tower::{Layer, Service, ServiceBuilder};
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::*;

use crate::support::*;

#[track_caller]
fn assert_not_nested(error: &Error, stack: &str) {
    let mut beneath = std::iter::successors(error.source(), |&cause| cause.source());
    assert!(!beneath.any(|cause| cause.is::<Error>()), "{stack}: {error:?}");
}

async fn assert_exhausted_by<Cause: std::error::Error + 'static>(
    service: impl Service<(), Response = Served<u32>, Error = Error> + Clone,
    order: &str,
) {
    let error = call(&service).await.unwrap_err();
    assert_not_nested(&error, order);
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::Exhausted, 3), "{order}");
    assert!(error.source().unwrap().is::<Cause>(), "{order}: {error:?}");
    assert!(error.downcast_ref::<Cause>().is_some(), "{order}");
}

#[tokio::test(start_paused = true)]
async fn all_24_orders_give_one_error_with_its_cause() {
    let (l, r, p) =
        (create_last_good_layer, create_retry_layer, || create_policy_layer(FailurePolicy::Ignore));
    let b = || CircuitBreakerLayer::new(CircuitBreaker::new("prices", BreakerConfig::default()));
    macro_rules! check {
        ($([$first:ident $second:ident $third:ident $fourth:ident])+) => {$(
            let order = stringify!($first $second $third $fourth);
            let stack = ServiceBuilder::new().layer($first()).layer($second());
            let plain = stack.layer($third()).layer($fourth());
            Box::pin(assert_exhausted_by::<Fault>(plain.service(repeat_step(Step::fail())), order)).await;
            let stack = ServiceBuilder::new().layer($first()).layer($second());
            let timed = stack.timeout(SECOND).layer($third()).layer($fourth());
            Box::pin(assert_exhausted_by::<Fault>(timed.service(repeat_step(Step::fail())), order)).await;
        )+};
    }
    check! {
        [l p b r] [l p r b] [l b p r] [l b r p] [l r p b] [l r b p]
        [p l b r] [p l r b] [p b l r] [p b r l] [p r l b] [p r b l]
        [b l p r] [b l r p] [b p l r] [b p r l] [b r l p] [b r p l]
        [r l p b] [r l b p] [r p l b] [r p b l] [r b l p] [r b p l]
    }
}

#[tokio::test(start_paused = true)]
async fn a_foreign_timeout_is_the_cause() {
    let stack = ServiceBuilder::new()
        .layer(create_last_good_layer())
        .layer(create_retry_layer())
        .timeout(SECOND);
    let service =
        stack.layer(CircuitBreakerLayer::new(create_breaker())).service(repeat_step(Step::hang()));
    assert_exhausted_by::<Elapsed>(service, "timeout").await;
}

#[tokio::test(start_paused = true)]
async fn a_boxed_error_is_recognised_and_retries_do_not_multiply() {
    for (outer, inner) in Kind::pairs() {
        let (script, stack) = (repeat_step(Step::fail()), format!("{outer:?} over {inner:?}"));
        let service = outer.wrap(inner.wrap(Kind::Retry.wrap(box_test_service(script.clone()))));
        let error = downcast_error(call(&service).await.unwrap_err());
        assert_not_nested(&error, &stack);
        assert_eq!((error.attempts(), script.calls()), (3, 3), "{stack}");
        assert_eq!(error.downcast_ref::<Fault>().unwrap().call(), 3, "{stack}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_readiness_error_is_ours_once_and_keeps_its_cause() {
    for (outer, inner) in Kind::pairs() {
        let service = outer.wrap(inner.wrap(box_test_service(repeat_step(Step::die()))));
        let error = downcast_error(call(&service).await.unwrap_err());
        assert_not_nested(&error, &format!("{outer:?} over {inner:?}"));
        assert!(error.downcast_ref::<Fault>().is_some(), "{outer:?} over {inner:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_passes_every_layer_unchanged_and_is_not_counted() {
    for kind in Kind::ALL {
        let service = kind.wrap(box_test_service(
            CircuitBreakerLayer::new(create_open_breaker()).layer(repeat_step(Step::ok(1))),
        ));
        for _ in 0..5 {
            let error = downcast_error(call(&service).await.unwrap_err());
            let seen = (error.kind(), error.attempts(), error.retry_after());
            assert_eq!(seen, (ErrorKind::CircuitOpen, 0, Some(10 * SECOND)), "{kind:?}");
            assert!(error.to_string().contains("prices"), "{kind:?}: {error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_two_layers_mask_a_stop() {
    for (outer, inner) in Kind::pairs() {
        let script = Script::new([Step::ok(1), Step::fail()]);
        let node =
            box_test_service(create_policy_layer(FailurePolicy::Fatal).layer(script.clone()));
        let eager = Classifier::new().any_error(|_| Some(Class::Transient));
        let service =
            outer.wrap_with_classifier(eager.clone(), inner.wrap_with_classifier(eager, node));
        call(&service).await.unwrap();
        for _ in 0..5 {
            let error = downcast_error(call(&service).await.unwrap_err());
            assert_eq!(error.kind(), ErrorKind::Stopped, "{outer:?} over {inner:?}");
            assert!(error.to_string().contains("camera"), "{error}");
        }
        assert_eq!(script.calls(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_resort_does_not_mask_a_stop() {
    let node = create_policy_layer(FailurePolicy::Fatal).layer(repeat_step(Step::fail()));
    for layer in [
        create_last_good_layer().or_value(9),
        create_last_good_layer().or_service(repeat_step(Step::ok(9))),
    ] {
        let error = call(&layer.layer(node.clone())).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Stopped);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_on_the_last_attempt_is_not_reported_as_exhaustion() {
    let node = create_policy_layer(FailurePolicy::restart(2, MS)).layer(repeat_step(Step::fail()));
    let error = call(&create_retry_layer().layer(node)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Stopped);
    assert_eq!(error.downcast_ref::<Fault>().unwrap().call(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_services_own_error_can_be_taken_by_value() {
    let error = call(&create_retry_layer().layer(repeat_step(Step::fail()))).await.unwrap_err();
    assert_eq!(error.into_source().unwrap().downcast::<Fault>().unwrap().call(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_missed_deadline_is_reported_with_the_attempts_and_the_last_cause() {
    let refused = Step::fail_with(|| "refused");
    let limit = "(timeout of 60s, set with `deadline` in the retry budget)";
    for (steps, message) in [
        (vec![Step::hang()], format!("timed out: deadline exceeded after 1 attempt {limit}")),
        (
            vec![refused, Step::<u32>::hang()],
            format!("timed out: deadline exceeded after 2 attempts {limit}: refused"),
        ),
    ] {
        let error = call(&create_retry_layer().layer(Script::new(steps))).await.unwrap_err();
        assert_eq!(error.to_string(), message);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_replaces_a_failed_response_keeps_the_servers_delay() {
    let script = Script::new([Step::ok(503), Step::ok(200).unready_for(2 * HOUR)]);
    let retry = create_retry_layer().classify_response(|_: &u32| Class::Transient.after(SECOND));
    let error = call(&retry.layer(script)).await.unwrap_err();
    assert_eq!((error.kind(), error.retry_after()), (ErrorKind::DeadlineExceeded, Some(SECOND)));
}

#[cfg(feature = "cycle")]
#[tokio::test(start_paused = true)]
async fn a_nodes_ignored_error_is_recorded_even_if_it_has_no_cause() {
    use tower_ballast::cycle::{BlackBoxEvent, Node, NodeResult, Scheduler, Tick};

    struct Throttled;

    impl Node for Throttled {
        fn name(&self) -> &str {
            "uplink"
        }

        async fn tick(&mut self, _: &mut Tick) -> NodeResult {
            let script = Script::new([Step::ok(429), Step::ok(200).unready_for(2 * HOUR)]);
            let budget = RetryBudget::builder().backoff(MS).deadline(5 * MS).build().unwrap();
            let retry = RetryBudgetLayer::new(budget).classify_response(|_: &u32| Class::Throttled);
            let error = call(&retry.layer(script)).await.unwrap_err();
            assert!(error.class() == Class::Throttled && error.source().is_none());
            Err(error.into())
        }
    }

    let mut scheduler = Scheduler::new().blackbox(1);
    scheduler.add(Throttled).done().unwrap();
    scheduler.tick().await.unwrap();
    let records = scheduler.get_blackbox().unwrap().records();
    let errors = records.filter_map(|record| match &record.event {
        BlackBoxEvent::NodeError { error, .. } => Some(error.clone()),
        _ => None,
    });
    let expected = "timed out: deadline exceeded after 1 attempt \
                    (timeout of 5ms, set with `deadline` in the retry budget)";
    assert_eq!(Vec::from_iter(errors), [expected]);
}
