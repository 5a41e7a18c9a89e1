//! Fixtures that register components, and helpers that query the health service.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use serde_json::Value;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ballast::cycle::{Scheduler, node_fn};
use tower_ballast::health::{HealthBody, HealthService};
use tower_ballast::registry::Registry;
use tower_ballast::{BoxError, CircuitBreaker, CircuitBreakerLayer, CircuitBreakers, Key, Tier};

use crate::common::{secs, threshold_1_config};

/// HTML markup, and line breaks that would split a server-sent event if they were not escaped.
pub const UNESCAPED_TEXT: &str =
    "</script><img src=x> &amp; \"a\"\r\n\r\nevent: tick\ndata: 1\n\n<b>é";

/// A registry and its health service.
pub struct Fixture {
    pub registry: Registry,
    pub health: HealthService,
}

impl Fixture {
    pub fn new() -> Self {
        let registry = Registry::new();
        Self { health: HealthService::new(&registry), registry }
    }

    pub fn register_breaker(&self, name: &str) -> CircuitBreaker {
        let breaker = CircuitBreaker::new(name, threshold_1_config().build().unwrap());
        self.registry.register(&breaker);
        breaker
    }

    pub fn register_breakers<K: Key>(&self, name: &str) -> CircuitBreakers<K> {
        let breakers = CircuitBreakers::new(name, threshold_1_config().build().unwrap());
        self.registry.register(&breakers);
        breakers
    }

    pub fn register_robot(&self) -> Robot {
        let lidar_fails = Arc::new(AtomicBool::new(false));
        let should_fail = lidar_fails.clone();
        let lidar = node_fn("lidar", move |_| match should_fail.load(Relaxed) {
            true => Err("no echo".into()),
            false => Ok(()),
        });
        let mut scheduler = Scheduler::named("robot");
        scheduler.add(lidar).tier(Tier::Safety).done().unwrap();
        scheduler.add(node_fn("drive", |_| Ok(()))).tier(Tier::Execution).done().unwrap();
        self.registry.register(&scheduler);
        Robot { scheduler, lidar_fails }
    }

    pub async fn get(&self, path: &str) -> (StatusCode, Value) {
        send_request(&self.health, Request::get(path).body(()).unwrap()).await
    }

    pub async fn status(&self) -> Value {
        self.get("/status").await.1
    }
}

/// A scheduler with the safety node `lidar` and the execution node `drive`.
pub struct Robot {
    pub scheduler: Scheduler,
    lidar_fails: Arc<AtomicBool>,
}

impl Robot {
    /// Makes `lidar` fail for the two ticks that trigger an emergency, and then restores it.
    pub async fn cause_emergency(&mut self) {
        self.lidar_fails.store(true, Relaxed);
        for _ in 0..2 {
            self.scheduler.tick().await.unwrap();
        }
        self.lidar_fails.store(false, Relaxed);
    }
}

/// Makes one call through `layer` to a service that returns `outcome`.
pub async fn call_through<L>(layer: L, outcome: Result<(), &str>)
where
    L: Layer<tower::util::BoxCloneService<(), (), BoxError>, Service: Service<()>>,
{
    let outcome = outcome.map_err(str::to_owned);
    let inner = service_fn(move |()| std::future::ready(outcome.clone().map_err(BoxError::from)));
    let _ = layer.layer(inner.boxed_clone()).oneshot(()).await;
}

pub async fn trip_breaker(breaker: &CircuitBreaker, error: &str) {
    call_through(CircuitBreakerLayer::new(breaker.clone()), Err(error)).await;
}

pub async fn record_success(breaker: &CircuitBreaker) {
    call_through(CircuitBreakerLayer::new(breaker.clone()), Ok(())).await;
}

/// Sends `request`, checks the response headers, and returns the status and the JSON body.
pub async fn send_request<S, B>(service: &S, request: Request<B>) -> (StatusCode, Value)
where
    S: Service<Request<B>, Response = Response<HealthBody>, Error = Infallible> + Clone,
{
    let (head, body) = service.clone().oneshot(request).await.unwrap().into_parts();
    assert_eq!(head.headers["content-type"], "application/json");
    assert_eq!(head.headers["x-content-type-options"], "nosniff");
    assert_eq!(head.headers["cache-control"], "no-store");
    (head.status, serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap())
}

/// Returns the value of `field` from each element of `items`.
pub fn select_field(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

pub fn create_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().timeout(secs(60)).build().unwrap()
}
