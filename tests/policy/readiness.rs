//! Services that are unready, or that fail or panic in `poll_ready`.

use std::future::Ready;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_ballast::testing::{Fault, Step};
use tower_ballast::{ErrorKind, FailurePolicy, FailurePolicyLayer, LastGoodLayer, PolicyState};

use crate::common::{ms, secs};
use crate::support::{Fixture, parse_steps};

async fn ready<S: Service<(), Error: std::fmt::Debug>>(service: S) -> S {
    service.ready_oneshot().await.unwrap()
}

#[derive(Clone)]
struct PanicsInPollReady;

impl Service<()> for PanicsInPollReady {
    type Response = ();
    type Error = Fault;
    type Future = Ready<Result<(), Fault>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        panic!("boom")
    }

    fn call(&mut self, (): ()) -> Self::Future {
        std::future::ready(Ok(()))
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_node_is_ready_when_its_service_is() {
    let node = Fixture::new(FailurePolicy::Fatal, [Step::ok(()).unready_for(secs(2))]);
    assert!(ready(node.service.clone()).now_or_never().is_none());
    assert_eq!((node.outcome().await, node.script.call_times()), (Ok(()), vec![secs(2)]));
}

#[tokio::test(start_paused = true)]
async fn a_held_node_rejects_at_once_from_the_response_future() {
    let plan = [Step::fail(), Step::ok(()).unready_for(Duration::MAX)];
    let node = Fixture::new(FailurePolicy::skip(1, secs(30)), plan);
    node.call_repeatedly(1).await;
    let mut service = ready(node.service.clone()).now_or_never().unwrap();
    assert_eq!(service.call(()).now_or_never().unwrap().unwrap_err().kind(), ErrorKind::Suppressed);
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_ends_between_readiness_and_the_call_keeps_the_contract() {
    let plan = [Step::fail(), Step::ok(()).unready_for(secs(1))];
    let node = Fixture::new(FailurePolicy::skip(1, secs(30)), plan);
    node.call_repeatedly(1).await;
    let mut service = ready(node.service.clone()).await;
    node.advance_past_suspension().await;
    service.call(()).await.unwrap();
    assert_eq!(node.script.call_times(), [secs(0), secs(31)]);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_gives_back_the_permit_that_it_had_reserved() {
    let node = Fixture::new(FailurePolicy::skip(1, secs(30)), parse_steps("F"));
    let limited = ConcurrencyLimit::new(node.script.clone(), 1);
    let layer = FailurePolicyLayer::new(node.handler.clone());
    let mut holder = ready(layer.layer(limited.clone())).await;
    node.call_repeatedly(1).await;
    assert_eq!(holder.call(()).await.unwrap_err().kind(), ErrorKind::Suppressed);
    assert!(ready(limited).now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_readiness_error_is_counted_and_passed_on_if_the_policy_cannot_rebuild_the_service() {
    for policy in [FailurePolicy::Ignore, FailurePolicy::skip(3, secs(1))] {
        let node = Fixture::new(policy, [Step::die()]);
        let error = ServiceExt::<()>::ready_oneshot(node.service.clone()).await.unwrap_err();
        assert!(error.downcast_ref::<Fault>().is_some());
        assert_eq!(node.handler.snapshot().total_failures, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn under_restart_a_readiness_error_comes_from_the_call_and_the_service_is_rebuilt() {
    let node = Fixture::new(FailurePolicy::restart(1, ms(100)), [Step::die(), Step::ok(())]);
    let mut service = ready(ready(node.service.clone()).await).await;
    assert!(service.call(()).await.unwrap_err().downcast_ref::<Fault>().is_some());
    assert_eq!(node.handler.snapshot().total_failures, 1);
    node.advance_past_suspension().await;
    service.oneshot(()).await.unwrap();
    assert_eq!(node.handler.state(), PolicyState::Recovered);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_readiness_error_is_not_masked_behind_a_buffer() {
    let node = Fixture::new(FailurePolicy::Fatal, [Step::ok(()), Step::die()]);
    let stack = ServiceBuilder::new()
        .layer(LastGoodLayer::latest())
        .buffer(1)
        .service(node.service.clone());
    stack.clone().oneshot(()).await.unwrap();
    for _ in 0..2 {
        assert_eq!(stack.clone().oneshot(()).await.unwrap_err().kind(), ErrorKind::Stopped);
    }
    assert_eq!(node.safe_state_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_readiness_comes_from_the_call_and_counts_once() {
    for (policy, expected) in [
        (FailurePolicy::Ignore, ErrorKind::Panicked),
        (FailurePolicy::restart(1, ms(100)), ErrorKind::Panicked),
        (FailurePolicy::Fatal, ErrorKind::Stopped),
    ] {
        let handler = Fixture::new(policy, parse_steps("S")).handler;
        let service = FailurePolicyLayer::new(handler.clone()).layer(PanicsInPollReady);
        let error = ready(service).await.call(()).await.unwrap_err();
        assert_eq!((error.kind(), handler.snapshot().total_failures), (expected, 1));
        assert!(error.to_string().ends_with("boom"), "{error}");
    }
}
