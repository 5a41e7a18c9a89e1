//! Sends a scenario's traffic through a candidate to the simulated replicas.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tower::{ServiceExt, service_fn};

use crate::client::{Body, Client, CreateClient, Transport, parse_replica_index};
use crate::replica::Replica;
use crate::scenario::Scenario;
use crate::score::{Recorder, Score};

struct Simulation {
    scenario: Scenario,
    start: Instant,
    replicas: Vec<Mutex<Replica>>,
    recorder: Mutex<Recorder>,
}

impl Simulation {
    fn get_time(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// Rounds `time` to the nearest millisecond, because Tokio's timer would always round it up.
    fn to_instant(&self, time: f64) -> Instant {
        self.start + Duration::from_millis((time * 1000.0).round() as u64)
    }

    async fn send_call(self: Arc<Self>, client: Client, item: u64) {
        let start_time = self.get_time();
        let caller_timeout = Duration::from_secs_f64(self.scenario.cluster.get_caller_timeout());
        let is_success = matches!(timeout(caller_timeout, client.oneshot(item)).await, Ok(Ok(())));
        let mut recorder = self.recorder.lock().unwrap();
        recorder.record_call(&self.scenario, start_time, self.get_time(), is_success);
    }

    async fn send_attempt(self: Arc<Self>, index: usize) -> std::io::Result<Response<Body>> {
        let time = self.get_time();
        let reply = self.replicas[index].lock().unwrap().handle_request(time);
        self.recorder.lock().unwrap().record_attempt(&self.scenario, time, index);
        sleep_until(self.to_instant(reply.completion_time)).await;
        Ok(Response::builder().status(reply.result?).body(Body::new()).unwrap())
    }
}

fn create_transport(simulation: Arc<Simulation>) -> Transport {
    Transport::new(service_fn(move |request: Request<Body>| {
        simulation.clone().send_attempt(parse_replica_index(request.uri()))
    }))
}

/// Runs `scenario` on the current runtime, whose clock can be paused or real.
pub async fn run_scenario(scenario: Scenario, create_client: CreateClient, seed: u64) -> Score {
    let mut rng = fastrand::Rng::with_seed(seed).fork();
    let replica_count = scenario.cluster.replica_count;
    let create_replica = |index| Mutex::new(Replica::new(&scenario, index, rng.fork()));
    let simulation = Arc::new(Simulation {
        scenario: scenario.clone(),
        start: Instant::now(),
        replicas: (0..replica_count).map(create_replica).collect(),
        recorder: Mutex::default(),
    });
    let clients: Vec<_> = (0..scenario.client_count)
        .map(|_| create_client(create_transport(simulation.clone()), replica_count))
        .collect();
    let mut tasks = JoinSet::new();
    let (mut time, mut item) = (0.0, 0);
    while time < scenario.duration {
        let arrival = simulation.to_instant(time);
        if arrival > Instant::now() {
            sleep_until(arrival).await;
        }
        let client = clients[rng.usize(..clients.len())].clone();
        tasks.spawn(simulation.clone().send_call(client, item));
        while let Some(result) = tasks.try_join_next() {
            result.unwrap();
        }
        item += 1;
        time -= (1.0 - rng.f64()).ln() / scenario.rate;
    }
    tasks.join_all().await;
    simulation.recorder.lock().unwrap().compute_score(&scenario)
}
