//! The fault injector of the `testing` feature.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use tower::Layer;
use tower::limit::ConcurrencyLimit;
use tower_ballast::testing::{Fault, FaultLayer, Step};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum AttemptOutcome {
    Answered,
    Late,
    Failed,
    Hung,
    Panicked,
}

/// Each call goes through a new clone.
async fn collect_outcomes(layer: FaultLayer, calls: usize) -> Vec<AttemptOutcome> {
    let script = repeat_step(Step::ok(1));
    let (service, mut outcomes) = (layer.layer(script.clone()), Vec::new());
    for number in 1..=calls {
        let (start, mut outcome) = (Instant::now(), None);
        does_panic(async { outcome = Some(timeout(60 * SECOND, call(&service)).await) }).await;
        outcomes.push(match outcome {
            None => AttemptOutcome::Panicked,
            Some(Err(_)) => AttemptOutcome::Hung,
            Some(Ok(Ok(_))) if start.elapsed().is_zero() => AttemptOutcome::Answered,
            Some(Ok(Ok(_))) => AttemptOutcome::Late,
            Some(Ok(Err(error))) => {
                assert_eq!(error.downcast_ref::<Fault>().unwrap().call(), number);
                AttemptOutcome::Failed
            }
        });
    }
    let answered = outcomes.iter().filter(|attempt_outcome| {
        matches!(attempt_outcome, AttemptOutcome::Answered | AttemptOutcome::Late)
    });
    assert_eq!(script.calls(), answered.count(), "a faulty call does not reach the service");
    outcomes
}

fn create_mixed_fault_layer(seed: u64) -> FaultLayer {
    FaultLayer::new(seed).errors(0.3).hangs(0.15).panics(0.05).delays(0.2, SECOND)
}

#[tokio::test(start_paused = true)]
async fn the_seed_decides_the_faults() {
    let first = collect_outcomes(create_mixed_fault_layer(1), 50).await;
    assert_eq!(first, collect_outcomes(create_mixed_fault_layer(1), 50).await);
    assert_ne!(first, collect_outcomes(create_mixed_fault_layer(2), 50).await);
}

#[tokio::test(start_paused = true)]
async fn each_fault_gets_its_share() {
    let outcomes = collect_outcomes(create_mixed_fault_layer(3), 2_000).await;
    for (attempt_outcome, share) in [
        (AttemptOutcome::Failed, 0.3),
        (AttemptOutcome::Hung, 0.15),
        (AttemptOutcome::Panicked, 0.05),
        (AttemptOutcome::Late, 0.5 * 0.2),
    ] {
        let seen =
            outcomes.iter().filter(|actual| **actual == attempt_outcome).count() as f64 / 2_000.0;
        assert!((seen / share - 1.0).abs() < 0.25, "{attempt_outcome:?}: {seen}");
    }
}

#[tokio::test(start_paused = true)]
async fn shares_of_zero_and_one_are_exact() {
    let none = FaultLayer::new(4);
    for (layer, attempt_outcome) in [
        (none, AttemptOutcome::Answered),
        (none.errors(1.0), AttemptOutcome::Failed),
        (none.hangs(1.0), AttemptOutcome::Hung),
        (none.panics(1.0), AttemptOutcome::Panicked),
        (none.delays(1.0, SECOND), AttemptOutcome::Late),
        (none.errors(1.0).delays(1.0, Duration::MAX), AttemptOutcome::Hung),
    ] {
        assert_eq!(collect_outcomes(layer, 20).await, [attempt_outcome; 20]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_injected_hang_holds_no_permit() {
    let limited = ConcurrencyLimit::new(repeat_step(Step::ok(1)), 1);
    let service = FaultLayer::new(5).hangs(1.0).layer(limited.clone());
    let mut hanging = Box::pin(call(&service));
    assert!(futures_util::poll!(&mut hanging).is_pending());
    assert_eq!(call(&limited).await.unwrap(), 1);
}

#[test]
#[should_panic = "invalid `errors`"]
fn a_percentage_is_refused() {
    let _ = FaultLayer::new(0).errors(50.0);
}

#[test]
#[should_panic = "invalid `delays`"]
fn a_share_that_is_not_a_number_is_refused() {
    let _ = FaultLayer::new(0).delays(f64::NAN, SECOND);
}

#[test]
#[should_panic = "invalid `hangs`"]
fn shares_that_add_up_to_more_than_all_calls_are_refused() {
    let _ = FaultLayer::new(0).errors(0.7).hangs(0.7);
}

#[tokio::test(start_paused = true)]
async fn shares_may_add_up_to_all_calls_despite_rounding() {
    let layer = FaultLayer::new(6).errors(0.33).hangs(0.56).panics(0.11);
    assert!(!collect_outcomes(layer, 50).await.contains(&AttemptOutcome::Answered));
}
