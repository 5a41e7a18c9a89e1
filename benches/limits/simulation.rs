//! Sends a scenario's traffic through a candidate to the simulated server.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tower::{ServiceExt, service_fn};

use crate::client::{Client, WrapClient};
use crate::scenario::{Scenario, Traffic};
use crate::score::{Recorder, Score};
use crate::server::Server;

struct Simulation {
    scenario: Scenario,
    start: Instant,
    next_item: AtomicU64,
    server: Mutex<Server>,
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

    /// Makes one call, records it, and returns whether it succeeded.
    async fn send_call(&self, client: Client) -> bool {
        let start_time = self.get_time();
        let response = client.oneshot(self.next_item.fetch_add(1, Relaxed));
        let is_success = match self.scenario.caller_timeout {
            Some(seconds) => {
                timeout(Duration::from_secs_f64(seconds), response).await == Ok(Ok(()))
            }
            None => response.await.is_ok(),
        };
        let mut recorder = self.recorder.lock().unwrap();
        recorder.record_call(&self.scenario, start_time, self.get_time(), is_success);
        is_success
    }
}

fn create_transport(simulation: Arc<Simulation>) -> Client {
    Client::new(service_fn(move |_| {
        let simulation = simulation.clone();
        async move {
            let time = simulation.get_time();
            let reply = simulation.server.lock().unwrap().handle_request(time);
            simulation.recorder.lock().unwrap().record_attempt(time, &reply);
            let deadline = simulation.to_instant(reply.completion_time);
            sleep_until(deadline).await;
            simulation.recorder.lock().unwrap().record_timer_delay(deadline.elapsed());
            reply.result
        }
    }))
}

/// Runs `scenario` on the current runtime, whose clock can be paused or real.
pub async fn run_scenario(scenario: Scenario, wrap_client: WrapClient, seed: u64) -> Score {
    let mut rng = fastrand::Rng::with_seed(seed);
    let simulation = Arc::new(Simulation {
        scenario: scenario.clone(),
        start: Instant::now(),
        next_item: AtomicU64::new(0),
        server: Mutex::new(Server::new(scenario.clone(), rng.fork())),
        recorder: Mutex::new(Recorder::new(&scenario)),
    });
    let create_client = |_| wrap_client(create_transport(simulation.clone()));
    let clients: Vec<_> = (0..scenario.client_count).map(create_client).collect();
    let mut tasks = JoinSet::new();
    match scenario.traffic {
        Traffic::OpenLoop { rate, fault_rate } => {
            let mut time = 0.0;
            while time < scenario.duration {
                sleep_until(simulation.to_instant(time)).await;
                let client = clients[rng.usize(..clients.len())].clone();
                let simulation = simulation.clone();
                tasks.spawn(async move {
                    simulation.send_call(client).await;
                });
                while let Some(result) = tasks.try_join_next() {
                    result.unwrap();
                }
                let current_rate = if scenario.is_fault_active(time) { fault_rate } else { rate };
                time -= (1.0 - rng.f64()).ln() / current_rate;
            }
        }
        Traffic::ClosedLoop { task_count } => {
            let deadline = simulation.to_instant(scenario.duration);
            for client in clients.iter().cycle().take(task_count) {
                let client = client.clone();
                let simulation = simulation.clone();
                let send_calls = async move {
                    loop {
                        if !simulation.send_call(client.clone()).await {
                            sleep(Duration::from_millis(100)).await;
                        }
                    }
                };
                // Calls that are in flight at `deadline` are cancelled and not recorded.
                tasks.spawn(async move { timeout_at(deadline, send_calls).await.unwrap_or(()) });
            }
        }
    }
    tasks.join_all().await;
    simulation.recorder.lock().unwrap().compute_score(&scenario)
}
