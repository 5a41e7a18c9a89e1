//! Repeating requests with a hook.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{ErrorKind, RetryBudget};

use crate::common::{call, get_failed_call, ms, three_attempt_budget};
use crate::create_layer;

/// Not `Clone`.
struct Order {
    copy_number: u32,
}

/// The copies that reach a failing service when the hook makes `copies` at most.
async fn sent_with(copies: u32) -> Vec<u32> {
    let sent = Mutex::new(Vec::new());
    let service = create_layer(RetryBudget::default())
        .clone_request(move |order: &Order| {
            (order.copy_number < copies).then(|| Order { copy_number: order.copy_number + 1 })
        })
        .layer(service_fn(|order: Order| {
            sent.lock().unwrap().push(order.copy_number);
            async { Err::<(), _>("down") }
        }));
    service.oneshot(Order { copy_number: 0 }).await.unwrap_err();
    sent.into_inner().unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_hook_repeats_a_request_for_as_long_as_it_agrees() {
    assert_eq!(sent_with(9).await, [0, 1, 2]);
    assert_eq!(sent_with(1).await, [0, 1]);
    assert_eq!(sent_with(0).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn the_hook_is_not_asked_before_the_last_attempt() {
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let layer = create_layer(RetryBudget::default()).clone_request(move |(): &()| {
        count.fetch_add(1, Relaxed);
        Some(())
    });
    let error = call(&layer.layer(Script::<()>::new([Step::fail()]))).await.unwrap_err();
    assert_eq!((error.attempts(), asked.load(Relaxed)), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_must_not_be_repeated_is_sent_once_even_beneath_another_retry() {
    let retry = create_layer(three_attempt_budget().attempt_timeout(ms(600)).build().unwrap());
    let once = retry.clone().clone_request(|(): &()| None);
    for (step, kind, source) in [
        (Step::<()>::fail(), ErrorKind::Inner, Some(1)),
        (Step::hang(), ErrorKind::DeadlineExceeded, None),
    ] {
        let script = Script::new([step]);
        let error = call(&retry.layer(once.layer(script.clone()))).await.unwrap_err();
        assert_eq!((script.calls(), error.kind(), get_failed_call(&error)), (1, kind, source));
    }
}
