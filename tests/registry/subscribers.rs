//! The streams of events.

use futures_util::FutureExt;
use tokio::time::Instant;
use tower::Layer;
use tower_ballast::registry::{Registry, Update};
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::common::{call, ms, secs, three_attempt_budget};
use crate::{drain_updates, register_breaker, register_breakers};

#[tokio::test(start_paused = true)]
async fn events_has_all_that_four_layers_report_and_changes_only_the_transitions() {
    let registry = Registry::new();
    let handler = FailureHandler::new("node", FailurePolicy::skip(1, secs(1))).unwrap();
    let retry = RetryBudgetLayer::new(three_attempt_budget().max_attempts(2).build().unwrap());
    let last_good = LastGoodLayer::latest();
    registry.register(&handler).register(&retry).register(&last_good);
    let guard = CircuitBreakerLayer::new(register_breaker(&registry, "prices"));
    let service = (last_good, FailurePolicyLayer::new(handler), guard, retry)
        .layer(Script::new([Step::ok(()), Step::fail()]));
    let (mut events, mut changes) = (registry.events(), registry.changes());

    call(&service).await.unwrap();
    assert_eq!(drain_updates(&mut events), [""; 0]);
    assert!(call(&service).await.unwrap().is_stale());
    assert_eq!(
        drain_updates(&mut events),
        [
            "retry retrying",
            "retry gave_up",
            "prices opened",
            "node failed",
            "node suppressed",
            "last_good served_stale"
        ]
    );
    assert_eq!(drain_updates(&mut changes), ["prices opened", "node suppressed"]);
}

#[test]
fn a_slow_subscriber_receives_the_missed_count_and_a_quick_one_misses_none() {
    let registry = Registry::new();
    let shards = register_breakers(&registry, "shards");
    let (mut slow, mut quick) = (registry.changes(), registry.changes());
    let line = |shard| format!("shards/{shard} opened");
    for shard in 0..3000 {
        shards.force_open(&shard);
        assert_eq!(drain_updates(&mut quick), [line(shard)]);
    }

    let expected: Vec<_> =
        ["missed 1976".into()].into_iter().chain((1976..3000).map(line)).collect();
    assert_eq!(drain_updates(&mut slow), expected);
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_never_reads_delays_no_call_and_retries_hide_no_trip() {
    let (registry, start) = (Registry::new(), Instant::now());
    let retry = RetryBudgetLayer::new(three_attempt_budget().build().unwrap());
    let prices = register_breaker(registry.register(&retry), "prices");
    let (mut events, mut changes) = (registry.events(), registry.changes());
    prices.force_open();
    let service = retry.layer(Script::<()>::new([Step::fail()]));
    for _ in 0..1000 {
        call(&service).await.unwrap_err();
    }

    assert_eq!(start.elapsed(), 1000 * ms(200));
    assert_eq!(drain_updates(&mut events)[0], format!("missed {}", 3001 - 1024));
    assert_eq!(drain_updates(&mut changes), ["prices opened"]);
}

#[tokio::test]
async fn what_is_received_and_what_is_missed_add_up_across_threads() {
    let registry = Registry::new();
    let mut events = registry.events();
    let flap = |breaker: CircuitBreaker| {
        std::thread::spawn(move || {
            for _ in 0..2500 {
                breaker.force_open();
                breaker.reset();
            }
        })
    };
    let threads = ["a", "b", "c", "d"].map(|name| flap(register_breaker(&registry, name)));

    let mut total = 0;
    while total < 20_000 {
        let update = tokio::time::timeout(secs(60), events.next()).await.unwrap();
        total += if let Update::Missed(missed) = update { missed } else { 1 };
    }
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!((total, drain_updates(&mut events).len()), (20_000, 0));
}

#[test]
fn a_subscription_outlives_its_registry_and_a_dropped_wait_loses_nothing() {
    let registry = Registry::new();
    let (prices, mut events) = (register_breaker(&registry, "prices"), registry.events());
    drop(registry);
    assert!(events.next().now_or_never().is_none());
    prices.force_open();
    assert_eq!(drain_updates(&mut events), ["prices opened"]);
}

#[test]
fn a_listener_may_read_the_registry_and_finds_its_event_there() {
    let (registry, (sender, seen)) = (Registry::new(), std::sync::mpsc::channel());
    let prices = register_breaker(&registry, "prices");
    prices.subscribe(move |_| sender.send(registry.snapshot()).unwrap());
    prices.force_open();

    let all = seen.try_recv().unwrap();
    assert_eq!((all.breakers[0].status.state, all.recent.len()), (CircuitState::Open, 1));
}
