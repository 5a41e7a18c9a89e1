//! Restarting a plain service by building a new one.

use tokio::time::advance;
use tower::{Layer, Service, ServiceExt};
use tower_ballast::policy::Rebuild;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{AnyResponse, ErrorKind, FailureHandler, FailurePolicy, FailurePolicyLayer};

use crate::common::ms;

type Worker = Script<&'static str>;

/// A layer whose factory takes the given steps.
fn rebuilding(
    builds: impl IntoIterator<Item = Step<Worker>>,
) -> FailurePolicyLayer<AnyResponse, Rebuild<Worker>> {
    let handler = FailureHandler::new("worker", FailurePolicy::restart(3, ms(100))).unwrap();
    let factory = Script::new(builds);
    FailurePolicyLayer::new(handler).rebuild_with(move || factory.clone().oneshot(()))
}

fn builds(name: &'static str) -> Step<Worker> {
    Step::ok(Script::new([Step::ok(name), Step::ok(name), Step::ok(name), Step::panic("worn out")]))
}

#[tokio::test(start_paused = true)]
async fn each_restart_replaces_the_service_in_all_clones() {
    let layer = rebuilding([builds("second"), builds("third")]);
    let first = Script::new([Step::panic("boom")]);
    let service = layer.layer(first.clone());
    let mut kept = service.clone();
    for (hold, name) in [(100, "second"), (200, "third")] {
        assert_eq!(service.clone().oneshot(()).await.unwrap_err().kind(), ErrorKind::Panicked);
        advance(ms(hold)).await;
        assert_eq!(service.clone().oneshot(()).await.unwrap(), name);
        assert_eq!((&mut kept).oneshot(()).await.unwrap(), name);
        assert_eq!(layer.layer(first.clone()).oneshot(()).await.unwrap(), name);
    }
    assert_eq!(first.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_clone_that_was_ready_before_the_crash_calls_the_new_service() {
    let service = rebuilding([builds("second")]).layer(Script::new([Step::fail()]));
    let mut early = ServiceExt::<()>::ready_oneshot(service.clone()).await.unwrap();
    service.clone().oneshot(()).await.unwrap_err();
    advance(ms(100)).await;
    service.oneshot(()).await.unwrap();
    assert_eq!(early.call(()).await.unwrap(), "second");
}

#[tokio::test(start_paused = true)]
async fn a_failed_build_uses_a_restart() {
    let service = rebuilding([Step::fail(), builds("second")]).layer(Script::new([Step::fail()]));
    service.clone().oneshot(()).await.unwrap_err();
    advance(ms(100)).await;
    assert_eq!(service.clone().oneshot(()).await.unwrap_err().retry_after(), Some(ms(200)));
    advance(ms(200)).await;
    assert_eq!(service.oneshot(()).await.unwrap(), "second");
}

#[tokio::test(start_paused = true)]
async fn a_dead_service_is_replaced_by_one_that_is_slow_to_become_ready() {
    let second = Script::new([Step::ok("second").unready_for(ms(50))]);
    let mut service = rebuilding([Step::ok(second.clone())]).layer(Script::new([Step::die()]));
    (&mut service).oneshot(()).await.unwrap_err();
    advance(ms(100)).await;
    assert_eq!(service.oneshot(()).await.unwrap(), "second");
    assert_eq!(second.call_times(), [ms(150)]);
}
