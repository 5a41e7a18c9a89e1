//! Mock replicas for paused time, behind the client of each protocol.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use http::{Extensions, Request, Response, Uri};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use tokio::time::{Instant, sleep};
use tonic::body::Body;
use tower::{BoxError, Layer, service_fn};
use tower_ballast::grpc::GrpcLayer;
use tower_ballast::http::{HttpLayer, Replay, ReqwestLayer};
use tower_ballast::pool::EndpointSnapshot;
use tower_ballast::registry::Registry;
use tower_ballast::{EndpointPool, RetryBudget, RetryBudgetLayer};

use crate::clients::*;
use crate::common::{ms, secs};

pub const LATENCY: Duration = ms(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behavior {
    Healthy,
    Dead,
    Hung,
    Slow(Duration),
    /// Fails 70% of its calls.
    Flaky,
    /// Responds with 429 and `Retry-After: 5`.
    Throttling,
}

/// The behavior of each replica, and the replica index and start time of each attempt.
#[derive(Clone)]
pub struct Replicas {
    behaviors: Arc<Mutex<Vec<Behavior>>>,
    attempts: Arc<Mutex<Vec<(usize, Instant)>>>,
}

impl Replicas {
    pub fn set_behavior(&self, index: usize, behavior: Behavior) {
        self.behaviors.lock().unwrap()[index] = behavior;
    }

    pub fn set_all_behaviors(&self, behavior: Behavior) {
        self.behaviors.lock().unwrap().fill(behavior);
    }

    pub fn take_attempts(&self) -> Vec<(usize, Instant)> {
        std::mem::take(&mut self.attempts.lock().unwrap())
    }

    pub fn take_indexes(&self) -> Vec<usize> {
        self.take_attempts().into_iter().map(|(index, _)| index).collect()
    }

    /// Returns the fraction of the attempts that went to replica `index`, and clears the log.
    pub fn take_share(&self, index: usize) -> f64 {
        let indexes = self.take_indexes();
        indexes.iter().filter(|other| **other == index).count() as f64 / indexes.len() as f64
    }

    async fn get_status(self, index: usize) -> u16 {
        self.attempts.lock().unwrap().push((index, Instant::now()));
        let behavior = self.behaviors.lock().unwrap()[index];
        let (latency, status) = match behavior {
            Behavior::Healthy => (LATENCY, 200),
            Behavior::Dead => (ms(1), 503),
            Behavior::Hung => (secs(86_400), 200),
            Behavior::Slow(latency) => (latency, 200),
            Behavior::Flaky if fastrand::f64() < 0.7 => (ms(1), 503),
            Behavior::Flaky => (LATENCY, 200),
            Behavior::Throttling => (ms(1), 429),
        };
        sleep(latency).await;
        status
    }

    async fn handle_http(self, host: String) -> Result<Response<String>, BoxError> {
        let status = self.get_status(host.trim_start_matches("replica").parse()?).await;
        let builder = Response::builder().status(status);
        let builder = if status == 429 { builder.header("retry-after", 5) } else { builder };
        Ok(builder.body(String::new())?)
    }

    async fn handle_grpc(self, index: usize) -> Result<Response<Body>, BoxError> {
        let builder = Response::builder().header("content-type", "application/grpc");
        let builder = match self.get_status(index).await {
            200 => builder.header("grpc-status", 0),
            429 => builder.header("grpc-status", 8).header("grpc-retry-pushback-ms", 5000),
            _ => builder.header("grpc-status", 14),
        };
        Ok(builder.body(Body::empty())?)
    }

    async fn handle_reqwest(
        self,
        request: reqwest::Request,
    ) -> Result<reqwest::Response, BoxError> {
        self.handle_http(request.url().host_str().unwrap().into()).await.map(Into::into)
    }
}

#[async_trait::async_trait]
impl Middleware for Replicas {
    async fn handle(
        &self,
        request: reqwest::Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        Ok(self.clone().handle_reqwest(request).await.unwrap())
    }
}

type SetMembers = Box<dyn Fn(&[usize], &[usize])>;

/// A pool named `prices`, whose endpoints have their replica index as their name.
pub struct Fixture {
    pub client: Client,
    pub replicas: Replicas,
    pub registry: Registry,
    set_members: SetMembers,
    take_snapshot: Box<dyn Fn() -> Vec<EndpointSnapshot>>,
}

impl Fixture {
    pub fn new(protocol: Protocol, replica_count: usize) -> Self {
        Self::with_budget(protocol, replica_count, None)
    }

    pub fn with_budget(protocol: Protocol, count: usize, budget: Option<RetryBudget>) -> Self {
        println!("{protocol:?}");
        fastrand::seed(1);
        let behaviors = Arc::new(Mutex::new(vec![Behavior::Healthy; count]));
        let replicas = Replicas { behaviors, attempts: Arc::default() };
        let mock = replicas.clone();
        let fixture = match protocol {
            Protocol::Grpc => {
                let create_endpoint = move |index| {
                    let mock = mock.clone();
                    service_fn(move |_: Request<Body>| mock.clone().handle_grpc(index))
                };
                Self::assemble(replicas, create_endpoint, |pool, registry| {
                    let layer = GrpcLayer::new().idempotent(READ_PATH);
                    let layer = budget.into_iter().fold(layer, GrpcLayer::retry_budget);
                    registry.register(&layer);
                    Client::new(layer.layer_pool(pool), create_grpc_request, check_response)
                })
            }
            Protocol::Plain => {
                let create_endpoint = move |index| {
                    let mock = mock.clone();
                    service_fn(move |()| {
                        let status = mock.clone().get_status(index);
                        async { (status.await == 200).ok_or("unavailable") }
                    })
                };
                Self::assemble(replicas, create_endpoint, |pool, registry| {
                    registry.register(&pool);
                    let service = match budget {
                        Some(budget) => pool.service_with(&RetryBudgetLayer::new(budget)),
                        None => pool.service(),
                    };
                    Client::new(service.hedged(), |_, _| (), Ok)
                })
            }
            _ => {
                let create_uri = |index| format!("http://replica{index}").parse::<Uri>().unwrap();
                Self::assemble(replicas, create_uri, |pool, registry| {
                    let layer = budget.into_iter().fold(HttpLayer::new(), HttpLayer::retry_budget);
                    create_http_client(protocol, layer, pool, registry, mock)
                })
            }
        };
        fixture.set_members(&Vec::from_iter(0..count), &[]);
        fixture
    }

    fn assemble<E: Send + Sync + 'static>(
        replicas: Replicas,
        create_endpoint: impl Fn(usize) -> E + 'static,
        create_client: impl FnOnce(EndpointPool<E>, &Registry) -> Client,
    ) -> Self {
        let (pool, registry) =
            (EndpointPool::new("prices", Vec::<(String, E)>::new()), Registry::new());
        let (client, observed_pool) = (create_client(pool.clone(), &registry), pool.clone());
        let set_members: SetMembers = Box::new(move |primaries, backups| {
            let create_entry = |index: &usize| (index.to_string(), create_endpoint(*index));
            pool.set_endpoints(primaries.iter().map(create_entry));
            pool.set_backups(backups.iter().map(create_entry));
        });
        let take_snapshot = Box::new(move || observed_pool.snapshot());
        Self { client, replicas, registry, set_members, take_snapshot }
    }

    pub fn set_members(&self, primaries: &[usize], backups: &[usize]) {
        (self.set_members)(primaries, backups);
    }

    pub fn count_in_flight(&self) -> u32 {
        (self.take_snapshot)().iter().map(|endpoint| endpoint.in_flight).sum()
    }

    /// Spawns 50 reads per second for `seconds`, and returns the number that failed.
    pub async fn run_load(&self, seconds: u64) -> usize {
        let mut calls = Vec::new();
        for _ in 0..seconds * 50 {
            calls.push(tokio::spawn(self.client.send_read()));
            sleep(ms(20)).await;
        }
        let outcomes = join_all(calls).await;
        assert_eq!(self.count_in_flight(), 0);
        outcomes.into_iter().filter(|outcome| outcome.as_ref().unwrap().is_err()).count()
    }

    /// Gives the pool a latency estimate, and clears the attempt log.
    pub async fn warm_up(&self) {
        assert_eq!(self.run_load(2).await, 0);
        self.replicas.take_attempts();
    }
}

fn create_http_client(
    protocol: Protocol,
    layer: HttpLayer,
    pool: EndpointPool<Uri>,
    registry: &Registry,
    mock: Replicas,
) -> Client {
    if protocol == Protocol::Hyper {
        let layer = layer.with_pool(ORIGIN, pool).unwrap();
        registry.register(&layer);
        let service = layer.layer(service_fn(move |request: Request<Replay<String>>| {
            mock.clone().handle_http(request.uri().host().unwrap().into())
        }));
        let create_request = |method, id| create_http_request::<String>(ORIGIN, method, id);
        return Client::new(service, create_request, check_response);
    }
    let layer = ReqwestLayer::from(layer).with_pool(ORIGIN, pool).unwrap();
    registry.register(&layer);
    if protocol == Protocol::Reqwest {
        let inner = service_fn(move |request| mock.clone().handle_reqwest(request));
        return Client::from_reqwest(layer.layer(inner));
    }
    Client::from_reqwest(ClientBuilder::new(create_reqwest_client()).with(layer).with(mock).build())
}

pub fn create_reqwest_client() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}
