//! Delays that the server asks for.

use std::time::Duration;

use tower::Layer;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{Class, ErrorKind};

use crate::common::{call, get_call_millis, ms, secs, three_attempt_budget};
use crate::{create_layer, run_call};

#[tokio::test(start_paused = true)]
async fn a_server_delay_replaces_one_backoff() {
    for class in [Class::Throttled, Class::Transient] {
        for delay in [5, 2000] {
            let steps = [Step::fail_as(class.after(ms(delay))), Step::fail()];
            let run = run_call(three_attempt_budget().build().unwrap(), steps).await;
            assert_eq!(run.attempts, [0, delay, delay + 100].map(u128::from));
            assert_eq!(run.error().retry_after(), None);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_delay_beyond_the_deadline_ends_the_call_now() {
    for delay in [secs(30), Duration::MAX] {
        let budget = three_attempt_budget().deadline(secs(30)).build().unwrap();
        let run = run_call(budget, [Step::fail_as(Class::Throttled.after(delay))]).await;
        let error = run.error();
        assert_eq!((error.kind(), run.elapsed), (ErrorKind::DeadlineExceeded, ms(0)));
        assert_eq!((error.class(), error.retry_after()), (Class::Throttled, Some(delay)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_delay_adds_no_attempt() {
    for (class, attempts) in [(Class::Throttled, 3), (Class::Permanent, 1)] {
        let steps = [Step::fail_as(class.after(secs(1)))];
        let run = run_call(three_attempt_budget().build().unwrap(), steps).await;
        assert_eq!((run.attempts.len(), run.error().retry_after()), (attempts, Some(secs(1))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_sets_the_delay_and_is_returned_if_that_does_not_fit() {
    let script = Script::new([secs(2), secs(60)].map(Step::ok));
    let service = create_layer(three_attempt_budget().deadline(secs(30)).build().unwrap())
        .classify_response(|wait: &Duration| Class::Throttled.after(*wait))
        .layer(script.clone());
    assert_eq!(call(&service).await.unwrap(), secs(60));
    assert_eq!(get_call_millis(&script), [0, 2000]);
}
