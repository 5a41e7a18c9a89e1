//! What a breaker does to the retry layer beneath it.

use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::CircuitState::{Closed, Open};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{
    BreakerConfig, BreakerService, CircuitBreaker, CircuitBreakerLayer, CircuitBreakers, Class,
    ErrorKind, EventKind, GiveUpReason, RetryBudget, RetryBudgetLayer, RetryService,
};

use crate::common::{
    EventRecorder, call, get_call_millis, get_failed_call, ms, secs, three_attempt_budget,
    threshold_3_config,
};
use crate::support::Fixture;

fn retry() -> RetryBudgetLayer {
    RetryBudgetLayer::new(three_attempt_budget().build().unwrap())
}

fn stack<S: Clone>(breaker: &CircuitBreaker, service: S) -> BreakerService<RetryService<S>> {
    (CircuitBreakerLayer::new(breaker.clone()), retry()).layer(service)
}

fn closed() -> CircuitBreaker {
    Fixture::new(threshold_3_config()).breaker
}

async fn half_open() -> CircuitBreaker {
    let breaker = Fixture::tripped(threshold_3_config()).await.breaker;
    sleep(secs(10)).await;
    breaker
}

fn failing() -> Script<()> {
    Script::new([Step::fail()])
}

#[tokio::test(start_paused = true)]
async fn a_probe_gets_one_attempt() {
    let (breaker, script, retry, events) =
        (half_open().await, failing(), retry(), EventRecorder::default());
    retry.subscribe(events.listener());
    let service = (CircuitBreakerLayer::new(breaker.clone()), retry).layer(script.clone());
    assert_eq!(call(&service).await.unwrap_err().kind(), ErrorKind::Exhausted);
    assert_eq!((script.calls(), breaker.state()), (1, Open));
    assert_eq!(events.kinds(), [EventKind::GaveUp { attempts: 1, reason: GiveUpReason::Breaker }]);
}

