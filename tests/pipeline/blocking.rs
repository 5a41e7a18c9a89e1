//! `run_blocking`. It sleeps in real time, so these tests assert lower bounds on durations.

use std::cell::Cell;
use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use tower_ballast::{CircuitState, ErrorKind, LimitConfig, Pipeline, RateConfig};

use crate::common::{ms, secs, three_attempt_budget, wait_until_blocking};
use crate::support::{QueryError, create_pipeline, fail_attempt};

fn succeed() -> Result<(), QueryError> {
    Ok(())
}

#[test]
fn sleeps_for_the_backoff_between_attempts() {
    let budget = three_attempt_budget().backoff(ms(20)).build().unwrap();
    let (attempt_count, start) = (Cell::new(0), Instant::now());
    let result =
        create_pipeline().retry_budget(budget).run_blocking(|| fail_attempt(&attempt_count));
    assert_eq!((result.unwrap_err().kind(), attempt_count.get()), (ErrorKind::Exhausted, 3));
    assert!(start.elapsed() >= ms(40));
}

#[test]
fn deadline_prevents_a_retry_but_keeps_a_late_result() {
    let budget = three_attempt_budget().backoff(ms(1)).deadline(ms(20)).build().unwrap();
    let pipeline = create_pipeline().retry_budget(budget);
    let run_slowly = |operation: &dyn Fn() -> Result<(), QueryError>| {
        pipeline.run_blocking(|| {
            thread::sleep(ms(30));
            operation()
        })
    };
    run_slowly(&succeed).unwrap();
    let attempt_count = Cell::new(0);
    let error = run_slowly(&|| fail_attempt(&attempt_count)).unwrap_err();
    assert_eq!((error.kind(), attempt_count.get()), (ErrorKind::DeadlineExceeded, 1));
    assert_eq!(error.into_inner(), Some(QueryError::ConnectionReset));
}

#[test]
fn waits_for_the_rate_limiter() {
    let config = RateConfig::builder().max_rate(50.0).burst(1).build().unwrap();
    let (pipeline, start) = (create_pipeline().rate_limit(config), Instant::now());
    (0..4).for_each(|_| pipeline.run_blocking(succeed).unwrap());
    assert!(start.elapsed() >= ms(59), "{:?}", start.elapsed());
}

#[test]
fn threads_share_the_concurrency_limit() {
    let config = LimitConfig::builder().max_concurrency(1).max_wait(secs(20)).build().unwrap();
    let (pipeline, in_flight) = (create_pipeline().adaptive_limit(config), AtomicU32::new(0));
    let query = || {
        assert_eq!(in_flight.fetch_add(1, SeqCst), 0);
        thread::sleep(ms(5));
        in_flight.fetch_sub(1, SeqCst);
        succeed()
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..5).for_each(|_| pipeline.run_blocking(query).unwrap()));
        }
    });
}

/// Returns a pipeline whose breaker has the `network()` preset and is open.
fn create_open_pipeline() -> Pipeline {
    let budget = three_attempt_budget().max_attempts(1).build().unwrap();
    let pipeline = Pipeline::new("database").retry_budget(budget);
    wait_until_blocking(|| {
        pipeline.run_blocking(|| fail_attempt(&Cell::new(0))).unwrap_err();
        pipeline.breaker().state() != CircuitState::Closed
    });
    pipeline
}

#[test]
fn loop_waits_at_an_open_breaker() {
    let pipeline = create_open_pipeline();
    // Without a wait, the loop would get thousands of rejections during the cooldown.
    let rejection_count = (0..1000).take_while(|_| pipeline.run_blocking(succeed).is_err()).count();
    assert!(rejection_count < 1000);
}

#[test]
fn closure_can_start_a_runtime_with_its_own_timers() {
    let result = create_pipeline().run_blocking(|| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().map(|runtime| {
            runtime.block_on(Pipeline::new("inner").run(pending::<Result<(), QueryError>>))
        })
    });
    assert_eq!(result.unwrap().unwrap_err().kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn retries_complete_while_the_tokio_clock_is_paused() {
    let run = || create_pipeline().run_blocking(|| fail_attempt(&Cell::new(0)));
    assert_eq!(tokio::task::spawn_blocking(run).await.unwrap().unwrap_err().attempts(), 3);
}
