//! `skip`, and what counts as a failure.

use futures_util::future::join_all;
use tokio::time::{advance, timeout};
use tower::{Layer, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{Class, ErrorKind, EventKind, FailurePolicy, FailurePolicyLayer, PolicyState};

use crate::common::{ms, secs};
use crate::support::{Fixture, parse_steps};

const SKIP: FailurePolicy = FailurePolicy::skip(3, secs(30));

fn get_state_and_count(node: &Fixture) -> (PolicyState, u32) {
    let snapshot = node.handler.snapshot();
    (snapshot.state, snapshot.failure_count)
}

#[tokio::test(start_paused = true)]
async fn each_third_failure_in_a_row_suppresses_for_the_cooldown() {
    use PolicyState::{Active, Suppressed};
    let node = Fixture::new(SKIP, parse_steps("F"));
    for round in 1..=2 {
        for expected in [(Active, 1), (Active, 2), (Suppressed, 0)] {
            assert_eq!(node.outcome().await, Err(ErrorKind::Inner));
            assert_eq!(get_state_and_count(&node), expected);
        }
        advance(ms(29_999)).await;
        assert_eq!(node.outcome().await, Err(ErrorKind::Suppressed));
        assert_eq!((node.script.calls(), node.handler.should_allow()), (3 * round, false));
        advance(ms(1)).await;
        assert_eq!((get_state_and_count(&node), node.handler.should_allow()), ((Active, 0), true));
    }
    assert_eq!((node.init.calls(), node.safe_state_count()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_success_zeroes_the_count() {
    let node = Fixture::new(SKIP, parse_steps("FFFFFSFF"));
    node.call_repeatedly(3).await;
    node.advance_past_suspension().await;
    node.call_repeatedly(5).await;
    assert_eq!(get_state_and_count(&node), (PolicyState::Active, 2));
    assert_eq!(node.handler.snapshot().total_failures, 7);
}

#[tokio::test(start_paused = true)]
async fn a_held_call_names_the_node_and_the_time_left() {
    let node = Fixture::new(SKIP, parse_steps("F"));
    node.call_repeatedly(3).await;
    advance(secs(10)).await;
    let error = node.call().await.unwrap_err();
    assert_eq!(error.retry_after(), Some(secs(20)));
    assert_eq!((error.class(), error.attempts()), (Class::Ignored, 0));
    assert!(error.to_string().contains("camera"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn all_calls_resume_at_once_without_a_probe() {
    let node = Fixture::new(SKIP, parse_steps("F"));
    node.call_repeatedly(3).await;
    node.advance_past_suspension().await;
    node.script.set([Step::ok(()).after(secs(1))]);
    assert_eq!(join_all((0..10).map(|_| node.outcome())).await, [Ok(()); 10]);

    use EventKind::{Failed, Resumed, Suppressed};
    assert_eq!(node.events(), [Failed, Failed, Failed, Suppressed { hold: secs(30) }, Resumed]);
}

#[tokio::test(start_paused = true)]
async fn late_results_neither_end_nor_extend_a_hold() {
    let slow = [Step::ok(()).after(secs(1)), Step::fail().after(secs(9)), Step::fail()];
    let node = Fixture::new(FailurePolicy::skip(1, secs(30)), slow);
    join_all((0..3).map(|_| node.call())).await;
    assert_eq!(node.handler.snapshot().retry_after, Some(secs(21)));
}

#[tokio::test(start_paused = true)]
async fn each_class_moves_the_count_in_its_own_way() {
    use Class::{Declined, Ignored, Permanent, Throttled, Transient};
    for (class, count) in
        [(Transient, 2), (Permanent, 2), (Throttled, 1), (Ignored, 1), (Declined, 0)]
    {
        let node = Fixture::new(SKIP, [Step::fail(), Step::fail_as(class)]);
        node.call_repeatedly(1).await;
        assert_eq!(node.call().await.unwrap_err().class(), class);
        assert_eq!(get_state_and_count(&node), (PolicyState::Active, count), "{class:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_is_no_verdict() {
    let node = Fixture::new(SKIP, [Step::fail(), Step::hang()]);
    node.call_repeatedly(1).await;
    timeout(secs(60), node.call()).await.unwrap_err();
    assert_eq!(get_state_and_count(&node), (PolicyState::Active, 1));
}

#[tokio::test(start_paused = true)]
async fn responses_classified_as_failures_count_and_still_reach_the_caller() {
    let handler = Fixture::new(SKIP, parse_steps("S")).handler;
    let service = FailurePolicyLayer::new(handler.clone())
        .classify_response(|_: &u16| Class::Transient)
        .layer(Script::new([Step::ok(503_u16)]));
    for _ in 0..3 {
        assert_eq!(service.clone().oneshot(()).await.unwrap(), 503);
    }
    assert_eq!(handler.state(), PolicyState::Suppressed);
}

#[tokio::test(start_paused = true)]
async fn services_that_are_given_one_handler_share_its_hold() {
    let node = Fixture::new(SKIP, parse_steps("F"));
    let other = FailurePolicyLayer::new(node.handler.clone()).layer(Script::new(parse_steps("S")));
    node.call_repeatedly(3).await;
    assert_eq!(other.oneshot(()).await.unwrap_err().kind(), ErrorKind::Suppressed);
}
