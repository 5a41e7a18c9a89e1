//! The limit on retries over many calls.

use futures_util::future::join_all;
use tower::{Layer, Service, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{Class, Error, ErrorKind, RetryBudget, Throttle};

use crate::common::{call, three_attempt_budget};
use crate::{create_layer, create_service};

fn throttled(earn: f64, capacity: u32) -> RetryBudget {
    three_attempt_budget().throttle(Throttle::new(earn, capacity)).build().unwrap()
}

/// Fails 50 calls at once, and counts the retries that they get.
async fn drain<S, Req: Clone>(service: &S, script: &Script<()>, request: Req) -> usize
where
    S: Service<Req, Response = (), Error = Error> + Clone,
{
    script.set([Step::fail()]);
    let before = script.calls();
    for outcome in join_all((0..50).map(|_| service.clone().oneshot(request.clone()))).await {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Exhausted);
        assert!(error.attempts() >= 1, "a first attempt was refused");
    }
    script.calls() - before - 50
}

/// The retries that an empty throttle allows after `count` calls that end as `step`.
async fn count_retries_after(count: usize, step: Step<()>, budget: RetryBudget) -> usize {
    let (service, script) = create_service(budget, [Step::fail()]);
    drain(&service, &script, ()).await;
    script.set([step]);
    join_all((0..count).map(|_| call(&service))).await;
    drain(&service, &script, ()).await
}

#[tokio::test(start_paused = true)]
async fn a_throttle_starts_full_and_never_refuses_a_first_attempt() {
    let (service, script) = create_service(throttled(0.6, 20), [Step::fail()]);
    assert_eq!(drain(&service, &script, ()).await, 20);
    assert_eq!(drain(&service, &script, ()).await, 0);
}

#[tokio::test(start_paused = true)]
async fn successes_deposit_the_configured_tokens_up_to_the_capacity() {
    for (successes, retries) in [(1, 0), (9, 5), (10, 6), (100, 20)] {
        assert_eq!(count_retries_after(successes, Step::ok(()), throttled(0.6, 20)).await, retries);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_deposits_tokens_and_other_errors_do_not() {
    for (class, retries) in [(Class::Declined, 6), (Class::Permanent, 0), (Class::Ignored, 0)] {
        assert_eq!(
            count_retries_after(10, Step::fail_as(class), throttled(0.6, 20)).await,
            retries
        );
    }
}

#[tokio::test(start_paused = true)]
async fn all_services_of_one_layer_share_its_throttle() {
    let (script, shared) = (Script::new([Step::fail()]), create_layer(throttled(0.1, 5)));
    for (layer, retries) in [(shared.clone(), 5), (shared, 0), (create_layer(throttled(0.1, 5)), 5)]
    {
        assert_eq!(drain(&layer.layer(script.clone()), &script, ()).await, retries);
    }
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_token_bucket() {
    let script = Script::new([Step::fail()]);
    let service =
        create_layer(throttled(1.0, 5)).throttle_by(|host: &char| *host).layer(script.clone());
    assert_eq!(drain(&service, &script, 'a').await, 5);
    assert_eq!(drain(&service, &script, 'b').await, 5);

    script.set([Step::ok(())]);
    for host in "aacccc".chars() {
        service.clone().oneshot(host).await.unwrap();
    }
    assert_eq!(drain(&service, &script, 'b').await, 0);
    assert_eq!(drain(&service, &script, 'a').await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_keyed_throttle_keeps_the_request_hook() {
    let script = Script::new([Step::fail()]);
    let service = create_layer(throttled(1.0, 5))
        .clone_request(|host: &char| host.is_lowercase().then_some(*host))
        .throttle_by(|host: &char| *host)
        .layer(script.clone());
    assert_eq!(service.clone().oneshot('A').await.unwrap_err().attempts(), 1);
    assert_eq!(drain(&service, &script, 'a').await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_does_not_refill_an_empty_throttle() {
    let script = Script::new([Step::fail()]);
    let service =
        create_layer(throttled(0.1, 5)).throttle_by(|host: &u32| *host).layer(script.clone());
    assert_eq!(drain(&service, &script, 0).await, 5);
    for host in 1..=11_000 {
        assert_eq!(service.clone().oneshot(host).await.unwrap_err().attempts(), 3);
    }
    assert_eq!(drain(&service, &script, 0).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_new_budget_keeps_the_level_of_the_throttle() {
    let (script, layer) = (Script::new([Step::fail()]), create_layer(throttled(0.1, 5)));
    let service = layer.layer(script.clone());
    assert_eq!(drain(&service, &script, ()).await, 5);
    layer.set_budget(throttled(0.2, 5));
    assert_eq!(drain(&service, &script, ()).await, 0);
    layer.set_budget(three_attempt_budget().throttle(None).build().unwrap());
    assert_eq!(drain(&service, &script, ()).await, 100);
}
