//! The `network()` preset, which never cancels an attempt before the deadline.

use tower_ballast::testing::Step;
use tower_ballast::{ErrorKind, RetryBudget};

use crate::common::secs;
use crate::run_call;

fn slow_success() -> Step<()> {
    Step::ok(()).after(secs(11))
}

#[tokio::test(start_paused = true)]
async fn failures_are_retried_after_jittered_delays() {
    let run = run_call(RetryBudget::network(), [Step::fail()]).await;
    let [0, second, third] = run.attempts[..] else { panic!("{:?}", run.attempts) };
    assert!((150..=300).contains(&second), "{second}");
    assert!((300..=600).contains(&(third - second)), "{second}, {third}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_starts_once_and_succeeds() {
    for seconds in [12, 22, 29] {
        let run = run_call(RetryBudget::network(), [Step::ok(()).after(secs(seconds))]).await;
        assert_eq!((run.attempts, run.elapsed), (vec![0], secs(seconds)));
        run.outcome.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_hang_ends_at_the_deadline_after_one_attempt() {
    let run = run_call(RetryBudget::network(), [Step::hang()]).await;
    assert_eq!((run.attempts.len(), run.elapsed), (1, secs(30)));
    assert_eq!((run.error().kind(), run.error().is_timeout()), (ErrorKind::DeadlineExceeded, true));
}

#[tokio::test(start_paused = true)]
async fn a_slow_retry_is_not_cancelled() {
    let run = run_call(RetryBudget::network(), [Step::fail(), slow_success()]).await;
    assert_eq!(run.attempts.len(), 2);
    run.outcome.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_attempt_timeout_of_the_users_own_cancels_every_attempt() {
    let budget = RetryBudget::network().to_builder().attempt_timeout(secs(2)).build().unwrap();
    let run = run_call(budget, [slow_success()]).await;
    assert_eq!((run.error().kind(), run.error().attempts()), (ErrorKind::Exhausted, 3));
}
