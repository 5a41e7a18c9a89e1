//! Sends a scenario's traffic through a candidate and records the results. Uses Tokio's clock,
//! which may be paused or real.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tower::{ServiceExt, service_fn};

use crate::client::{Call, Client, Failure, WrapClient};
use crate::scenario::{Fault, Scenario, Topology};
use crate::virtual_time::{map_in_parallel, run_paused};

/// Counters summed over one or more runs.
#[derive(Clone, Default)]
pub struct Score {
    runs: f64,
    rate: f64,
    /// In these three arrays, index 0 counts outside faults and index 1 counts during faults.
    arrived: [f64; 2],
    succeeded: [f64; 2],
    attempts: [f64; 2],
    /// For each second, the number of successful requests that arrived in it and the number of
    /// attempts.
    seconds: Vec<[f64; 2]>,
}

impl Score {
    /// Returns the failed requests that arrived while the dependency was healthy, in seconds of
    /// traffic.
    pub fn lost_seconds(&self) -> f64 {
        (self.arrived[0] - self.succeeded[0]) / self.rate / self.runs
    }

    /// Returns the success rate of the requests that arrived during a fault.
    pub fn fault_success_rate(&self) -> f64 {
        self.succeeded[1] / self.arrived[1]
    }

    /// Returns the number of attempts per request during faults.
    pub fn fault_load(&self) -> f64 {
        self.attempts[1] / self.arrived[1]
    }

    pub fn overall_success_rate(&self) -> f64 {
        self.succeeded.iter().sum::<f64>() / self.arrived.iter().sum::<f64>()
    }

    pub fn meets_targets(&self, scenario: &Scenario) -> bool {
        scenario.min_success_rate.is_none_or(|minimum| self.fault_success_rate() >= minimum)
            && scenario.max_load.is_none_or(|maximum| self.fault_load() <= maximum)
    }

    /// Returns the successes and attempts in each second, as multiples of the arrival rate.
    pub fn timeline(&self) -> impl Iterator<Item = [f64; 2]> {
        self.seconds.iter().map(|counts| counts.map(|count| count / self.rate / self.runs))
    }

    pub fn merge(mut self, other: Self) -> Self {
        let add =
            |sums: &mut [f64; 2], more: [f64; 2]| *sums = [sums[0] + more[0], sums[1] + more[1]];
        self.runs += other.runs;
        add(&mut self.arrived, other.arrived);
        add(&mut self.succeeded, other.succeeded);
        add(&mut self.attempts, other.attempts);
        self.seconds.iter_mut().zip(other.seconds).for_each(|(sums, more)| add(sums, more));
        self
    }

    fn count_in_second(&mut self, time: f64, series_index: usize) {
        if let Some(counts) = self.seconds.get_mut(time as usize) {
            counts[series_index] += 1.0;
        }
    }
}

struct Simulation {
    scenario: Scenario,
    start: Instant,
    state: Mutex<State>,
}

struct State {
    random: Rng,
    /// The time at which the FIFO server's queue becomes empty.
    idle_at: f64,
    score: Score,
}

impl Simulation {
    fn to_instant(&self, time: f64) -> Instant {
        self.start + Duration::from_secs_f64(time)
    }

    /// Returns the completion time and the result of an attempt that arrives now.
    fn process_attempt(&self, origin: u32) -> (f64, Result<(), Failure>) {
        let (scenario, now) = (&self.scenario, self.start.elapsed().as_secs_f64());
        let (mut state, window) =
            (self.state.lock().unwrap(), scenario.find_fault_window(now, origin));
        state.score.attempts[usize::from(window.is_some())] += 1.0;
        state.score.count_in_second(now, 1);
        let (latency, sample) = (scenario.latency * (0.5 + state.random.f64()), state.random.f64());
        let error = (now + 0.002, Err(Failure::UNAVAILABLE));
        let start_time = match (scenario.fault, window) {
            (Fault::Errors(share), Some(_)) if sample < share => return error,
            (Fault::ColdStart, Some((start_time, end_time)))
                if now < start_time.midpoint(end_time) =>
            {
                return error;
            }
            (Fault::Hang, Some(_)) => now + 1e6,
            (Fault::Pause, Some((_, end_time))) => end_time,
            (Fault::Overload | Fault::ColdStart, _) => {
                let processing_start = state.idle_at.max(now);
                state.idle_at =
                    processing_start + 1.0 / (scenario.rate * self.capacity(processing_start));
                state.idle_at
            }
            _ => now,
        };
        (start_time + latency, Ok(()))
    }

