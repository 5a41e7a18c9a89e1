//! The layer configuration, mock backend and HTTP client of the axum tests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::routing::{MethodRouter, any};
use http::StatusCode;
use reqwest::{Client, ClientBuilder, Response};
use tower_ballast::http::HttpLayer;
use tower_ballast::retry::RetryBudgetBuilder;
use tower_ballast::{BreakerConfig, RetryBudget};

pub fn three_attempt_budget() -> RetryBudgetBuilder {
    RetryBudget::network().to_builder().max_attempts(3).backoff(Duration::from_millis(1))
}

/// Creates a layer with three attempts and a breaker that opens for an hour after three failed
/// calls.
pub fn create_layer() -> HttpLayer {
    let breaker = BreakerConfig::builder().failure_threshold(3).cooldown(Duration::from_secs(3600));
    HttpLayer::new()
        .retry_budget(three_attempt_budget().build().unwrap())
        .breaker_config(breaker.build().unwrap())
}

/// A mock dependency of a handler. It is healthy by default.
#[derive(Clone, Default)]
pub struct Backend {
    down: Arc<AtomicBool>,
    calls: Arc<AtomicUsize>,
}

impl Backend {
    pub fn down() -> Self {
        let backend = Self::default();
        backend.fail();
        backend
    }

    pub fn fail(&self) {
        self.down.store(true, Relaxed);
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Relaxed)
    }

    /// Creates a route that returns `get_text` for any method, or a 500 once the backend is down.
    pub fn create_route(&self, text: &'static str) -> MethodRouter {
        let Self { down, calls } = self.clone();
        any(async move || {
            calls.fetch_add(1, Relaxed);
            if down.load(Relaxed) { Err(StatusCode::INTERNAL_SERVER_ERROR) } else { Ok(text) }
        })
    }
}

pub fn create_client_builder() -> ClientBuilder {
    Client::builder().no_proxy()
}

pub fn create_client() -> Client {
    create_client_builder().build().unwrap()
}

/// Sends a GET on a new connection.
pub async fn send_get(origin: &str, path: &str) -> Response {
    create_client().get(format!("{origin}{path}")).send().await.unwrap()
}

pub async fn get_text(origin: &str, path: &str) -> String {
    send_get(origin, path).await.text().await.unwrap()
}
