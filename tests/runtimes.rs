//! Shared timers and per-thread state, across threads and runtimes and after their ends.

use std::cell::RefCell;
use std::future::pending;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all, poll_immediate};
use tokio::runtime::{Builder, Runtime};
use tokio::task::yield_now;
use tokio::time::{Instant, timeout};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ballast::*;

const SHORT_TIMEOUT: Duration = Duration::from_millis(20);
const PERIOD: Duration = Duration::from_secs(5);
const HOUR: Duration = Duration::from_secs(3600);

type Call = BoxFuture<'static, Result<(), Error>>;

fn create_paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn create_real_time_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

fn retry(deadline: Duration) -> RetryBudgetLayer {
    RetryBudgetLayer::new(
        RetryBudget::builder().max_attempts(1).deadline(deadline).build().unwrap(),
    )
}

/// A call that only its deadline ends. That runs from the first poll.
fn hang(deadline: Duration) -> Call {
    Box::pin(retry(deadline).layer(service_fn(|()| pending::<Result<(), BoxError>>())).oneshot(()))
}

/// A call that has begun to wait, and so holds a timer.
async fn start_pending_call(deadline: Duration) -> Call {
    let mut call = hang(deadline);
    match poll_immediate(&mut call).await {
        None => call,
        // In real time, a busy machine can let a brief deadline pass at once.
        Some(outcome) => Box::pin(async { outcome }),
    }
}

/// Leaves idle timers with this thread.
async fn leave_timers(deadline: Duration) {
    drop(join_all([(); 3].map(|()| start_pending_call(deadline))).await);
}

/// How long `call` takes to reach its deadline, on the clock of the present runtime.
async fn time_out(call: Call) -> Duration {
    let start = Instant::now();
    // The outer timeout is polled first, so that its wake-up cannot mask a lost wake-up.
    tokio::select! {
        biased;
        () = tokio::time::sleep(3 * PERIOD) => panic!("it hangs"),
        outcome = call => assert_eq!(outcome.unwrap_err().kind(), ErrorKind::DeadlineExceeded),
    }
    start.elapsed()
}

/// Counts its wakers by its `Arc`.
struct Task;

#[expect(clippy::manual_noop_waker, reason = "its references are counted")]
impl Wake for Task {
    fn wake(self: Arc<Self>) {}
}

fn poll_as<F: Future + Unpin>(task: &Arc<Task>, future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(&Waker::from(task.clone())))
}

/// A runtime, and a count that is above 1 for as long as anything holds on to its resources.
fn create_tracked_runtime() -> (Runtime, Arc<()>) {
    let count = Arc::new(());
    let held = count.clone();
    let hook = move || _ = &held;
    (Builder::new_current_thread().enable_time().on_thread_park(hook).build().unwrap(), count)
}

#[test]
fn a_paused_and_a_real_runtime_take_turns_on_one_thread() {
    let (paused, real) = (create_paused_runtime(), create_real_time_runtime());
    for left_at in [SHORT_TIMEOUT / 2, HOUR] {
        real.block_on(leave_timers(left_at));
        assert_eq!(paused.block_on(time_out(hang(PERIOD))), PERIOD);
        paused.block_on(leave_timers(left_at));
        assert!(real.block_on(time_out(hang(SHORT_TIMEOUT))) >= SHORT_TIMEOUT);
    }
}

#[test]
fn runtimes_on_several_threads_share_a_service_and_keep_their_own_time() {
    let service = retry(SHORT_TIMEOUT).layer(service_fn(|()| pending::<Result<(), BoxError>>()));
    thread::scope(|scope| {
        for (runtime, calls, longest) in [
            (create_paused_runtime(), 500, SHORT_TIMEOUT),
            (create_paused_runtime(), 500, SHORT_TIMEOUT),
            (create_real_time_runtime(), 3, HOUR),
        ] {
            let service = &service;
            scope.spawn(move || {
                for _ in 0..calls {
                    runtime.block_on(leave_timers(SHORT_TIMEOUT / 2));
                    let took = runtime.block_on(time_out(Box::pin(service.clone().oneshot(()))));
                    assert!((SHORT_TIMEOUT..=longest).contains(&took), "{took:?}");
                }
            });
        }
    });
}

