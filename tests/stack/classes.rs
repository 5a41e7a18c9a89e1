//! One vocabulary: who classifies an outcome, and what each layer makes of the class.

use tower::{Layer, ServiceBuilder};
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::*;

use crate::support::*;

fn classify_faults_as(class: Class) -> Classifier {
    Classifier::new().error(move |_: &Fault| class)
}

#[tokio::test(start_paused = true)]
async fn the_innermost_hook_that_matches_wins() {
    let unrelated = Classifier::new().error(|_: &std::io::Error| Class::Ignored);
    for (outer, inner) in Kind::pairs() {
        for (hook, expected) in [
            (classify_faults_as(Class::Permanent), Class::Permanent),
            (unrelated.clone(), Class::Declined),
        ] {
            let beneath =
                inner.wrap_with_classifier(hook, box_test_service(repeat_step(Step::fail())));
            let service = outer.wrap_with_classifier(classify_faults_as(Class::Declined), beneath);
            let class = downcast_error(call(&service).await.unwrap_err()).class();
            assert_eq!(class, expected, "{outer:?} over {inner:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_layer_reads_each_class_alike_from_errors_and_responses() {
    // The failure streak is 1 before the call under test.
    for (class, attempts, streak, stale) in [
        (Class::Transient, 3, 2, true),
        (Class::Throttled, 3, 1, true),
        (Class::Permanent, 1, 2, true),
        (Class::Declined, 1, 0, false),
        (Class::Ignored, 1, 1, true),
    ] {
        for step in [Step::fail_as(class), Step::ok(503)] {
            let case = format!("{class:?} from {step:?}");
            let script = Script::new([Step::ok(200), Step::fail_as(Class::Permanent), step]);
            let (breaker, handler) =
                (create_breaker(), create_handler(FailurePolicy::skip(9, SECOND)));
            let classifier = Classifier::new()
                .error(Fault::verdict)
                .response(move |status: &u32| if *status == 200 { Class::Success } else { class });
            let layers = classifier.layers((
                create_last_good_layer(),
                FailurePolicyLayer::new(handler.clone()),
                CircuitBreakerLayer::new(breaker.clone()),
                create_retry_layer(),
            ));
            let service = layers.layer(script.clone());
            call(&service).await.unwrap();
            call(&service).await.unwrap();

            let served = call(&service).await;
            assert_eq!(served.is_ok_and(|served| served.is_stale()), stale, "{case}");
            assert_eq!(script.calls() - 2, attempts, "{case}");
            assert_eq!(breaker.snapshot().failure_count, streak, "{case}");
            assert_eq!(handler.snapshot().failure_count, streak, "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_response_hook_serves_both_sides_of_last_good() {
    let (breaker, script) = (create_breaker(), repeat_step(Step::ok(503)));
    let classifier = Classifier::new().response(|_: &u32| Class::Transient);
    let layers =
        (CircuitBreakerLayer::new(breaker.clone()), create_last_good_layer(), create_retry_layer());
    let service = ServiceBuilder::new().layer(classifier.layers(layers)).service(script.clone());
    assert_eq!(call(&service).await.unwrap().into_inner(), 503);
    assert_eq!((script.calls(), breaker.snapshot().failure_count), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_servers_delay_propagates_outward_with_the_class() {
    let script = Script::new([Step::fail_as(Class::Throttled.after(2 * SECOND)), Step::ok(1)]);
    let inner = CircuitBreakerLayer::new(create_breaker()).classify_error(Fault::verdict);
    call(&create_retry_layer().layer(box_test_service(inner.layer(script.clone())))).await.unwrap();
    assert_eq!(script.call_times(), [0, 2].map(|at| at * SECOND));
}
