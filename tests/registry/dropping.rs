//! A registry keeps nothing alive, and nothing in it grows for ever.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use allocation_counter::measure;
use tower::Layer;
use tower_ballast::registry::Registry;
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::common::threshold_1_config;
use crate::{count_components, format_paths, register_breaker, register_breakers};

/// Runs `first`, and returns the heap bytes that remain allocated by `more`.
fn measure_heap_growth(first: impl FnOnce(), more: impl FnOnce()) -> i64 {
    first();
    measure(more).bytes_current
}

#[test]
fn a_component_is_listed_until_the_last_service_that_uses_it_is_dropped() {
    let registry = Registry::new();
    let handler = FailureHandler::new("node", FailurePolicy::Fatal).unwrap();
    let (retry, last_good) =
        (RetryBudgetLayer::new(RetryBudget::network()), LastGoodLayer::latest());
    registry.register(&handler).register(&retry).register(&last_good);
    let guard = CircuitBreakerLayer::keyed(register_breakers(&registry, "hosts"), |_: &()| 1);
    let service = (last_good, FailurePolicyLayer::new(handler), guard, retry)
        .layer(Script::new([Step::ok(())]));

    assert_eq!(count_components(&registry), [1; 4]);
    drop(service);
    assert_eq!(count_components(&registry), [0; 4]);
}

#[test]
fn listeners_are_dropped_with_their_breaker() {
    let (registry, (sender, receiver)) = (Registry::new(), mpsc::channel());
    let prices = register_breaker(&registry, "prices");
    prices.subscribe(move |event| sender.send(event.kind).unwrap());
    drop(prices);
    assert_eq!(receiver.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}

#[test]
fn a_listener_that_holds_the_registry_makes_no_cycle() {
    let (registry, witness) = (Registry::new(), Arc::new(()));
    let (prices, held) = (register_breaker(&registry, "prices"), (registry, witness.clone()));
    prices.subscribe(move |_| drop(held.clone()));
    drop(prices);
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[test]
fn joining_a_second_registry_never_takes_a_breaker_out_of_the_first() {
    let (first, done) = (Registry::new(), AtomicBool::new(false));
    let prices = register_breaker(&first, "prices");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                first.snapshot();
            }
        });
        (0..2000).for_each(|_| _ = Registry::new().register(&prices));
        done.store(true, Relaxed);
    });
    assert_eq!(format_paths(&first.snapshot().breakers), ["prices"]);
}

#[test]
fn components_services_and_registries_leak_no_memory() {
    let registry = Registry::new();
    let (lasting, last_good) =
        (register_breaker(&registry, "lasting"), LastGoodLayer::<(), _, _>::latest());
    registry.register(&last_good);
    let churn = |rounds| {
        for _ in 0..rounds {
            register_breaker(&registry, "brief").force_open();
            drop(last_good.clone().named("brief").layer(Script::new([Step::ok(())])));
            Registry::new().register(&lasting);
            drop(registry.events());
        }
    };
    let grown = measure_heap_growth(|| churn(300), || churn(3000));
    assert!(grown < 10_000, "{grown} bytes");
}

#[test]
fn endless_keys_and_a_subscriber_that_never_reads_take_bounded_memory() {
    let registry = Registry::new();
    let shards =
        CircuitBreakers::with_capacity("shards", threshold_1_config().build().unwrap(), 10)
            .unwrap();
    let _stalled = registry.register(&shards).events();
    let flap = |keys: std::ops::Range<u32>| {
        for key in keys {
            shards.try_acquire(key).unwrap().record(Class::Transient);
            shards.reset(&key);
        }
    };
    let grown = measure_heap_growth(|| flap(10_000..30_000), || flap(30_000..50_000));
    assert!(grown < 100_000, "{grown} bytes");
}

#[test]
fn healthy_and_rejected_calls_allocate_nothing_for_a_registry() {
    let registry = Registry::new();
    let (up, down) = (register_breaker(&registry, "up"), register_breaker(&registry, "down"));
    let _events = registry.events();
    down.force_open();
    let allocated = measure(|| {
        up.try_acquire().unwrap().record(Class::Success);
        down.try_acquire().unwrap_err();
    });
    assert_eq!(allocated.count_total, 0);
}
