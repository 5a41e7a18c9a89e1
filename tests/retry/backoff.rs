//! The delays between attempts.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::poll;
use tower_ballast::testing::Step;
use tower_ballast::{Backoff, RetryBudget};

use crate::common::{call, ms, secs, three_attempt_budget};
use crate::{create_service, run_call};

fn collect_delays(attempts: &[u128]) -> Vec<u128> {
    attempts.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[tokio::test(start_paused = true)]
async fn delays_double_up_to_the_cap() {
    let budget = RetryBudget::builder().max_attempts(7).deadline(secs(10)).build().unwrap();
    assert_eq!(
        collect_delays(&run_call(budget, [Step::fail()]).await.attempts),
        [10, 20, 40, 80, 100, 100]
    );
}

#[tokio::test(start_paused = true)]
async fn a_delay_starts_when_the_attempt_ends() {
    let run = run_call(three_attempt_budget().build().unwrap(), [Step::fail().after(ms(30))]).await;
    assert_eq!(run.attempts, [0, 130, 260]);
}

#[test]
fn late_delays_do_not_overflow() {
    for number in [9, 65, 1025, u32::MAX] {
        assert_eq!(Backoff::exponential(secs(2), 2.0, secs(300)).delay(number), secs(300));
        assert_eq!(Backoff::exponential(secs(0), 2.0, secs(300)).delay(number), secs(0));
        let endless = Backoff::exponential(Duration::MAX, 2.0, Duration::MAX);
        assert_eq!(endless.delay(number), Duration::MAX);
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_calls_that_fail_together_and_stays_within_the_cap() {
    let backoff = Backoff::exponential(secs(1), 2.0, secs(2)).jitter(0.5);
    let budget = three_attempt_budget().max_attempts(6).backoff(backoff).build().unwrap();
    let runs = join_all((0..100).map(|_| run_call(budget, [Step::fail()]))).await;
    for (retry, longest) in [1000, 2000, 2000, 2000, 2000].into_iter().enumerate() {
        let delays: HashSet<_> =
            runs.iter().map(|run| collect_delays(&run.attempts)[retry]).collect();
        assert!(delays.len() > 50, "retry {retry} is bunched: {delays:?}");
        assert!(delays.iter().all(|delay| (longest / 2..=longest).contains(delay)), "{delays:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_with_no_delay_still_yields() {
    let (service, script) =
        create_service(three_attempt_budget().backoff(ms(0)).build().unwrap(), [Step::fail()]);
    let mut call = call(&service);
    for attempts in 1..=2 {
        assert!(poll!(&mut call).is_pending());
        assert_eq!(script.calls(), attempts);
    }
    assert_eq!(call.await.unwrap_err().attempts(), 3);
}