    fn capacity(&self, time: f64) -> f64 {
        match (self.scenario.find_fault_window(time, 0), self.scenario.fault) {
            (None, _) => 1.25,
            (Some(_), Fault::Overload) => 0.3,
            (Some((start_time, end_time)), _) => {
                (1.25 - 2.1 * (end_time - time) / (end_time - start_time)).max(0.2)
            }
        }
    }

    async fn send_request(self: Arc<Self>, client: Client, call: Call) {
        let now = self.start.elapsed().as_secs_f64();
        let caller_timeout = Duration::from_secs_f64(5.0 * self.scenario.attempt_timeout);
        let succeeded = matches!(timeout(caller_timeout, client.oneshot(call)).await, Ok(Ok(())));
        let during_fault =
            usize::from(self.scenario.find_fault_window(now, call.origin_index).is_some());
        let score = &mut self.state.lock().unwrap().score;
        score.arrived[during_fault] += 1.0;
        if succeeded {
            score.succeeded[during_fault] += 1.0;
            score.count_in_second(now, 0);
        }
    }
}

pub async fn run(scenario: Scenario, wrap_client: WrapClient, seed: u64) -> Score {
    let mut arrivals = Rng::with_seed(seed);
    let seconds = vec![[0.0; 2]; scenario.run as usize];
    let score = Score { runs: 1.0, rate: scenario.rate, seconds, ..Score::default() };
    let state = Mutex::new(State { random: arrivals.fork(), idle_at: 0.0, score });
    let simulation = Arc::new(Simulation { scenario, start: Instant::now(), state });

    let shared = simulation.clone();
    let dependency = Client::new(service_fn(move |call: Call| {
        let (completion_time, outcome) = shared.process_attempt(call.origin_index);
        let completion_time = shared.to_instant(completion_time);
        async move {
            sleep_until(completion_time).await;
            outcome
        }
    }));
    let scenario = &simulation.scenario;
    let (clients, origins, hops) = match scenario.topology {
        Topology::Clients(clients) => (clients, 1, 1),
        Topology::Origins(origins) => (1, origins, 1),
        Topology::Chain(hops) => (1, 1, hops),
    };
    let attempt_timeout = Some(Duration::from_secs_f64(scenario.attempt_timeout));
    let client =
        |_| (0..hops).fold(dependency.clone(), |inner, _| wrap_client(inner, attempt_timeout));
    let clients: Vec<_> = (0..clients).map(client).collect();

    let (mut requests, mut time) = (JoinSet::new(), 0.0);
    for item in 0.. {
        time -= (1.0 - arrivals.f64()).ln() / scenario.rate;
        if time >= scenario.run {
            break;
        }
        sleep_until(simulation.to_instant(time)).await;
        let client = clients[arrivals.usize(..clients.len())].clone();
        let call = Call { origin_index: arrivals.u32(..origins), route_index: 0, item };
        requests.spawn(simulation.clone().send_request(client, call));
        while let Some(ended) = requests.try_join_next() {
            ended.unwrap();
        }
    }
    requests.join_all().await;
    simulation.state.lock().unwrap().score.clone()
}

/// Returns the sum of the scores of `seed_count` runs. Runs in virtual time on two threads.
pub fn simulate(scenario: &Scenario, wrap_client: WrapClient, seed_count: u64) -> Score {
    let scores = map_in_parallel(seed_count as usize, |seed| {
        run_paused(seed as u64, run(scenario.clone(), wrap_client, seed as u64))
    });
    scores.into_iter().reduce(Score::merge).unwrap()
}
