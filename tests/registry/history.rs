//! Last errors and recent transitions.

use tokio::time::advance;
use tower::{Layer, ServiceExt};
use tower_ballast::CircuitBreakerLayer;
use tower_ballast::registry::Registry;
use tower_ballast::testing::{Script, Step};

use crate::common::{call, secs};
use crate::{register_breaker, register_breakers};

#[tokio::test(start_paused = true)]
async fn an_outage_is_two_lines_of_history_and_leaves_its_last_error() {
    let registry = Registry::new();
    let failures = ["refused", "reset"].map(|text| Step::fail_with(move || text));
    let script = Script::new(failures.into_iter().chain([Step::ok(())]));
    let service = CircuitBreakerLayer::new(register_breaker(&registry, "prices")).layer(script);
    for expected in ["refused", "reset", "reset"] {
        let _ = call(&service).await;
        assert_eq!(registry.snapshot().breakers[0].last_error.as_deref(), Some(expected));
        advance(secs(10)).await;
    }

    let recent = registry.snapshot().recent;
    let lines: Vec<_> =
        recent.iter().map(|event| (event.kind.name(), event.error.as_deref())).collect();
    assert_eq!(lines, [("closed", None), ("opened", Some("refused"))]);
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_last_error_truncated_at_a_character_boundary() {
    let registry = Registry::new();
    let script =
        Script::<()>::new([Step::fail_with(|| "short"), Step::fail_with(|| "€".repeat(1000))]);
    let service =
        CircuitBreakerLayer::keyed(register_breakers(&registry, "hosts"), |host: &&str| *host)
            .layer(script);
    for host in ["a", "b"] {
        service.clone().oneshot(host).await.unwrap_err();
    }

    let errors: Vec<_> =
        registry.snapshot().breakers.into_iter().map(|entry| entry.last_error).collect();
    let truncated = format!("{0} [...] {0}", "€".repeat(169));
    assert_eq!(errors, [Some("short".into()), Some(truncated)]);
}

#[test]
fn only_the_newest_200_transitions_are_kept() {
    let registry = Registry::new();
    let shards = register_breakers(&registry, "shards");
    (0..500).for_each(|shard| shards.force_open(&shard));

    let keys = registry.snapshot().recent.into_iter().map(|event| event.key.clone().unwrap());
    assert!(keys.eq((300..500).rev().map(|shard| shard.to_string())));
}
