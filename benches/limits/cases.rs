//! The fixed scenarios.

use crate::scenario::{
    Distribution, Quota, QuotaAlgorithm, Scenario, ServerConfig, Traffic, WorkerPool,
};

/// A scenario and the maximum of its lost seconds, if it has one.
pub struct Case {
    pub scenario: Scenario,
    pub max_lost_seconds: Option<f64>,
}

/// Returns the five quota scenarios, in which a 429 takes `throttled_latency` seconds.
pub fn create_quota_cases(throttled_latency: f64) -> Vec<Case> {
    let base = Quota {
        rate: 50.0,
        fault_rate_factor: 1.0,
        algorithm: QuotaAlgorithm::TokenBucket { capacity: 10.0 },
        sends_retry_after: false,
        latency: 0.1,
        throttled_latency,
        random_throttle_probability: 0.0,
    };
    let create_case = |(name, client_count, quota): (&str, usize, Quota)| Case {
        scenario: Scenario {
            name: name.into(),
            duration: 60.0,
            fault_interval: if quota.fault_rate_factor < 1.0 { 20.0..35.0 } else { 0.0..0.0 },
            traffic: Traffic::ClosedLoop { task_count: 32 },
            client_count,
            caller_timeout: None,
            server: ServerConfig::Quota(quota),
        },
        max_lost_seconds: None,
    };
    let fixed_window = QuotaAlgorithm::FixedWindow { length: 1.0 };
    let rows = [
        ("token bucket", 1, base),
        ("token bucket with Retry-After", 1, Quota { sends_retry_after: true, ..base }),
        ("fixed 1 s window", 1, Quota { algorithm: fixed_window, ..base }),
        ("30% of the quota for 15 s", 1, Quota { fault_rate_factor: 0.3, ..base }),
        ("4 clients", 4, base),
    ];
    rows.map(create_case).into()
}

pub const BASE_POOL: WorkerPool = WorkerPool {
    worker_count: 10,
    fault_worker_count: 10,
    mean_service_time: 0.05,
    fault_service_time_factor: 1.0,
    fault_network_delay: 0.0,
    distribution: Distribution::LogNormal { sigma: 0.5 },
    error_probability: 0.0,
};

/// Returns a scenario with 10 s before and after a fault of 20 s.
pub fn create_pool_scenario(
    name: &str,
    traffic: Traffic,
    client_count: usize,
    pool: WorkerPool,
    caller_timeout: f64,
) -> Scenario {
    Scenario {
        name: name.into(),
        duration: 40.0,
        fault_interval: 10.0..30.0,
        traffic,
        client_count,
        caller_timeout: Some(caller_timeout),
        server: ServerConfig::Workers(pool),
    }
}

/// Returns seven scenarios with overload, followed by eight without.
pub fn create_overload_cases() -> Vec<Case> {
    let create_traffic = |fault_rate| Traffic::OpenLoop { rate: 140.0, fault_rate };
    let (steady, surge) = (create_traffic(140.0), create_traffic(400.0));
    let reduce_workers = |fault_worker_count| WorkerPool { fault_worker_count, ..BASE_POOL };
    let slow_pool = WorkerPool { fault_service_time_factor: 1.0 / 0.3, ..BASE_POOL };
    let overloaded_rows = [
        ("400 a second", surge, 1, BASE_POOL, 0.6),
        ("1,000 a second", create_traffic(1000.0), 1, BASE_POOL, 0.6),
        ("400 a second from the start", surge, 1, BASE_POOL, 0.6),
        ("30% of the workers", steady, 1, reduce_workers(3), 4.0),
        ("30% of the speed", steady, 1, slow_pool, 4.0),
        ("400 a second from 8 clients", surge, 8, BASE_POOL, 4.0),
        ("half the workers, 4 clients", steady, 4, reduce_workers(5), 4.0),
    ];
    let mut cases =
        Vec::from(overloaded_rows.map(|(name, traffic, client_count, pool, target)| Case {
            scenario: create_pool_scenario(name, traffic, client_count, pool, 1.0),
            max_lost_seconds: Some(target),
        }));
    cases[2].scenario.fault_interval = 0.0..20.0;

    let large_pool = WorkerPool { worker_count: 200, fault_worker_count: 200, ..BASE_POOL };
    let set_distribution = |distribution| WorkerPool { distribution, ..large_pool };
    let slow_pool = WorkerPool { fault_service_time_factor: 5.0, ..large_pool };
    let healthy_rows = [
        (
            "heavy-tailed latency",
            steady,
            1,
            set_distribution(Distribution::LogNormal { sigma: 1.2 }),
        ),
        ("bimodal latency", steady, 1, set_distribution(Distribution::Bimodal)),
        ("5 times the latency", steady, 1, slow_pool),
        ("5 times the latency, 8 clients", steady, 8, slow_pool),
        (
            "150 ms more network delay",
            steady,
            1,
            WorkerPool { fault_network_delay: 0.15, ..large_pool },
        ),
        ("5 times the traffic", create_traffic(700.0), 1, large_pool),
        ("5% unrelated errors", steady, 1, WorkerPool { error_probability: 0.05, ..large_pool }),
        ("closed loop of 40 tasks", Traffic::ClosedLoop { task_count: 40 }, 1, large_pool),
    ];
    cases.extend(healthy_rows.map(|(name, traffic, client_count, pool)| Case {
        scenario: create_pool_scenario(
            &format!("no overload: {name}"),
            traffic,
            client_count,
            pool,
            10.0,
        ),
        max_lost_seconds: Some(0.8),
    }));
    cases
}
