//! Retry layers above one another do not multiply their attempts.

use tower::buffer::Buffer;
use tower::{Layer, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{Class, RetryBudget, RetryBudgetLayer};

fn create_layer(max_attempts: u32) -> RetryBudgetLayer<u16> {
    let budget = RetryBudget::network().to_builder().max_attempts(max_attempts).build().unwrap();
    RetryBudgetLayer::new(budget).classify_response(|status: &u16| {
        if *status < 500 { Class::Success } else { Class::Transient }
    })
}

#[tokio::test(start_paused = true)]
async fn a_failed_response_gets_three_attempts_through_three_layers() {
    let script = Script::new([Step::ok(503)]);
    let service = (create_layer(3), create_layer(3), create_layer(3)).layer(script.clone());
    for expected_calls in [3, 6] {
        assert_eq!(service.clone().oneshot(()).await.unwrap(), 503);
        assert_eq!(script.calls(), expected_calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_buffer_and_an_await_between_the_layers_change_nothing() {
    let script = Script::new([Step::ok(503)]);
    let inner = Buffer::new(create_layer(3).layer(script.clone()), 1).and_then(async |status| {
        tokio::task::yield_now().await;
        Ok::<_, tower::BoxError>(status)
    });
    create_layer(3).layer(inner).oneshot(()).await.unwrap();
    assert_eq!(script.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_inner_layer_with_one_attempt_leaves_the_retries_to_the_outer() {
    let script = Script::new([Step::ok(503)]);
    (create_layer(3), create_layer(1)).layer(script.clone()).oneshot(()).await.unwrap();
    assert_eq!(script.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_concurrent_call_that_is_exhausted_does_not_end_the_retries_of_another() {
    let (first, second) = (Script::new([Step::ok(503)]), Script::new([Step::ok(503)]));
    let _ = tokio::join!(
        create_layer(2).layer(first).oneshot(()),
        create_layer(5).layer(second.clone()).oneshot(())
    );
    assert_eq!(second.calls(), 5);
}
