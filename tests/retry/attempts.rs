//! Which outcomes are tried again, and how often.

use std::io;

use tokio::time::{sleep, timeout};
use tower::util::MapErrLayer;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{CircuitBreaker, CircuitBreakerLayer, Class, ErrorKind, RetryBudget, Tier};

use crate::common::{
    call, get_call_millis, get_failed_call, ms, secs, three_attempt_budget, threshold_3_config,
};
use crate::{create_layer, create_service, run_call};

#[tokio::test(start_paused = true)]
async fn the_defaults_try_three_times_and_keep_the_last_error() {
    let run = run_call(RetryBudget::default(), [Step::fail()]).await;
    assert_eq!((&run.attempts[..], run.elapsed), (&[0, 10, 30][..], ms(30)));
    let error = run.error();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Exhausted, Class::Transient));
    assert_eq!((error.attempts(), get_failed_call(error)), (3, Some(3)));
    assert_eq!(error.to_string(), "gave up after 3 attempts: fault in call 3");
}

#[tokio::test(start_paused = true)]
async fn a_success_on_the_last_attempt_ends_the_call() {
    let run = run_call(RetryBudget::default(), [Step::fail(), Step::fail(), Step::ok(())]).await;
    assert_eq!(run.elapsed, ms(30));
    run.outcome.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_breaker_above_counts_calls_not_attempts() {
    let steps = [Step::fail_as(Class::Permanent), Step::fail(), Step::fail(), Step::ok(())];
    let (retry, script) = create_service(RetryBudget::default(), steps);
    let breaker = CircuitBreaker::new("above", threshold_3_config().build().unwrap());
    let service = CircuitBreakerLayer::new(breaker.clone()).layer(retry);
    let counts = || (script.calls(), breaker.snapshot().failure_count);

    call(&service).await.unwrap_err();
    assert_eq!(counts(), (1, 1));
    call(&service).await.unwrap();
    assert_eq!(counts(), (4, 0));
    script.set([Step::fail()]);
    call(&service).await.unwrap_err();
    assert_eq!(counts(), (7, 1));
}

#[tokio::test(start_paused = true)]
async fn a_non_retryable_error_is_returned_unchanged() {
    for class in [Class::Permanent, Class::Declined, Class::Ignored] {
        let run = run_call(RetryBudget::default(), [Step::fail_as(class), Step::ok(())]).await;
        let error = run.error();
        assert_eq!((error.kind(), error.class(), error.attempts()), (ErrorKind::Inner, class, 1));
        assert_eq!((error.to_string(), run.elapsed), ("fault in call 1".into(), ms(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_permanent_failure_ends_the_retries_and_counts_them() {
    let run =
        run_call(RetryBudget::default(), [Step::fail(), Step::fail_as(Class::Permanent)]).await;
    let error = run.error();
    assert_eq!(
        (error.kind(), error.attempts(), get_failed_call(error)),
        (ErrorKind::Inner, 2, Some(2))
    );
}

#[tokio::test(start_paused = true)]
async fn exhaustion_keeps_the_class_of_the_last_attempt() {
    let run =
        run_call(RetryBudget::default(), [Step::fail(), Step::fail_as(Class::Throttled)]).await;
    assert_eq!(run.attempts, [0, 10, 30]);
    assert_eq!((run.error().kind(), run.error().class()), (ErrorKind::Exhausted, Class::Throttled));
}

#[tokio::test(start_paused = true)]
async fn a_failed_response_is_retried_and_the_last_reaches_the_caller() {
    let by_status = |status: &u16| if *status >= 500 { Class::Transient } else { Class::Success };
    let layer = create_layer(RetryBudget::default()).classify_response(by_status);
    for (statuses, last, calls) in [([500, 200, 503], 200, 2), ([500, 502, 503], 503, 3)] {
        let script = Script::new(statuses.map(Step::ok));
        assert_eq!(call(&layer.layer(script.clone())).await.unwrap(), last);
        assert_eq!(script.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn each_tier_makes_its_attempts_and_ends_a_hang_at_its_deadline() {
    for (tier, attempts, deadline) in [
        (Tier::Safety, 1, 50),
        (Tier::Knowledge, 3, 200),
        (Tier::Perception, 2, 150),
        (Tier::Planning, 2, 100),
        (Tier::Execution, 2, 100),
    ] {
        let failing = run_call(tier.retry_budget(), [Step::fail()]).await;
        assert_eq!(failing.attempts, [0, 10, 30][..attempts], "{tier:?}");
        assert_eq!(failing.error().kind(), ErrorKind::Exhausted, "{tier:?}");
        let hanging = run_call(tier.retry_budget(), [Step::hang()]).await;
        assert_eq!((hanging.attempts.len(), hanging.elapsed), (1, ms(deadline)), "{tier:?}");
        assert_eq!(hanging.error().kind(), ErrorKind::DeadlineExceeded, "{tier:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn stacked_retries_do_not_multiply() {
    let budget = three_attempt_budget().build().unwrap();
    let (inner, script) = create_service(budget, [Step::fail()]);
    let error = call(&create_layer(budget).layer(inner)).await.unwrap_err();
    assert_eq!((script.calls(), error.attempts(), error.kind()), (3, 3, ErrorKind::Exhausted));
}

#[tokio::test(start_paused = true)]
async fn stacked_retries_do_not_multiply_through_a_foreign_error() {
    let budget = three_attempt_budget().build().unwrap();
    let (inner, script) = create_service(budget, [Step::fail()]);
    let wrapping = MapErrLayer::new(io::Error::other);
    let error = call(&(create_layer(budget), wrapping).layer(inner)).await.unwrap_err();
    assert_eq!((script.calls(), get_failed_call(&error)), (3, Some(3)));
}

#[tokio::test(start_paused = true)]
async fn an_inner_deadline_is_not_retried() {
    let (inner, script) = create_service(RetryBudget::default(), [Step::hang()]);
    let error = call(&create_layer(three_attempt_budget().build().unwrap()).layer(inner))
        .await
        .unwrap_err();
    assert_eq!((script.calls(), error.kind()), (1, ErrorKind::DeadlineExceeded));
}

#[tokio::test(start_paused = true)]
async fn a_breaker_beneath_ends_the_retries_when_it_opens() {
    let script = Script::<()>::new([Step::fail()]);
    let breaker = CircuitBreaker::new("beneath", threshold_3_config().build().unwrap());
    let service = ServiceBuilder::new()
        .layer(create_layer(three_attempt_budget().max_attempts(9).build().unwrap()))
        .layer(CircuitBreakerLayer::new(breaker))
        .service(script.clone());
    let error = call(&service).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts(), script.calls()), (ErrorKind::CircuitOpen, 3, 3));
    assert_eq!(get_failed_call(&error), Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_fails_readiness_between_attempts_ends_the_call() {
    let run = run_call(RetryBudget::default(), [Step::fail(), Step::die(), Step::ok(())]).await;
    assert_eq!(run.attempts, [0]);
    assert_eq!((run.error().kind(), run.error().attempts()), (ErrorKind::Inner, 1));
}

#[tokio::test(start_paused = true)]
async fn a_call_dropped_in_its_backoff_tries_no_more_and_the_next_starts_from_attempt_one() {
    let (service, script) = create_service(three_attempt_budget().build().unwrap(), [Step::fail()]);
    timeout(ms(50), call(&service)).await.unwrap_err();
    sleep(secs(1)).await;
    assert_eq!(call(&service).await.unwrap_err().attempts(), 3);
    assert_eq!(get_call_millis(&script), [0, 1050, 1150, 1250]);
}

#[tokio::test(start_paused = true)]
async fn the_first_attempt_is_made_by_call_and_so_in_the_order_of_the_calls() {
    let script = Script::new([Step::ok(1), Step::ok(2)]);
    let mut service = create_layer(RetryBudget::default()).layer(script);
    let first = ServiceExt::<()>::ready(&mut service).await.unwrap().call(());
    assert_eq!((call(&service).await.unwrap(), first.await.unwrap()), (2, 1));
}
