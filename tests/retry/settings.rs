//! Checking and replacing a budget.

use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{Backoff, RetryBudget, Throttle};

use crate::common::{call, get_call_millis, ms, secs, three_attempt_budget};
use crate::create_layer;

#[test]
fn an_invalid_budget_is_refused_with_the_field_named() {
    let budget = RetryBudget::builder();
    let growing = |factor| Backoff::exponential(ms(10), factor, ms(100));
    for (invalid, field) in [
        (budget.max_attempts(0), "max_attempts"),
        (budget.deadline(ms(0)), "deadline"),
        (budget.attempt_timeout(ms(0)), "attempt_timeout"),
        (budget.backoff(growing(f64::NAN)), "backoff.factor"),
        (budget.backoff(growing(f64::INFINITY)), "backoff.factor"),
        (budget.backoff(growing(0.5)), "backoff.factor"),
        (budget.backoff(Backoff::exponential(secs(2), 2.0, secs(1))), "backoff.cap"),
        (budget.backoff(growing(2.0).jitter(1.5)), "backoff.jitter"),
        (budget.backoff(growing(2.0).jitter(f64::NAN)), "backoff.jitter"),
        (budget.throttle(Throttle::new(-0.1, 10)), "throttle.earn"),
        (budget.throttle(Throttle::new(f64::NAN, 10)), "throttle.earn"),
        (budget.throttle(Throttle::new(0.1, 0)), "throttle.capacity"),
    ] {
        let error = invalid.build().unwrap_err();
        assert_eq!(error.field(), field);
        assert!(error.to_string().contains(field), "{error}");
    }
}

#[test]
fn the_presets_pass_their_own_checks_unchanged() {
    for preset in [RetryBudget::default(), RetryBudget::network()] {
        assert_eq!(preset.to_builder().build(), Ok(preset));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_budget_reaches_services_that_were_already_built() {
    let (script, layer) = (Script::<()>::new([Step::fail()]), create_layer(RetryBudget::default()));
    let service = layer.clone().named("renamed").layer(script.clone());
    layer.set_budget(three_attempt_budget().max_attempts(4).build().unwrap());
    call(&service).await.unwrap_err();
    assert_eq!(get_call_millis(&script), [0, 100, 200, 300]);
}

#[tokio::test(start_paused = true)]
async fn an_in_flight_call_keeps_its_deadline() {
    let (start, layer) = (Instant::now(), create_layer(RetryBudget::default()));
    let service = layer.layer(Script::<()>::new([Step::fail(), Step::hang()]));
    let under_way = tokio::spawn(call(&service));
    sleep(ms(5)).await;
    layer.set_budget(three_attempt_budget().build().unwrap());
    under_way.await.unwrap().unwrap_err();
    assert_eq!(start.elapsed(), ms(250));
}

#[tokio::test(start_paused = true)]
async fn an_in_flight_call_applies_a_lower_limit_on_attempts() {
    let layer = create_layer(three_attempt_budget().max_attempts(9).build().unwrap());
    let service = layer.layer(Script::<()>::new([Step::fail().after(ms(50))]));
    let under_way = tokio::spawn(call(&service));
    sleep(ms(175)).await;
    layer.set_budget(three_attempt_budget().max_attempts(1).build().unwrap());
    assert_eq!(under_way.await.unwrap().unwrap_err().attempts(), 2);
}