#[test]
fn a_timer_that_is_dropped_in_another_runtime_is_not_used_there() {
    let (idle, busy) = (create_paused_runtime(), create_paused_runtime());
    let foreign = idle.block_on(start_pending_call(SHORT_TIMEOUT));
    busy.block_on(async {
        leave_timers(SHORT_TIMEOUT).await;
        drop(foreign);
        let calls = [(); 5].map(|()| time_out(hang(PERIOD)));
        assert_eq!(join_all(calls).await, [PERIOD; 5]);
    });
}

#[test]
fn a_call_that_moves_to_another_thread_keeps_its_deadline() {
    let runtime = create_paused_runtime();
    let call = runtime.block_on(start_pending_call(PERIOD));
    let took = thread::scope(|scope| scope.spawn(|| runtime.block_on(time_out(call))).join());
    assert_eq!(took.unwrap(), PERIOD);
}

#[test]
fn a_call_that_moves_to_another_runtime_is_woken_by_that_one() {
    for shuts_down in [false, true] {
        let first = create_real_time_runtime();
        let call = first.block_on(start_pending_call(10 * SHORT_TIMEOUT));
        let _idle = (!shuts_down).then_some(first);
        create_real_time_runtime().block_on(time_out(call));
    }
}

#[test]
fn a_service_that_has_waited_at_a_gate_can_wait_in_the_next_runtime() {
    for shuts_down in [false, true] {
        let config = BreakerConfig::builder().failure_threshold(1).cooldown(PERIOD).build();
        let breaker = CircuitBreaker::new("gate", config.unwrap());
        let inner = service_fn(async |()| Ok::<_, BoxError>(()));
        let mut service = CircuitBreakerLayer::new(breaker.clone()).gating().layer(inner);
        let first = create_paused_runtime();
        first.block_on(async {
            breaker.try_acquire().unwrap().record(Class::Transient);
            assert!(poll_immediate(service.ready()).await.is_none());
        });
        let _idle = (!shuts_down).then_some(first);
        create_paused_runtime().block_on(async {
            let start = Instant::now();
            timeout(HOUR, service.ready()).await.unwrap().unwrap();
            assert!(start.elapsed() < 2 * PERIOD);
        });
    }
}

#[test]
fn tasks_on_many_workers_all_meet_their_deadlines() {
    let runtime = Builder::new_multi_thread().worker_threads(4).enable_time().build().unwrap();
    let tasks = (0..200).map(|task| {
        runtime.spawn(async move {
            for left_at in [PERIOD, HOUR] {
                let left = start_pending_call(left_at).await;
                yield_now().await;
                drop(left);
                assert!(
                    time_out(hang(SHORT_TIMEOUT + SHORT_TIMEOUT * (task % 3))).await
                        >= SHORT_TIMEOUT
                );
            }
        })
    });
    runtime.block_on(join_all(tasks)).into_iter().for_each(Result::unwrap);
}

#[test]
fn a_call_that_is_dropped_after_its_runtime_releases_it_and_of_its_task() {
    let ((runtime, resources), task, mut call) =
        (create_tracked_runtime(), Arc::new(Task), hang(HOUR));
    runtime.block_on(async { assert!(poll_as(&task, &mut call).is_pending()) });
    drop(runtime);
    drop(call);
    assert_eq!((Arc::strong_count(&resources), Arc::strong_count(&task)), (1, 1));
    assert_eq!(create_paused_runtime().block_on(time_out(hang(PERIOD))), PERIOD);
}

#[test]
fn a_thread_holds_on_to_one_finished_runtime_at_most() {
    let ended = (0..10).map(|_| {
        let (runtime, resources) = create_tracked_runtime();
        let begin = || runtime.block_on(start_pending_call(HOUR));
        // This thread takes no timer, and is only left with them.
        drop(thread::scope(|scope| scope.spawn(begin).join().unwrap()));
        resources
    });
    let ended: Vec<_> = ended.collect();
    let held = || ended.iter().filter(|marker| Arc::strong_count(marker) > 1).count();
    assert!(held() <= 1, "{} runtimes", held());
    create_paused_runtime().block_on(leave_timers(HOUR));
    assert_eq!(held(), 0);
}

