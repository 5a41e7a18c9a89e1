//! The deadline and the attempt timeout.

use std::time::Duration;

use tower_ballast::testing::Step;
use tower_ballast::{Backoff, Class, ErrorKind, RetryBudget};

use crate::common::{get_failed_call, ms, secs, three_attempt_budget};
use crate::run_call;

#[tokio::test(start_paused = true)]
async fn a_hanging_retry_is_dropped_at_the_deadline_and_the_earlier_error_is_kept() {
    let run = run_call(RetryBudget::default(), [Step::fail().after(ms(100)), Step::hang()]).await;
    assert_eq!(run.attempts, [0, 110]);
    let error = run.error();
    assert_eq!((error.kind(), run.elapsed), (ErrorKind::DeadlineExceeded, ms(250)));
    assert_eq!((error.attempts(), get_failed_call(error), error.is_timeout()), (2, Some(1), true));
}

#[tokio::test(start_paused = true)]
async fn a_call_never_sleeps_when_no_attempt_can_follow() {
    let backoff = Backoff::exponential(secs(1), 2.0, secs(4));
    // At 7 s the fourth attempt would begin with no time left.
    for deadline in [secs(5), secs(7)] {
        let budget = RetryBudget::builder().max_attempts(4).deadline(deadline).backoff(backoff);
        let run = run_call(budget.build().unwrap(), [Step::fail()]).await;
        assert_eq!(run.attempts, [0, 1000, 3000]);
        assert_eq!((run.error().kind(), run.elapsed), (ErrorKind::DeadlineExceeded, secs(3)));
        assert_eq!((get_failed_call(run.error()), run.error().is_timeout()), (Some(3), false));
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_readiness_ends_at_the_deadline() {
    let budget = three_attempt_budget().deadline(secs(1)).build().unwrap();
    let run = run_call(budget, [Step::fail(), Step::ok(()).unready_for(Duration::MAX)]).await;
    assert_eq!((run.error().kind(), run.elapsed), (ErrorKind::DeadlineExceeded, secs(1)));
    assert_eq!((run.error().attempts(), get_failed_call(run.error())), (1, Some(1)));
}

#[tokio::test(start_paused = true)]
async fn the_attempt_timeout_starts_once_the_service_is_ready() {
    let budget = three_attempt_budget().attempt_timeout(ms(200)).build().unwrap();
    let run =
        run_call(budget, [Step::fail(), Step::ok(()).unready_for(ms(500)).after(ms(199))]).await;
    assert_eq!(run.attempts, [0, 600]);
    run.outcome.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_last_attempt_gets_only_the_time_that_remains() {
    let budget = three_attempt_budget().deadline(secs(1)).attempt_timeout(ms(600)).build().unwrap();
    let run = run_call(budget, [Step::hang()]).await;
    assert_eq!(run.attempts, [0, 700]);
    assert_eq!((run.error().kind(), run.elapsed), (ErrorKind::DeadlineExceeded, secs(1)));
}

#[tokio::test(start_paused = true)]
async fn attempts_that_all_time_out_are_exhausted() {
    let run =
        run_call(three_attempt_budget().attempt_timeout(ms(600)).build().unwrap(), [Step::hang()])
            .await;
    assert_eq!(run.attempts, [0, 700, 1400]);
    let error = run.error();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Exhausted, Class::Transient));
    assert_eq!((error.attempts(), error.is_timeout(), run.elapsed), (3, true, secs(2)));
}

#[tokio::test(start_paused = true)]
async fn a_response_that_comes_exactly_at_the_deadline_is_delivered() {
    run_call(RetryBudget::default(), [Step::ok(()).after(ms(250))]).await.outcome.unwrap();
    let late = run_call(RetryBudget::default(), [Step::ok(()).after(ms(251))]).await;
    assert_eq!(late.error().kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_are_safe() {
    let unlimited = three_attempt_budget().deadline(Duration::MAX).attempt_timeout(Duration::MAX);
    let slow = [Step::fail(), Step::ok(()).after(secs(86_400))];
    run_call(unlimited.build().unwrap(), slow).await.outcome.unwrap();

    let run = run_call(unlimited.backoff(Duration::MAX).build().unwrap(), [Step::fail()]).await;
    assert_eq!((run.error().kind(), run.elapsed), (ErrorKind::DeadlineExceeded, ms(0)));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_comes_exactly_at_the_deadline_keeps_its_kind() {
    let run =
        run_call(RetryBudget::default(), [Step::fail_as(Class::Permanent).after(ms(250))]).await;
    assert_eq!((run.error().kind(), run.error().class()), (ErrorKind::Inner, Class::Permanent));
}
