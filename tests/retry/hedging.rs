//! Attempts that race each other.

use tokio::time::{Instant, sleep, timeout};
use tower::Layer;
use tower::limit::ConcurrencyLimit;
use tower_ballast::retry::RetryBudgetBuilder;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{
    CircuitBreaker, CircuitBreakerLayer, Class, ErrorKind, EventKind, RetryBudget, Throttle,
};

use crate::common::{
    EventRecorder, call, get_call_millis, get_failed_call, ms, secs, three_attempt_budget,
    threshold_3_config,
};
use crate::{CallResult, create_layer, create_service, run_call};

fn hedging() -> RetryBudgetBuilder {
    three_attempt_budget().hedge_after(ms(50)).deadline(secs(1))
}

fn budget() -> RetryBudget {
    hedging().build().unwrap()
}

fn ok(millis: u64) -> Step<()> {
    Step::ok(()).after(ms(millis))
}

fn fail(millis: u64) -> Step<()> {
    Step::fail().after(ms(millis))
}

fn breaker() -> CircuitBreaker {
    CircuitBreaker::new("prices", threshold_3_config().build().unwrap())
}

impl CallResult {
    #[track_caller]
    fn assert_succeeded(&self, attempts: &[u128], elapsed: u64) {
        self.outcome.as_ref().unwrap();
        assert_eq!((&self.attempts[..], self.elapsed), (attempts, ms(elapsed)));
    }

