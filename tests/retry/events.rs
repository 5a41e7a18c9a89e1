//! What the retry layer reports.

use tower::Layer;
use tower_ballast::EventKind::{GaveUp, Retrying};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{Class, GiveUpReason, RetryBudget, Throttle};

use crate::common::{EventRecorder, RecordedEvent, call, ms, three_attempt_budget};
use crate::create_layer;

#[tokio::test(start_paused = true)]
async fn each_retry_and_the_end_are_reported_with_name_and_error() {
    let (events, layer) =
        (EventRecorder::default(), create_layer(RetryBudget::default()).named("prices"));
    layer.subscribe(events.listener());
    call(&layer.layer(Script::<()>::new([Step::fail()]))).await.unwrap_err();
    let expected = [
        (Retrying { attempt: 1, delay: ms(10) }, 1),
        (Retrying { attempt: 2, delay: ms(20) }, 2),
        (GaveUp { attempts: 3, reason: GiveUpReason::Attempts }, 3),
    ];
    let to_recorded = |(kind, call)| RecordedEvent {
        name: "prices".into(),
        key: None,
        kind,
        failed_call: Some(call),
    };
    assert_eq!(events.recorded(), expected.map(to_recorded));
}

#[tokio::test(start_paused = true)]
async fn the_give_up_event_names_its_reason() {
    for (budget, copy, attempts, reason) in [
        (three_attempt_budget().deadline(ms(150)), Some(()), 2, GiveUpReason::Deadline),
        (
            three_attempt_budget().throttle(Throttle::new(0.0, 1)),
            Some(()),
            2,
            GiveUpReason::Throttle,
        ),
        (three_attempt_budget(), None, 1, GiveUpReason::NotRepeatable),
    ] {
        let events = EventRecorder::default();
        let layer = create_layer(budget.build().unwrap()).clone_request(move |(): &()| copy);
        layer.subscribe(events.listener());
        call(&layer.layer(Script::<()>::new([Step::fail()]))).await.unwrap_err();
        assert_eq!(events.kinds().last(), Some(&GaveUp { attempts, reason }));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_need_no_retry_report_nothing() {
    let (events, layer) = (EventRecorder::default(), create_layer(RetryBudget::default()));
    layer.subscribe(events.listener());
    let service = layer.layer(Script::new([Step::ok(()), Step::fail_as(Class::Permanent)]));
    call(&service).await.unwrap();
    call(&service).await.unwrap_err();
    assert_eq!(events.kinds(), []);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_affects_neither_the_call_nor_other_listeners() {
    let (events, layer) = (EventRecorder::default(), create_layer(RetryBudget::default()));
    layer.subscribe(|_| panic!("listener"));
    layer.subscribe(events.listener());
    call(&layer.layer(Script::new([Step::fail(), Step::ok(())]))).await.unwrap();
    assert_eq!(events.kinds(), [Retrying { attempt: 1, delay: ms(10) }]);
}
