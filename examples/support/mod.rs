//! Code shared by the HTTP examples: a price service that fails, and a layer that prints its
//! events.

mod loopback;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
pub use loopback::serve;
use tower_ballast::http::{HttpLayer, LastGood};
use tower_ballast::{BreakerConfig, ConfigError};

/// Creates a router whose `/prices/{symbol}` route succeeds only on its second request.
pub fn create_price_router() -> Router {
    static REQUESTS: AtomicU32 = AtomicU32::new(0);
    let price = async || match REQUESTS.fetch_add(1, Relaxed) {
        1 => (StatusCode::OK, "42.10"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "the database is down"),
    };
    Router::new().route("/prices/{symbol}", get(price)).route("/health", get(async || "fine"))
}

/// Creates a layer with last-good that prints its events. A low failure threshold keeps the
/// examples short.
pub fn create_logging_layer() -> Result<HttpLayer, ConfigError> {
    let breaker =
        BreakerConfig::builder().failure_threshold(2).cooldown(Duration::from_secs(10)).build()?;
    let layer = HttpLayer::new()
        .breaker_config(breaker)
        .last_good(LastGood::public(Duration::from_secs(60)));
    layer.subscribe(|event| println!("    {:?}", event.kind));
    Ok(layer)
}

/// The paths to request, in order, each with a description of the expected behavior.
pub const DEMO_REQUESTS: [(&str, &str); 5] = [
    ("/prices/ACME", "a retry hides one failure"),
    ("/prices/ACME", "the service is down, so the last good answer stands in"),
    ("/prices/INIT", "nothing is stored for this one, and its failure opens the breaker"),
    ("/prices/ACME", "the open breaker spares the service, and the stored answer comes at once"),
    ("/prices/INIT", "with nothing stored, the caller gets the rejection"),
];
