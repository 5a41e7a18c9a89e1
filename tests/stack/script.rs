//! The scripted service of the `testing` feature.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tower::{Service, ServiceExt};
use tower_ballast::testing::{Fault, Script, Step};

use crate::support::*;

#[test]
#[should_panic = "Tower contract broken"]
fn a_call_without_readiness_panics() {
    drop(repeat_step(Step::ok(1)).call(()));
}

#[tokio::test]
#[should_panic = "Tower contract broken"]
async fn a_clone_of_a_ready_script_is_not_ready() {
    let mut script = repeat_step(Step::ok(1));
    drop(ServiceExt::<()>::ready(&mut script).await.unwrap().clone().call(()));
}

#[tokio::test]
#[should_panic = "Tower contract broken"]
async fn readiness_lasts_for_one_call() {
    let mut script = repeat_step(Step::ok(1));
    ServiceExt::<()>::ready(&mut script).await.unwrap().call(()).await.unwrap();
    drop(script.call(()));
}

#[test]
#[should_panic = "at least one step"]
fn an_empty_script_is_refused() {
    Script::<u32>::new([]);
}

#[tokio::test(start_paused = true)]
async fn steps_run_in_order_and_on_time_and_the_last_repeats() {
    let script = Script::new([
        Step::fail().after(SECOND),
        Step::panic("boom"),
        Step::fail_with(|| "my own").unready_for(2 * SECOND),
        Step::ok(1),
    ]);
    assert_eq!(call(&script).await.unwrap_err().downcast::<Fault>().unwrap().call(), 1);
    assert!(does_panic(call(&script)).await);
    assert_eq!(call(&script).await.unwrap_err().to_string(), "my own");
    assert_eq!([call(&script).await.unwrap(), call(&script).await.unwrap()], [1, 1]);
    assert_eq!(script.call_times(), [0, 1, 3, 3, 3].map(Duration::from_secs));
    assert_eq!(script.in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_hang_is_in_flight_until_it_is_dropped() {
    let script = repeat_step(Step::hang());
    let mut hanging = Box::pin(script.clone().oneshot(()));
    assert!(timeout(HOUR, &mut hanging).await.is_err());
    assert_eq!(script.in_flight(), 1);
    drop(hanging);
    assert_eq!(script.in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_die_step_fails_readiness_and_takes_no_call() {
    let mut script = Script::new([Step::die(), Step::ok(1)]);
    assert!(ServiceExt::<()>::ready(&mut script).await.unwrap_err().is::<Fault>());
    assert_eq!(script.calls(), 0);
    assert_eq!(call(&script).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn new_steps_wake_a_caller_that_waits_for_readiness() {
    let (script, start) = (repeat_step(Step::ok(1).unready_for(Duration::MAX)), Instant::now());
    let waiting = tokio::spawn(script.clone().oneshot(()));
    sleep(SECOND).await;
    script.set([Step::ok(2)]);
    assert_eq!(timeout(HOUR, waiting).await.expect("woken").unwrap().unwrap(), 2);
    assert_eq!(start.elapsed(), SECOND);
}