    #[track_caller]
    fn assert_failed(&self, kind: ErrorKind, attempts: &[u128], elapsed: u64) {
        assert_eq!((&self.attempts[..], self.elapsed), (attempts, ms(elapsed)));
        assert_eq!((self.error().kind(), self.error().attempts()), (kind, attempts.len() as u32));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_within_the_delay_needs_no_copy() {
    for millis in [0, 49, 50] {
        run_call(budget(), [ok(millis)]).await.assert_succeeded(&[0], millis);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_response_wins_whichever_copy_gives_it() {
    run_call(budget(), [ok(70), Step::hang()]).await.assert_succeeded(&[0, 50], 70);
    run_call(budget(), [Step::hang(), ok(20)]).await.assert_succeeded(&[0, 50], 70);
    run_call(budget(), [Step::hang(), Step::hang(), ok(5)])
        .await
        .assert_succeeded(&[0, 50, 100], 105);
}

#[tokio::test(start_paused = true)]
async fn copies_stop_at_the_limit_of_attempts() {
    for (limit, attempts) in [(1, &[0][..]), (2, &[0, 50]), (4, &[0, 50, 100, 150])] {
        let budget = hedging().max_attempts(limit).build().unwrap();
        run_call(budget, [ok(900)]).await.assert_succeeded(attempts, 900);
    }
}

#[tokio::test(start_paused = true)]
async fn no_delay_starts_all_copies_at_once() {
    let budget = hedging().hedge_after(ms(0)).build().unwrap();
    run_call(budget, [ok(30), ok(10), ok(20)]).await.assert_succeeded(&[0, 0, 0], 10);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_ends_all_copies() {
    for (deadline, attempts) in [(50, &[0][..]), (51, &[0, 50]), (500, &[0, 50, 100])] {
        let run = run_call(hedging().deadline(ms(deadline)).build().unwrap(), [Step::hang()]).await;
        run.assert_failed(ErrorKind::DeadlineExceeded, attempts, deadline);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_call_drops_all_copies() {
    let (service, script) = create_service(budget(), [Step::hang()]);
    timeout(ms(120), call(&service)).await.unwrap_err();
    assert_eq!((script.calls(), script.in_flight()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn each_copy_takes_a_token_and_an_empty_throttle_does_not_affect_the_first_attempt() {
    let budget = hedging().throttle(Throttle::new(0.0, 3)).build().unwrap();
    let (service, script) = create_service(budget, [ok(200)]);
    for _ in 0..3 {
        call(&service).await.unwrap();
    }
    assert_eq!(get_call_millis(&script), [0, 50, 100, 200, 250, 400]);
}

#[tokio::test(start_paused = true)]
async fn each_copy_is_reported() {
    let (events, layer) = (EventRecorder::default(), create_layer(budget()));
    layer.subscribe(events.listener());
    call(&layer.layer(Script::new([ok(200)]))).await.unwrap();
    assert_eq!(events.kinds(), [1, 2].map(|attempt| EventKind::Hedging { attempt }));
}

#[tokio::test(start_paused = true)]
async fn a_failed_copy_is_retried_after_the_backoff_while_the_rest_continue() {
    run_call(budget(), [Step::hang(), fail(10), ok(5)]).await.assert_succeeded(&[0, 50, 160], 165);
    run_call(budget(), [ok(120), fail(10)]).await.assert_succeeded(&[0, 50], 120);
    run_call(budget(), [fail(60), ok(70)]).await.assert_succeeded(&[0, 50], 120);
    run_call(budget(), [fail(10), Step::hang(), ok(5)]).await.assert_succeeded(&[0, 110, 160], 165);
}

#[tokio::test(start_paused = true)]
async fn the_call_fails_with_the_last_copy_to_fail() {
    let run = run_call(budget(), [fail(300), fail(100)]).await;
    run.assert_failed(ErrorKind::Exhausted, &[0, 50, 100], 300);
    assert_eq!(get_failed_call(run.error()), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_missed_deadline_names_the_copy_that_failed() {
    let run = run_call(budget(), [Step::hang(), Step::hang(), fail(10)]).await;
    run.assert_failed(ErrorKind::DeadlineExceeded, &[0, 50, 100], 1000);
    assert_eq!(get_failed_call(run.error()), Some(3));
}

#[tokio::test(start_paused = true)]
async fn two_failures_during_one_delay_take_one_token() {
    let budget = hedging().throttle(Throttle::new(0.0, 2)).build().unwrap();
    run_call(budget, [fail(70), fail(10), ok(0)]).await.assert_succeeded(&[0, 50, 170], 170);
}

#[tokio::test(start_paused = true)]
async fn a_second_failure_does_not_shorten_the_servers_delay() {
    let throttled = Step::fail_as(Class::Throttled.after(ms(500)));
    run_call(budget(), [fail(70), throttled, ok(0)]).await.assert_succeeded(&[0, 50, 550], 550);
}

#[tokio::test(start_paused = true)]
async fn a_non_retryable_result_cancels_the_other_copies() {
    for class in [Class::Declined, Class::Permanent] {
        let run = run_call(budget(), [ok(80), Step::fail_as(class).after(ms(10))]).await;
        assert_eq!((run.error().class(), run.elapsed), (class, ms(60)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_ignored_error_leaves_the_race_to_the_rest() {
    run_call(budget(), [ok(80), Step::fail_as(Class::Ignored)])
        .await
        .assert_succeeded(&[0, 50], 80);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_an_inner_stack_exhausts_does_not_cancel_the_other_copies() {
    let once = three_attempt_budget().max_attempts(1).build().unwrap();
    let (inner, script) = create_service(once, [ok(200), fail(0)]);
    call(&create_layer(budget()).layer(inner)).await.unwrap();
    assert_eq!(get_call_millis(&script), [0, 50]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_waits_for_readiness_while_the_first_attempt_continues() {
    let unready = |millis| ok(5).unready_for(ms(millis));
    run_call(budget(), [Step::hang(), unready(30)]).await.assert_succeeded(&[0, 80], 85);
    run_call(budget(), [ok(70), unready(30)]).await.assert_succeeded(&[0], 70);
    let run = run_call(budget(), [Step::hang(), unready(5000)]).await;
    run.assert_failed(ErrorKind::DeadlineExceeded, &[0], 1000);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_fails_readiness_does_not_affect_the_first_attempt() {
    run_call(budget(), [ok(200), Step::die()]).await.assert_succeeded(&[0], 200);
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_limit_of_one_admits_no_copy_and_gets_its_permit_back() {
    let script = Script::new([ok(200), fail(200), ok(0)]);
    let service = create_layer(budget()).layer(ConcurrencyLimit::new(script.clone(), 1));
    for _ in 0..3 {
        call(&service).await.unwrap();
    }
    assert_eq!(get_call_millis(&script), [0, 200, 500, 500]);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_above_counts_one_call() {
    let (breaker, (service, script)) = (breaker(), create_service(budget(), [fail(200)]));
    let service = CircuitBreakerLayer::new(breaker.clone()).layer(service);
    call(&service).await.unwrap_err();
    assert_eq!((script.calls(), breaker.snapshot().failure_count), (3, 1));
    script.set([Step::hang(), Step::hang(), ok(0)]);
    call(&service).await.unwrap();
    assert_eq!((script.calls(), breaker.snapshot().failure_count), (6, 0));
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_opens_stops_further_copies() {
    let (breaker, (service, script)) = (breaker(), create_service(budget(), [ok(200)]));
    let call = tokio::spawn(call(&CircuitBreakerLayer::new(breaker.clone()).layer(service)));
    sleep(ms(70)).await;
    breaker.force_open();
    call.await.unwrap().unwrap();
    assert_eq!(get_call_millis(&script), [0, 50]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_is_not_hedged() {
    let (breaker, (service, script)) = (breaker(), create_service(budget(), [ok(200)]));
    (0..3).for_each(|_| breaker.try_acquire().unwrap().record(Class::Transient));
    sleep(secs(10)).await;
    call(&CircuitBreakerLayer::new(breaker).layer(service)).await.unwrap();
    assert_eq!(script.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_must_not_be_repeated_is_not_hedged() {
    let (script, start) = (Script::new([ok(200)]), Instant::now());
    call(&create_layer(budget()).clone_request(|(): &()| None).layer(script.clone()))
        .await
        .unwrap();
    assert_eq!((script.calls(), start.elapsed()), (1, ms(200)));
}
