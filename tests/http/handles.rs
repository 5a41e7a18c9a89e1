//! Handles and listeners that are taken before a setter.

use tower_ballast::http::HttpLayer;
use tower_ballast::registry::Registry;
use tower_ballast::{BreakerConfig, CircuitBreakers, CircuitState, ErrorKind};

use crate::common::{EventRecorder, three_attempt_budget, threshold_3_config};
use crate::support::origin::{Origin, status};
use crate::support::{MOCK_URL, get, send};

fn configure(layer: HttpLayer) -> HttpLayer {
    layer
        .named("prices")
        .retry_budget(three_attempt_budget().build().unwrap())
        .breaker_config(threshold_3_config().build().unwrap())
}

#[tokio::test(start_paused = true)]
async fn an_early_handle_controls_and_observes_the_configured_layer() {
    let layer = HttpLayer::new();
    let handle = layer.breakers().clone();
    let (layer, origin) = (configure(layer), Origin::new([status(500)]));
    for _ in 0..3 {
        send(&layer, &origin, get(MOCK_URL)).await.unwrap();
    }
    assert_eq!((handle.name(), handle.state(&MOCK_URL.into())), ("prices", CircuitState::Open));
    let rejection = send(&layer, &origin, get(MOCK_URL)).await.unwrap_err();
    assert!(rejection.to_string().contains("`prices`"), "{rejection}");

    handle.reset(&MOCK_URL.into());
    assert_eq!(send(&layer, &origin, get(MOCK_URL)).await.unwrap().status(), 500);
}

#[tokio::test(start_paused = true)]
async fn an_early_command_and_an_early_registration_survive_the_setters() {
    let (layer, registry) = (HttpLayer::new(), Registry::new());
    registry.register(&layer);
    layer.breakers().force_open(&MOCK_URL.into());
    let layer = configure(layer);
    let rejection = send(&layer, &Origin::new([status(200)]), get(MOCK_URL)).await.unwrap_err();
    assert_eq!(rejection.kind(), ErrorKind::CircuitOpen);
    let names: Vec<_> = registry.snapshot().breakers.into_iter().map(|entry| entry.name).collect();
    assert_eq!(names, ["prices"]);
}

#[tokio::test(start_paused = true)]
async fn early_listeners_get_the_events_under_the_new_name() {
    let (layer, events) = (HttpLayer::new(), EventRecorder::default());
    layer.subscribe(events.listener());
    let layer = configure(layer);
    send(&layer, &Origin::new([status(503), status(200)]), get(MOCK_URL)).await.unwrap();
    layer.breakers().force_open(&MOCK_URL.into());
    let lines: Vec<_> = events
        .recorded()
        .into_iter()
        .map(|event| format!("{} {}", event.name, event.kind.name()))
        .collect();
    assert_eq!(lines, ["prices retrying", "prices opened"]);
}

#[test]
fn clones_with_different_names_have_their_own_breakers() {
    let base = HttpLayer::new();
    let base_handle = base.breakers().clone();
    let (first, second) = (base.clone().named("first"), base.clone().named("second"));
    first.breakers().force_open(&MOCK_URL.into());
    assert_eq!(
        [base_handle.name(), first.breakers().name(), second.breakers().name()],
        ["http", "first", "second"]
    );
    assert!(base_handle.is_empty() && second.breakers().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_listener_gets_each_event_of_shared_breakers_once() {
    let (base, events) = (HttpLayer::new(), EventRecorder::default());
    base.subscribe(events.listener());
    let shared = CircuitBreakers::new("hosts", BreakerConfig::network());
    let _parts = [(); 3].map(|()| base.clone().with_breakers(shared.clone()).breaker_layer());
    drop(base);
    shared.force_open(&MOCK_URL.into());
    assert_eq!(events.recorded().len(), 1);
}
