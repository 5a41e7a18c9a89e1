//! `Ignore`, and panics wherever they arise.

use std::future::Ready;

use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::testing::{Fault, Step};
use tower_ballast::{Class, ErrorKind, EventKind, FailurePolicy, FailurePolicyLayer, PolicyState};

use crate::common::secs;
use crate::support::{Fixture, parse_steps};

#[tokio::test(start_paused = true)]
async fn a_thousand_panics_are_all_called_and_all_counted() {
    assert_eq!(FailurePolicy::default(), FailurePolicy::Ignore);
    let node = Fixture::new(FailurePolicy::Ignore, [Step::panic("boom")]);
    for _ in 0..1_000 {
        assert_eq!(node.outcome().await, Err(ErrorKind::Panicked));
    }
    let snapshot = node.handler.snapshot();
    assert_eq!((snapshot.state, snapshot.total_failures), (PolicyState::Active, 1_000));
    assert_eq!((node.script.calls(), node.events()), (1_000, vec![EventKind::Failed; 1_000]));
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_permanent_and_names_the_node_and_the_message() {
    let error =
        Fixture::new(FailurePolicy::Ignore, [Step::panic("boom")]).call().await.unwrap_err();
    assert_eq!((error.class(), error.attempts()), (Class::Permanent, 1));
    assert_eq!(error.to_string(), "`camera` panicked: boom");
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_call_itself_is_a_failure_whatever_it_carries() {
    let handler = Fixture::new(FailurePolicy::skip(1, secs(1)), parse_steps("S")).handler;
    let crash = service_fn(|()| -> Ready<Result<(), Fault>> { std::panic::panic_any(7) });
    let error =
        FailurePolicyLayer::new(handler.clone()).layer(crash).oneshot(()).await.unwrap_err();
    assert_eq!((error.kind(), handler.state()), (ErrorKind::Panicked, PolicyState::Suppressed));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_classifier_is_a_failure() {
    let node = Fixture::new(FailurePolicy::skip(2, secs(1)), parse_steps("SF"));
    let service = FailurePolicyLayer::new(node.handler.clone())
        .classify_error(|_: &Fault| -> Class { panic!("error hook") })
        .classify_response(|(): &()| -> Class { panic!("response hook") })
        .layer(node.script.clone());
    for expected in [ErrorKind::Panicked, ErrorKind::Panicked, ErrorKind::Suppressed] {
        assert_eq!(service.clone().oneshot(()).await.unwrap_err().kind(), expected);
    }
}
