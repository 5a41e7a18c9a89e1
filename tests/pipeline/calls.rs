//! The async forms of a call.

use std::cell::Cell;
use std::future::{pending, ready};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use tokio::time::Instant;
use tower_ballast::{EndpointPool, ErrorKind, Pipeline};

use crate::common::{secs, three_attempt_budget};
use crate::support::{QueryError, create_pipeline};

#[tokio::test(start_paused = true)]
async fn closure_value_and_error_need_not_be_send_or_clone() {
    struct Row<'a>(&'a str, Rc<Cell<u32>>);
    let (text, attempt_count) = (String::from("row"), Rc::new(Cell::new(0)));
    let query = || async {
        tokio::task::yield_now().await;
        attempt_count.update(|count| count + 1);
        match attempt_count.get() {
            3 => Ok(Row(&text, attempt_count.clone())),
            _ => Err(Rc::new(QueryError::ConnectionReset)),
        }
    };
    let row = create_pipeline().run(query).await.unwrap();
    assert_eq!((row.0, row.1.get()), ("row", 3));
}

#[tokio::test(start_paused = true)]
async fn attempt_timeout_releases_the_state_for_the_next_attempt() {
    let budget = three_attempt_budget().attempt_timeout(secs(1)).build().unwrap();
    let mut attempt_count = 0;
    let query = async |attempt_count: &mut u32| {
        *attempt_count += 1;
        if *attempt_count < 3 { pending().await } else { Ok::<_, QueryError>("row") }
    };
    let result = create_pipeline().retry_budget(budget).run_with(&mut attempt_count, query).await;
    assert_eq!((result.unwrap(), attempt_count), ("row", 3));
}

#[tokio::test(start_paused = true)]
async fn run_on_fails_over_without_backoff() {
    let pool = EndpointPool::new("replicas", [("a", false), ("b", true)]);
    let (pipeline, start) = (Pipeline::new("database"), Instant::now());
    let mut failure_count = 0;
    for _ in 0..50 {
        let query = |is_healthy: bool| {
            failure_count += u32::from(!is_healthy);
            ready(is_healthy.then_some(()).ok_or(QueryError::ConnectionReset))
        };
        pipeline.run_on(&pool, query).await.unwrap();
    }
    assert!(failure_count > 0);
    assert_eq!(start.elapsed(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn default_deadline_cancels_a_hanging_call() {
    let start = Instant::now();
    let error = Pipeline::new("database").run(pending::<Result<(), QueryError>>).await.unwrap_err();
    assert_eq!((error.kind(), start.elapsed()), (ErrorKind::DeadlineExceeded, secs(30)));
    assert!(error.is_timeout() && error.inner().is_none());
}

fn poll_to_completion<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}

#[test]
fn healthy_calls_do_not_allocate() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let pipeline = Pipeline::new("database").classify(QueryError::get_class);
    let query = || async {
        tokio::task::yield_now().await;
        Ok::<_, QueryError>(1)
    };
    // `Runtime::block_on` allocates, so the test polls each future itself.
    let _runtime_guard = runtime.enter();
    let run_each_form = || {
        poll_to_completion(pipeline.run(query)).unwrap();
        poll_to_completion(pipeline.run_with(&mut (), async |_| query().await)).unwrap();
        pipeline.run_blocking(|| Ok::<_, QueryError>(1)).unwrap();
    };
    // The first calls allocate the thread's timer and waker.
    (0..10).for_each(|_| run_each_form());
    let allocations = allocation_counter::measure(|| (0..1000).for_each(|_| run_each_form()));
    assert_eq!(allocations.count_total, 0);
}
