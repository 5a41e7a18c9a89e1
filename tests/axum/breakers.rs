//! A breaker for each route.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use tower::layer::layer_fn;
use tower_ballast::CircuitState;
use tower_ballast::http::AxumLayer;

use crate::loopback::serve;
use crate::support::{Backend, create_layer, get_text, send_get};

#[tokio::test]
async fn a_route_has_one_breaker_over_all_its_paths_and_connections() {
    let (prices, layer) = (Backend::down(), create_layer());
    let app = Router::new()
        .route("/prices/{symbol}", prices.create_route("42"))
        .route("/health", Backend::default().create_route("fine"));
    let origin = serve(app.layer(AxumLayer::from(layer.clone()))).await;
    for path in ["/prices/a", "/prices/b", "/prices/c"] {
        assert_eq!(send_get(&origin, path).await.status(), 500);
    }
    assert_eq!(layer.breakers().state(&"/prices/{symbol}".into()), CircuitState::Open);

    let rejection = send_get(&origin, "/prices/d").await;
    assert_eq!((rejection.status().as_u16(), prices.calls()), (503, 9));
    let wait: u32 = rejection.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((3500..=3600).contains(&wait), "{wait}");
    assert_eq!(rejection.text().await.unwrap(), "");
    assert_eq!(get_text(&origin, "/health").await, "fine");
}

#[tokio::test]
async fn a_breaker_that_is_held_open_still_names_a_wait() {
    let layer = create_layer();
    layer.breakers().force_open(&"/".into());
    let app = Router::new().route("/", Backend::default().create_route("fine"));
    let rejection = send_get(&serve(app.layer(AxumLayer::from(layer))).await, "/").await;
    assert_eq!(rejection.status(), 503);
    assert_eq!(rejection.headers()["retry-after"], "30");
}

#[tokio::test]
async fn nested_routes_are_keyed_with_their_prefix() {
    let layer = create_layer();
    let nested = |backend: Backend| {
        Router::new()
            .route("/item", backend.create_route("fine"))
            .layer(AxumLayer::from(layer.clone()))
    };
    let app = Router::new()
        .nest("/a", nested(Backend::down()))
        .nest_service("/b", nested(Backend::down()))
        .nest("/c", nested(Backend::default()));
    let origin = serve(app).await;
    for path in ["/a/item", "/b/item"] {
        for _ in 0..3 {
            assert_eq!(send_get(&origin, path).await.status(), 500);
        }
        assert_eq!(layer.breakers().state(&path.into()), CircuitState::Open, "{path}");
    }
    assert_eq!(get_text(&origin, "/c/item").await, "fine");
}

#[tokio::test]
async fn unrouted_paths_share_one_breaker() {
    let layer = create_layer();
    let app = Router::new().fallback_service(Backend::down().create_route("fine"));
    let origin = serve(app.layer(AxumLayer::from(layer.clone()))).await;
    for path in ["/a", "/b", "/c"] {
        send_get(&origin, path).await;
    }
    assert_eq!(layer.breakers().state(&"fallback".into()), CircuitState::Open);
}

#[tokio::test]
async fn a_key_of_the_users_replaces_the_route() {
    let layer = create_layer().key_by(|_| "database");
    layer.breakers().force_open(&"database".into());
    let app = Router::new().route("/", Backend::default().create_route("fine"));
    assert_eq!(send_get(&serve(app.layer(AxumLayer::from(layer))).await, "/").await.status(), 503);
}

#[tokio::test]
async fn axum_applies_a_layer_again_while_it_serves() {
    let applied = Arc::new(AtomicUsize::new(0));
    let counter = applied.clone();
    let counting = layer_fn(move |route: axum::routing::Route| {
        counter.fetch_add(1, Relaxed);
        route
    });
    let origin =
        serve(Router::new().route("/", Backend::default().create_route("fine")).layer(counting))
            .await;
    send_get(&origin, "/").await;
    let before = applied.load(Relaxed);
    send_get(&origin, "/").await;
    assert!(applied.load(Relaxed) > before);
}
