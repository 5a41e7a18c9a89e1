//! Attempts within one tick.

use tower_ballast::cycle::node_fn;
use tower_ballast::{Class, Classifier, RetryBudget, Tier};

use crate::common::ms;
use crate::support::{Fixture, Hook, node};

#[tokio::test(start_paused = true)]
async fn retries_are_counted_separately_in_each_tick() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("it", "TTS")).tier(Tier::Knowledge).done().unwrap();
    let (first, second) = (fixture.run_ticks(1).await, fixture.run_ticks(1).await);
    assert_eq!((first.retry_counts["it"], first.is_healthy()), (2, true));
    assert_eq!(second.retries("it"), 0);
    assert_eq!(fixture.call_times("it", Hook::Tick), [0, 10, 30, 30]);
}

#[tokio::test(start_paused = true)]
async fn only_timeouts_and_errors_marked_transient_are_retried() {
    let budget = RetryBudget::builder().attempt_timeout(ms(20)).build().unwrap();
    for (script, retries) in [("FS", 0), ("PS", 0), ("TS", 1), ("HS", 1)] {
        let mut fixture = Fixture::new();
        fixture.add_scripted(node("it", script)).retry_budget(budget).done().unwrap();
        assert_eq!(fixture.run_ticks(1).await.retries("it"), retries, "{script}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_can_mark_an_error_as_transient() {
    let mut fixture = Fixture::new();
    let classifier = Classifier::new().error(|_: &std::fmt::Error| Class::Transient);
    fixture
        .add(node_fn("it", |_| Err(std::fmt::Error.into())))
        .tier(Tier::Knowledge)
        .classifier(classifier)
        .done()
        .unwrap();
    assert_eq!(fixture.run_ticks(1).await.retries("it"), 2);
}
