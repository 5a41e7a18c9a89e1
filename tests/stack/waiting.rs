//! Calls that are waiting, for readiness or for a retry, when a layer above changes its mind.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

const SECOND: Duration = Duration::from_secs(1);

fn never_ready() -> Step<u8> {
    Step::ok(1).unready_for(Duration::MAX)
}

fn create_retry_layer() -> RetryBudgetLayer {
    RetryBudgetLayer::new(
        RetryBudget::builder().deadline(5 * SECOND).backoff(SECOND).build().unwrap(),
    )
}

fn create_policy_layer(policy: FailurePolicy) -> FailurePolicyLayer {
    FailurePolicyLayer::new(FailureHandler::new("node", policy).unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_stopped_node_gets_no_retry_of_an_earlier_call() {
    let script = Script::new([Step::fail(), Step::panic("boom"), Step::ok(1)]);
    let breaker = CircuitBreakerLayer::new(CircuitBreaker::new("node", BreakerConfig::default()));
    let stack = (create_policy_layer(FailurePolicy::Fatal), breaker, create_retry_layer())
        .layer(script.clone());
    let (earlier, fatal) = tokio::join!(stack.clone().oneshot(()), stack.oneshot(()));
    assert_eq!([earlier, fatal].map(|result| result.unwrap_err().kind()), [ErrorKind::Stopped; 2]);
    assert_eq!(script.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_trip_wakes_a_caller_who_waits_for_readiness() {
    let breaker = CircuitBreaker::new("prices", BreakerConfig::default());
    let stack = CircuitBreakerLayer::new(breaker.clone()).layer(Script::new([never_ready()]));
    let waiter = tokio::spawn(stack.oneshot(()));
    sleep(SECOND).await;
    breaker.force_open();
    assert_eq!(waiter.await.unwrap().unwrap_err().kind(), ErrorKind::CircuitOpen);
}

#[tokio::test(start_paused = true)]
async fn a_hold_wakes_a_caller_who_waits_for_readiness() {
    let script = Script::new([Step::fail().after(SECOND), never_ready()]);
    let mut stack = create_policy_layer(FailurePolicy::restart(3, SECOND)).layer(script);
    let crash = ServiceExt::<()>::ready(&mut stack).await.unwrap().call(());
    let waiter = tokio::spawn(stack.oneshot(()));
    assert!(crash.await.is_err());
    assert_eq!(waiter.await.unwrap().unwrap_err().kind(), ErrorKind::Suppressed);
}

#[tokio::test(start_paused = true)]
async fn behind_a_keyed_breaker_the_deadline_covers_the_first_wait_for_readiness() {
    let breakers = CircuitBreakers::new("shards", BreakerConfig::default());
    let stack = (CircuitBreakerLayer::keyed(breakers, |key: &u8| *key), create_retry_layer());
    let start = Instant::now();
    let error = stack.layer(Script::new([never_ready()])).oneshot(7).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::DeadlineExceeded, 0));
    assert_eq!(start.elapsed(), 5 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_a_foreign_layer_wraps_is_not_masked() {
    let node =
        create_policy_layer(FailurePolicy::Fatal).layer(Script::new([Step::ok(1), Step::fail()]));
    let stack = LastGoodLayer::latest().layer(ServiceExt::<()>::map_err(node, io::Error::other));
    assert!(stack.clone().oneshot(()).await.is_ok());
    assert_eq!(stack.oneshot(()).await.unwrap_err().kind(), ErrorKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_is_not_polled_does_not_time_out() {
    let handler = FailureHandler::new("node", FailurePolicy::restart(1, Duration::ZERO)).unwrap();
    let handler = handler.on_restart(|| async {
        sleep(SECOND).await;
        sleep(SECOND).await;
        Ok(())
    });
    let stack = FailurePolicyLayer::new(handler).layer(Script::new([Step::fail(), Step::ok(1)]));
    assert!(stack.clone().oneshot(()).await.is_err());
    assert!(tokio::time::timeout(SECOND / 2, stack.clone().oneshot(())).await.is_err());
    sleep(3600 * SECOND).await;
    assert_eq!(stack.oneshot(()).await.unwrap(), 1);
}

#[test]
fn a_key_that_opens_while_it_is_being_evicted_stays_open() {
    let breakers = CircuitBreakers::with_capacity("shards", BreakerConfig::default(), 8).unwrap();
    std::thread::scope(|threads| {
        let flood = threads.spawn(|| {
            (1..50_000).for_each(|key| breakers.try_acquire(key).unwrap().record(Class::Transient));
        });
        while !flood.is_finished() {
            breakers.force_open(&0);
            assert_eq!(breakers.state(&0), CircuitState::Open);
            breakers.reset(&0);
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_a_restarted_service_is_not_made_once_the_node_has_stopped() {
    let layer = create_policy_layer(FailurePolicy::restart(1, Duration::ZERO));
    let crash = || layer.layer(Script::<u8>::new([Step::fail()])).oneshot(());
    crash().await.unwrap_err();
    let script = Script::new([Step::ok(1).unready_for(2 * SECOND)]);
    let waiter = tokio::spawn(layer.layer(script.clone()).oneshot(()));
    sleep(SECOND).await;
    assert_eq!(crash().await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(waiter.await.unwrap().unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(script.calls(), 0);
}