#[test]
fn a_thread_that_ends_releases_its_timers_and_of_calls_in_its_own_storage() {
    thread_local!(static KEPT: RefCell<Option<Call>> = const { RefCell::new(None) });
    // Destructors run in the order of first use, or in its reverse.
    for used_first in [false, true] {
        let (runtime, resources) = create_tracked_runtime();
        let work = || {
            if used_first {
                KEPT.set(None);
            }
            KEPT.set(Some(runtime.block_on(start_pending_call(HOUR))));
            runtime.block_on(leave_timers(HOUR));
        };
        thread::scope(|scope| scope.spawn(work).join().unwrap());
        drop(runtime);
        assert_eq!(Arc::strong_count(&resources), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_holds_only_its_latest_waker_and_none_once_it_is_dropped() {
    let (tasks, mut call) = ([(); 2].map(|()| Arc::new(Task)), hang(HOUR));
    tasks.iter().for_each(|task| assert!(poll_as(task, &mut call).is_pending()));
    assert_eq!(tasks.each_ref().map(Arc::strong_count), [1, 2]);
    drop(call);
    assert_eq!(tasks.each_ref().map(Arc::strong_count), [1, 1]);
}

#[test]
fn state_is_shared_by_more_threads_than_shards_and_freed_by_the_last() {
    let config = BreakerConfig::builder().failure_threshold(40).build().unwrap();
    let (mut breaker, event_count) =
        (CircuitBreaker::new("relay", config), Arc::new(Mutex::new(0)));
    let listener = event_count.clone();
    breaker.subscribe(move |_| *listener.lock().unwrap() += 1);
    for _ in 0..40 {
        let relay = move || {
            breaker.try_acquire().unwrap().record(Class::Transient);
            breaker.clone()
        };
        breaker = thread::spawn(relay).join().unwrap();
    }
    let rejection = breaker.try_acquire().unwrap_err();
    drop(breaker);
    assert_eq!((*event_count.lock().unwrap(), Arc::strong_count(&event_count)), (1, 1));
    assert!(rejection.to_string().contains("relay"));
}

#[test]
fn a_trip_stops_the_retries_of_a_call_that_moved_and_of_no_other() {
    let budget = RetryBudget::builder().max_attempts(3).backoff(SHORT_TIMEOUT).deadline(HOUR);
    let failing = RetryBudgetLayer::new(budget.build().unwrap())
        .layer(service_fn(async |()| Err::<(), _>(std::fmt::Error)));
    let (runtime, breaker) =
        (create_paused_runtime(), CircuitBreaker::new("moved", BreakerConfig::default()));
    let mut guarded = CircuitBreakerLayer::new(breaker.clone()).layer(failing.clone());
    let mut call = Box::pin(async move { guarded.ready().await?.call(()).await });
    assert!(runtime.block_on(poll_immediate(&mut call)).is_none());
    breaker.force_open();
    let finish = move || runtime.block_on(async { [call.await, failing.oneshot(()).await] });
    let outcomes = thread::spawn(finish).join().unwrap();
    assert_eq!(outcomes.map(|outcome| outcome.unwrap_err().attempts()), [1, 3]);
}

#[test]
fn a_call_that_is_dropped_after_its_runtime_causes_no_panic_not_even_a_caught_one() {
    thread_local!(static PANICS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.set(PANICS.get() + 1);
        report(panic);
    }));
    let runtime = create_real_time_runtime();
    let call = runtime.block_on(start_pending_call(HOUR));
    drop(runtime);
    drop(call);
    assert_eq!(PANICS.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_keeps_its_timer_from_poll_to_poll() {
    let (mut call, cx) = (start_pending_call(HOUR).await, &mut Context::from_waker(Waker::noop()));
    let polls = || (0..10).for_each(|_| assert!(call.as_mut().poll(cx).is_pending()));
    assert_eq!(allocation_counter::measure(polls).count_total, 0);
}