#[tokio::test(start_paused = true)]
async fn calls_in_their_backoff_when_it_opens_fail_with_their_last_failure() {
    let (fixture, script, start) = (Fixture::new(threshold_3_config()), failing(), Instant::now());
    let service = stack(&fixture.breaker, script.clone());
    let waiting = [(); 3].map(|()| tokio::spawn(call(&service)));
    sleep(ms(50)).await;
    fixture.run_calls("FFF").await;
    for (call, number) in waiting.into_iter().zip(1..) {
        let error = call.await.unwrap().unwrap_err();
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::Exhausted, 1));
        assert_eq!(get_failed_call(&error), Some(number));
    }
    assert_eq!(get_call_millis(&script), [0, 0, 0]);
    assert!(start.elapsed() <= ms(100));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_stopped_in_its_backoff_returns_its_last_response() {
    let (breaker, script) = (closed(), Script::new([503, 200].map(Step::ok)));
    let retry = retry().classify_response(|_: &u16| Class::Transient);
    let service = (CircuitBreakerLayer::new(breaker.clone()), retry).layer(script);
    let waiting = tokio::spawn(call(&service));
    sleep(ms(50)).await;
    breaker.force_open();
    assert_eq!(waiting.await.unwrap().unwrap(), 503);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_in_flight_when_it_opens_is_finished_but_not_repeated() {
    for (final_step, succeeds) in [(Step::ok(()), true), (Step::fail(), false)] {
        let (breaker, script) = (closed(), Script::new([final_step.after(secs(1))]));
        let under_way = tokio::spawn(call(&stack(&breaker, script.clone())));
        sleep(ms(50)).await;
        breaker.force_open();
        assert_eq!((under_way.await.unwrap().is_ok(), script.calls()), (succeeds, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn retries_return_once_it_has_closed() {
    let service = stack(&half_open().await, Script::new([Step::ok(()), Step::fail()]));
    call(&service).await.unwrap();
    assert_eq!(call(&service).await.unwrap_err().attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_stack_that_a_probe_calls_keeps_its_retries() {
    let script = Script::new([Step::fail(), Step::fail(), Step::ok(())]);
    let (breaker, other) = (half_open().await, retry().layer(script.clone()));
    call(&stack(&breaker, service_fn(|()| call(&other)))).await.unwrap();
    assert_eq!((script.calls(), breaker.state()), (3, Closed));
}

#[tokio::test(start_paused = true)]
async fn a_stack_with_its_own_breaker_keeps_its_retries_beneath_a_bare_breaker() {
    let other = stack(&closed(), failing());
    let service = CircuitBreakerLayer::new(half_open().await).layer(service_fn(|()| call(&other)));
    assert_eq!(call(&service).await.unwrap_err().attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_probe_gets_one_attempt_through_a_second_breaker_of_its_stack() {
    let service = CircuitBreakerLayer::new(half_open().await).layer(stack(&closed(), failing()));
    assert_eq!(call(&service).await.unwrap_err().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_probe_gets_one_attempt_through_a_second_breaker_that_was_slow_to_be_ready() {
    let shards = CircuitBreakers::new("shards", threshold_3_config().build().unwrap());
    for _ in 0..3 {
        shards.try_acquire(()).unwrap().record(Class::Transient);
    }
    sleep(secs(10)).await;
    let script = Script::<()>::new([Step::fail().unready_for(ms(5))]);
    let service = CircuitBreakerLayer::keyed(shards, |(): &()| ()).layer(stack(&closed(), script));
    assert_eq!(call(&service).await.unwrap_err().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_beside_a_probe_on_the_same_task_keeps_its_retries() {
    let probed = stack(&half_open().await, Script::new([Step::ok(()).after(secs(1))]));
    let (probe, beside) = tokio::join!(call(&probed), call(&retry().layer(failing())));
    probe.unwrap();
    assert_eq!(beside.unwrap_err().attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_slow_probe_is_not_cancelled_by_the_network_budget() {
    let (breaker, script) = (half_open().await, Script::new([Step::ok(()).after(secs(11))]));
    let retry = RetryBudgetLayer::new(RetryBudget::network());
    call(&(CircuitBreakerLayer::new(breaker.clone()), retry).layer(script.clone())).await.unwrap();
    assert_eq!((script.calls(), breaker.state()), (1, Closed));
}

#[tokio::test(start_paused = true)]
async fn an_observing_breaker_stops_no_retries() {
    let breaker = Fixture::tripped(threshold_3_config().observe_only(true)).await.breaker;
    for pause in [0, 10] {
        sleep(secs(pause)).await;
        assert_eq!(call(&stack(&breaker, failing())).await.unwrap_err().attempts(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyed_breaker_stops_only_the_retries_of_its_key() {
    let shards = CircuitBreakers::new("shards", BreakerConfig::default());
    let by_shard = CircuitBreakerLayer::keyed(shards.clone(), |shard: &char| *shard);
    let service = (by_shard, retry()).layer(failing());
    let [a, b] = ['a', 'b'].map(|shard| tokio::spawn(service.clone().oneshot(shard)));
    sleep(ms(50)).await;
    shards.force_open(&'a');
    assert_eq!(a.await.unwrap().unwrap_err().attempts(), 1);
    assert_eq!(b.await.unwrap().unwrap_err().attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_probe_gets_one_attempt_through_two_more_breakers_of_its_stack() {
    let layers = [half_open().await, closed()].map(CircuitBreakerLayer::new);
    let service = <(_, _)>::from(layers).layer(stack(&closed(), failing()));
    assert_eq!(call(&service).await.unwrap_err().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_after_a_probe_on_the_same_thread_keeps_its_retries() {
    call(&CircuitBreakerLayer::new(half_open().await).layer(failing())).await.unwrap_err();
    assert_eq!(call(&retry().layer(failing())).await.unwrap_err().attempts(), 3);
}
