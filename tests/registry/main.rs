//! The registry, in paused time.

#[path = "../common/mod.rs"]
mod common;

mod dropping;
mod history;
mod listing;
#[cfg(feature = "http")]
mod protocol_layers;
#[cfg(feature = "cycle")]
mod scheduler;
mod subscribers;

use futures_util::FutureExt;
use tower_ballast::registry::{Entry, Registry, Update, Updates};
use tower_ballast::{CircuitBreaker, CircuitBreakers, Key};

use crate::common::threshold_1_config;

fn register_breaker(registry: &Registry, name: &str) -> CircuitBreaker {
    let breaker = CircuitBreaker::new(name, threshold_1_config().build().unwrap());
    registry.register(&breaker);
    breaker
}

fn register_breakers<K: Key>(registry: &Registry, name: &str) -> CircuitBreakers<K> {
    let breakers = CircuitBreakers::new(name, threshold_1_config().build().unwrap());
    registry.register(&breakers);
    breakers
}

/// Returns `name`, or `name/key` if `key` is set.
fn format_path(name: &str, key: &Option<String>) -> String {
    key.as_ref().map_or(name.to_owned(), |key| format!("{name}/{key}"))
}

fn format_paths<T>(entries: &[Entry<T>]) -> Vec<String> {
    entries.iter().map(|entry| format_path(&entry.name, &entry.key)).collect()
}

/// Returns the numbers of registered breakers, throttles, policies and stores.
fn count_components(registry: &Registry) -> [usize; 4] {
    let all = registry.snapshot();
    [all.breakers.len(), all.throttles.len(), all.policies.len(), all.stores.len()]
}

/// Removes the pending updates and formats each as one line.
fn drain_updates(updates: &mut Updates) -> Vec<String> {
    let line = |update| match update {
        Update::Event(event) => {
            format!("{} {}", format_path(&event.name, &event.key), event.kind.name())
        }
        #[cfg(feature = "cycle")]
        Update::Tick { scheduler, summary } => format!("{scheduler} tick {}", summary.tick_id),
        Update::Missed(missed) => format!("missed {missed}"),
        other => panic!("{other:?}"),
    };
    std::iter::from_fn(|| tokio::task::unconstrained(updates.next()).now_or_never())
        .map(line)
        .collect()
}

/// Runs `test` twice: with registration before the components are created, and with registration
/// after.
#[cfg(any(feature = "http", feature = "cycle"))]
async fn run_in_both_registration_orders(test: impl AsyncFn(&Registry, &Registry, &Registry)) {
    let (used, unused) = (Registry::new(), Registry::new());
    test(&used, &unused, &used).await;
    test(&unused, &used, &used).await;
    assert_eq!(count_components(&used), [0; 4], "something is listed after it was dropped");
}
