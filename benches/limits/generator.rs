//! Generates random scenarios.

use fastrand::Rng;

use crate::cases::{BASE_POOL, create_pool_scenario};
use crate::scenario::{
    Distribution, Quota, QuotaAlgorithm, Scenario, ServerConfig, Traffic, WorkerPool,
};

fn draw_log_uniform(rng: &mut Rng, minimum: f64, maximum: f64) -> f64 {
    minimum * (maximum / minimum).powf(rng.f64())
}

fn choose_value<T: Copy>(rng: &mut Rng, values: &[T]) -> T {
    values[rng.usize(..values.len())]
}

pub fn generate_quota_scenario(rng: &mut Rng) -> Scenario {
    let mut rate = draw_log_uniform(rng, 0.5, 2000.0);
    let duration = (300.0 / rate).clamp(if rate > 300.0 { 20.0 } else { 60.0 }, 300.0).round();
    let (algorithm, algorithm_name) = if rng.f64() < 0.6 {
        // Timers have a resolution of 1 ms, so a bucket stores the tokens of at least 2 ms.
        let capacity = (rate * choose_value(rng, &[0.002, 0.2, 1.0, 5.0])).ceil();
        (QuotaAlgorithm::TokenBucket { capacity }, format!("bucket of {capacity}"))
    } else {
        let length = choose_value(rng, &[1.0_f64, 1.0, 5.0, 10.0, 60.0])
            .clamp(1.0, (duration / 5.0).floor());
        rate = (rate * length).ceil() / length;
        (QuotaAlgorithm::FixedWindow { length }, format!("{length} s window"))
    };
    let latency = (draw_log_uniform(rng, 5.0, 1000.0)).round() / 1000.0;
    let quota = Quota {
        rate,
        fault_rate_factor: choose_value(rng, &[1.0, 1.0, 1.0, 0.3, 3.0]),
        algorithm,
        sends_retry_after: rng.bool(),
        latency,
        throttled_latency: choose_value(rng, &[latency, 0.002]),
        random_throttle_probability: if rng.f64() < 0.3 { 0.2 * rng.f64() } else { 0.0 },
    };
    let load_factor = draw_log_uniform(rng, 0.5, 5.0);
    let (traffic, caller_timeout, traffic_name) = if rng.bool() {
        let task_count =
            (rate * latency * load_factor * 2.0).clamp(1.0, 1000.0) as usize + rng.usize(..8);
        (Traffic::ClosedLoop { task_count }, None, format!("{task_count} tasks"))
    } else {
        let (rate, timeout) = (rate * load_factor, choose_value(rng, &[2.0, 5.0, 30.0]));
        (
            Traffic::OpenLoop { rate, fault_rate: rate },
            Some(timeout),
            format!("{rate:.1} calls/s, timeout {timeout} s"),
        )
    };
    let client_count = choose_value(rng, &[1, 1, 1, 2, 4, 8]);
    let name = format!(
        "quota {rate:.1}/s (×{} in the fault), {algorithm_name}, Retry-After {}, latency {latency} s (429: {} s), \
         {:.0}% random 429s, {traffic_name}, {client_count} clients",
        quota.fault_rate_factor,
        quota.sends_retry_after,
        quota.throttled_latency,
        100.0 * quota.random_throttle_probability,
    );
    let fault_interval = 0.4 * duration..0.6 * duration;
    Scenario {
        name,
        duration,
        fault_interval,
        traffic,
        client_count,
        caller_timeout,
        server: ServerConfig::Quota(quota),
    }
}

pub fn generate_overload_scenario(rng: &mut Rng) -> Scenario {
    let worker_count = draw_log_uniform(rng, 2.0, 200.0) as usize;
    // The lower bound limits the capacity to 1,000 calls per second.
    let mean_service_time = draw_log_uniform(rng, 0.005, 0.5).max(worker_count as f64 / 1000.0);
    let sigma = choose_value(rng, &[0.1, 0.5, 0.5, 1.0]);
    let mut pool = WorkerPool {
        worker_count,
        fault_worker_count: worker_count,
        mean_service_time,
        distribution: Distribution::LogNormal { sigma },
        error_probability: choose_value(rng, &[0.0, 0.0, 0.0, 0.03]),
        ..BASE_POOL
    };
    let utilization = 0.2 + 0.6 * rng.f64();
    let rate = utilization * pool.get_capacity(false);
    let factor = draw_log_uniform(rng, 1.5, 8.0);
    let mut traffic = Traffic::OpenLoop { rate, fault_rate: rate };
    let fault_name = match rng.usize(..6) {
        0 | 1 => {
            traffic = Traffic::OpenLoop { rate, fault_rate: rate * factor };
            format!("traffic ×{factor:.1}")
        }
        2 => {
            pool.fault_worker_count = (worker_count as f64 / factor).ceil() as usize;
            format!("{} workers", pool.fault_worker_count)
        }
        3 => {
            pool.fault_service_time_factor = factor;
            format!("service time ×{factor:.1}")
        }
        4 => {
            pool.fault_network_delay = factor * mean_service_time;
            format!("network delay {:.3} s", pool.fault_network_delay)
        }
        _ => {
            let task_count = (worker_count as f64 * factor / 2.0) as usize;
            traffic = Traffic::ClosedLoop { task_count };
            format!("none, closed loop of {task_count} tasks")
        }
    };
    let client_count = choose_value(rng, &[1, 1, 1, 2, 4, 8, 16]);
    let caller_timeout = mean_service_time * choose_value(rng, &[20.0, 50.0, 200.0]);
    let name = format!(
        "{worker_count} workers, {mean_service_time:.3} s, sigma {sigma}, utilization {utilization:.2}, \
         {}% errors, timeout {caller_timeout:.1} s, {client_count} clients; fault: {fault_name}",
        100.0 * pool.error_probability,
    );
    create_pool_scenario(&name, traffic, client_count, pool, caller_timeout)
}
