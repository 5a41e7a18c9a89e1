//! Permanent stops.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use futures_util::{FutureExt, poll};
use tokio::time::advance;
use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::testing::{Fault, Step};
use tower_ballast::{
    ErrorKind, EventKind, FailureHandler, FailurePolicy, FailurePolicyLayer, LastGoodLayer,
    PolicyState, RetryBudget, RetryBudgetLayer,
};

use crate::common::{ms, secs};
use crate::support::{Fixture, parse_steps};

fn fatal_policies() -> [FailurePolicy; 2] {
    [FailurePolicy::Fatal, FailurePolicy::restart(0, ms(100))]
}

#[tokio::test(start_paused = true)]
async fn one_failure_stops_the_node_permanently() {
    for (policy, state) in
        fatal_policies().into_iter().zip([PolicyState::Armed, PolicyState::Healthy])
    {
        let node = Fixture::new(policy, parse_steps("SFS"));
        assert_eq!((node.outcome().await, node.handler.state()), (Ok(()), state));

        let error = node.call().await.unwrap_err();
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::Stopped, 1));
        assert_eq!(error.downcast_ref().map(Fault::call), Some(2));
        assert!(error.to_string().contains("camera"), "{error}");

        advance(secs(86_400)).await;
        let error = node.call().await.unwrap_err();
        assert_eq!((error.kind(), error.retry_after()), (ErrorKind::Stopped, None));
        assert_eq!((node.script.calls(), node.init.calls(), node.safe_state_count()), (2, 0, 1));
        assert_eq!(node.events(), [EventKind::Failed, EventKind::Stopped]);
        assert!(!node.handler.should_allow());
    }
}

#[tokio::test(start_paused = true)]
async fn retry_and_last_good_do_not_hide_the_stop() {
    for policy in fatal_policies() {
        let node = Fixture::new(policy, parse_steps("SFS"));
        let stack = ServiceBuilder::new()
            .layer(LastGoodLayer::latest().or_value(()))
            .layer(RetryBudgetLayer::new(RetryBudget::default()))
            .service(node.service.clone());
        stack.clone().oneshot(()).await.unwrap();
        for _ in 0..2 {
            assert_eq!(stack.clone().oneshot(()).await.unwrap_err().kind(), ErrorKind::Stopped);
        }
        assert_eq!(node.script.calls(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_failures_all_get_stopped_and_enter_the_safe_state_once() {
    let node = Fixture::new(FailurePolicy::Fatal, [Step::fail().after(ms(5))]);
    assert_eq!(join_all((0..10).map(|_| node.outcome())).await, [Err(ErrorKind::Stopped); 10]);
    assert_eq!((node.script.calls(), node.safe_state_count()), (10, 1));
}

#[tokio::test(start_paused = true)]
async fn waiters_are_notified_of_the_stop_only_after_the_safe_state() {
    let node = Fixture::new(FailurePolicy::restart(1, ms(100)), parse_steps("F"));
    let (handler, seen) = (node.handler.clone(), Arc::new(Mutex::new(None)));
    let record = seen.clone();
    node.handler.clone().on_safe_state(move || {
        *record.lock().unwrap() = Some((handler.state(), handler.stopped().now_or_never()));
    });
    let mut waiter = Box::pin(node.handler.stopped());
    node.call_repeatedly(1).await;
    assert!(poll!(&mut waiter).is_pending());

    node.advance_past_suspension().await;
    node.call_repeatedly(1).await;
    assert_eq!(*seen.lock().unwrap(), Some((PolicyState::Stopped, None)));
    assert!(poll!(waiter).is_ready());
    assert_eq!(node.handler.stopped().now_or_never(), Some(()));
}

#[tokio::test(start_paused = true)]
async fn panicking_hooks_and_listeners_affect_neither_the_stop_nor_other_nodes() {
    let bystander = Fixture::new(FailurePolicy::Fatal, parse_steps("S"));
    let reached = Arc::new(Mutex::new(Vec::new()));
    let (by_hook, by_listener) = (reached.clone(), reached.clone());
    let handler = FailureHandler::new("drive", FailurePolicy::Fatal)
        .unwrap()
        .on_safe_state(|| panic!("first hook"))
        .on_safe_state(move || by_hook.lock().unwrap().push("hook".to_owned()));
    handler.subscribe(|_| panic!("first listener"));
    handler.subscribe(move |event| {
        let line = format!("{} {:?}: {}", event.name, event.kind, event.error.unwrap());
        by_listener.lock().unwrap().push(line);
    });
    let drive = ServiceBuilder::new()
        .layer(FailurePolicyLayer::new(handler.clone()))
        .service_fn(|()| async { Err::<(), _>("stalled") });

    assert_eq!(drive.oneshot(()).await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(
        *reached.lock().unwrap(),
        ["hook", "drive Failed: stalled", "drive Stopped: stalled"]
    );
    assert_eq!(handler.stopped().now_or_never(), Some(()));
    assert_eq!(bystander.outcome().await, Ok(()));
}
