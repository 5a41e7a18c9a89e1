//! The restart hook: slow, failing, hanging, panicking and abandoned.

use std::future::Ready;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::poll;
use tokio::time::{Instant, advance, timeout};
use tower::ServiceExt;
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::{BoxError, ErrorKind, EventKind, PolicyState, Restart};

use crate::common::{ms, secs};
use crate::support::{Fixture, parse_steps};

fn restarts(limit: u32) -> Restart {
    Restart::new(limit, ms(100))
}

/// A node that has crashed once, and whose next call runs `init`.
async fn due_for_restart(restart: Restart, init: Step<()>) -> Fixture {
    let node = Fixture::new(restart, parse_steps("FS"));
    node.init.set([init]);
    node.call_repeatedly(1).await;
    node.advance_past_suspension().await;
    node
}

#[tokio::test(start_paused = true)]
async fn an_init_that_fails_panics_or_hangs_uses_a_restart_without_calling_the_node() {
    for (init, takes, message) in [
        (Step::fail(), Duration::ZERO, "fault in call 1"),
        (Step::panic("boom"), Duration::ZERO, "boom"),
        (Step::hang(), secs(30), "timed out"),
    ] {
        let (node, start) = (due_for_restart(restarts(3), init).await, Instant::now());
        let error = node.call().await.unwrap_err();
        assert_eq!((error.kind(), error.retry_after()), (ErrorKind::Suppressed, Some(ms(200))));
        assert!(error.to_string().contains(message), "{error}");
        assert_eq!((start.elapsed(), error.attempts()), (takes, 0));
        assert_eq!((node.script.calls(), node.init.in_flight()), (1, 0));
        assert_eq!(node.handler.snapshot().restart_count, 2);

        node.init.set(parse_steps("S"));
        node.advance_past_suspension().await;
        assert_eq!(node.outcome().await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_last_init_is_fatal_and_gives_its_cause() {
    let node = due_for_restart(restarts(1), Step::fail()).await;
    let error = node.call().await.unwrap_err();
    assert_eq!((error.kind(), node.safe_state_count()), (ErrorKind::Stopped, 1));
    assert_eq!(error.downcast_ref().map(Fault::call), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_panics_before_it_returns_a_future_uses_a_restart() {
    let node = due_for_restart(restarts(1), Step::ok(())).await;
    node.handler.clone().on_restart(|| -> Ready<Result<(), BoxError>> { panic!("boom") });
    assert_eq!(node.outcome().await, Err(ErrorKind::Stopped));
}

#[tokio::test(start_paused = true)]
async fn time_spent_in_a_hanging_init_does_not_count_towards_forgive_after() {
    let restart = restarts(1).forgive_after(secs(10)).init_timeout(secs(20));
    let (node, start) = (due_for_restart(restart, Step::hang()).await, Instant::now());
    assert_eq!((node.outcome().await, start.elapsed()), (Err(ErrorKind::Stopped), secs(20)));
}

#[tokio::test(start_paused = true)]
async fn hooks_run_in_order_and_stop_at_the_first_failure() {
    let node = due_for_restart(restarts(3), Step::fail()).await;
    let second = Script::new(parse_steps("S"));
    let hook = second.clone();
    node.handler.clone().on_restart(move || hook.clone().oneshot(()));
    assert_eq!(node.outcome().await, Err(ErrorKind::Suppressed));

    node.init.set([Step::ok(()).after(secs(1))]);
    node.advance_past_suspension().await;
    assert_eq!(node.outcome().await, Ok(()));
    assert_eq!(second.call_times(), [ms(1_200)]);
}

#[tokio::test(start_paused = true)]
async fn one_call_runs_the_init_and_the_others_are_held_meanwhile() {
    let node = due_for_restart(restarts(3), Step::ok(()).after(secs(1))).await;
    let held = Err(ErrorKind::Suppressed);
    assert_eq!(join_all((0..3).map(|_| node.outcome())).await, [Ok(()), held, held]);
    assert_eq!((node.init.calls(), node.script.call_times()), (1, vec![ms(0), ms(1_100)]));
}

#[tokio::test(start_paused = true)]
async fn callers_with_short_timeouts_complete_one_init() {
    let node = due_for_restart(restarts(1), Step::ok(()).after(ms(1_000))).await;
    for _ in 0..3 {
        timeout(ms(300), node.call()).await.unwrap_err();
        assert!(node.handler.should_allow());
    }
    assert_eq!(timeout(ms(300), node.outcome()).await, Ok(Ok(())));
    assert_eq!((node.init.calls(), node.handler.state()), (1, PolicyState::Recovered));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_caller_does_not_renew_the_init_timeout() {
    let node = due_for_restart(restarts(1).init_timeout(secs(5)), Step::hang()).await;
    let start = Instant::now();
    timeout(secs(3), node.call()).await.unwrap_err();
    assert_eq!((node.outcome().await, start.elapsed()), (Err(ErrorKind::Stopped), secs(5)));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_never_polled_does_not_block_the_restart() {
    let node = due_for_restart(restarts(1), Step::ok(())).await;
    let mut service = node.service.clone();
    let _idle = tower::Service::call(ServiceExt::<()>::ready(&mut service).await.unwrap(), ());
    assert_eq!((node.outcome().await, node.init.calls()), (Ok(()), 1));
}

#[tokio::test(start_paused = true)]
async fn an_init_that_timed_out_unpolled_counts_once_and_does_not_continue_after_the_stop() {
    let node = due_for_restart(restarts(1), Step::ok(()).after(secs(1))).await;
    let power_on = Script::new(parse_steps("S"));
    let hook = power_on.clone();
    node.handler.clone().on_restart(move || hook.clone().oneshot(()));

    let mut neglected = Box::pin(node.outcome());
    assert!(poll!(&mut neglected).is_pending());
    advance(secs(30)).await;
    assert_eq!(node.outcome().await, Err(ErrorKind::Stopped));

    assert_eq!(neglected.await, Err(ErrorKind::Stopped));
    assert_eq!((power_on.calls(), node.handler.snapshot().total_failures), (0, 2));
    assert_eq!(node.events().last(), Some(&EventKind::Stopped));
}
