//! `HttpLayer` and the `network()` presets against the fault benchmark's scenarios and workloads, in
//! paused time.

#[allow(dead_code)]
#[path = "../benches/faults/candidates.rs"]
mod candidates;
#[allow(dead_code)]
#[path = "../benches/faults/client.rs"]
mod client;
#[allow(dead_code)]
#[path = "../benches/faults/generator.rs"]
mod generator;
#[allow(dead_code)]
#[path = "../benches/faults/scenario.rs"]
mod scenario;
#[allow(dead_code)]
#[path = "../benches/faults/simulation.rs"]
mod simulation;
#[allow(dead_code)]
#[path = "../benches/faults/virtual_time.rs"]
mod virtual_time;
#[allow(dead_code)]
#[path = "../benches/faults/workload.rs"]
mod workload;
#[allow(dead_code)]
#[path = "../benches/faults/workload_cases.rs"]
mod workload_cases;
#[allow(dead_code)]
#[path = "../benches/faults/workload_simulation.rs"]
mod workload_simulation;

use std::time::Duration;

use scenario::Scenario;
use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitState, Class};

/// A standard scenario that ends five seconds after its last fault, to be quick.
fn standard(name: &str) -> Scenario {
    let scenario = scenario::create_standard_scenarios()
        .into_iter()
        .find(|scenario| scenario.name == name)
        .unwrap();
    Scenario { run: scenario.windows.last().unwrap().1 + 5.0, ..scenario }
}

fn assert_meets_its_target(name: &str) {
    let scenario = standard(name);
    let candidates: [client::Candidate; 2] = [
        ("HttpLayer", candidates::wrap_with_http_layer),
        ("plain layers", candidates::wrap_with_network_presets),
    ];
    for (candidate_name, wrap_client) in candidates {
        let score = simulation::simulate(&scenario, wrap_client, 2);
        let (served, load, lost) =
            (score.fault_success_rate(), score.fault_load(), score.lost_seconds());
        assert!(
            score.meets_targets(&scenario) && lost <= 0.3,
            "{candidate_name}: served {served}, load {load}, lost {lost}"
        );
    }
}

#[test]
fn load_is_reduced_during_an_outage() {
    assert_meets_its_target("outage");
}

#[test]
fn short_outages_are_hidden_from_the_callers() {
    assert_meets_its_target("blips");
}

#[test]
fn a_brownout_keeps_serving() {
    assert_meets_its_target("brownout");
}

mod workloads {
    use crate::candidates::{wrap_with_http_layer, wrap_with_timeout};
    use crate::generator::{Comparison, MAX_EXCESS_POINTS, generate_workloads};
    use crate::virtual_time::map_in_parallel;
    use crate::workload_cases::{WorkloadCase, create_workload_cases};
    use crate::workload_simulation::simulate_workload;

    const SEEDS: std::ops::Range<u64> = 0..1;

    fn assert_meets_targets(case_index: usize) {
        assert_case_meets_targets(&create_workload_cases()[case_index]);
    }

    fn assert_case_meets_targets(case: &WorkloadCase) {
        let score = simulate_workload(&case.workload, wrap_with_http_layer, SEEDS);
        let missed_targets = case.find_missed_targets(&score);
        assert!(missed_targets.is_empty(), "{missed_targets:#?}");
    }

    #[test]
    fn batch_completes_after_short_outage() {
        assert_meets_targets(0);
    }

    #[test]
    fn batch_completes_after_long_outage() {
        assert_meets_targets(1);
    }

    #[test]
    fn failing_items_do_not_fail_later_items() {
        assert_meets_targets(2);
    }

    #[test]
    fn failing_route_does_not_fail_healthy_route() {
        // Rejected workers send 8,000 calls per second, so a shorter run keeps the test quick.
        let case = &mut create_workload_cases()[3];
        case.workload.duration = 10.0;
        assert_case_meets_targets(case);
    }

    #[test]
    fn burst_after_outage_succeeds() {
        assert_meets_targets(4);
    }

    #[test]
    fn cancelled_long_polls_do_not_fail_other_calls() {
        assert_meets_targets(5);
    }

    #[test]
    fn slow_healthy_calls_succeed() {
        assert_meets_targets(6);
    }

    #[test]
    fn hang_with_short_caller_timeout_fails_fast() {
        assert_meets_targets(7);
    }

    #[test]
    fn outage_under_steady_traffic_fails_fast() {
        assert_meets_targets(8);
    }

    /// Checks the simulation against failure percentages that follow from the parameters alone.
    #[test]
    fn unprotected_calls_fail_only_during_faults() {
        let expected_percentages = [6.4, 64.0, 0.8, 0.0, 20.0, 0.0, 0.0, 25.0, 25.0];
        for (case, expected) in create_workload_cases().iter().zip(expected_percentages) {
            let actual =
                simulate_workload(&case.workload, wrap_with_timeout, SEEDS).failure_percentage();
            assert!(
                (actual - expected).abs() <= 0.04 * expected,
                "{}: {actual}% of calls failed, expected {expected}%",
                case.workload.description
            );
        }
    }

    #[test]
    fn generated_workloads_stay_within_two_points_of_no_protection() {
        let workloads = generate_workloads(0, 24);
        let messages = map_in_parallel(workloads.len(), |index| {
            let comparison = Comparison::measure(&workloads[index], index as u64);
            (comparison.compute_excess_points(&comparison.unprotected) > MAX_EXCESS_POINTS)
                .then(|| format!("#{index}: {} ({comparison})", workloads[index].description))
        });
        let messages: Vec<_> = messages.into_iter().flatten().collect();
        assert!(messages.is_empty(), "{messages:#?}");
    }
}

/// A day or ten million calls, of which 1% fail. It is the worst case, as no retry hides a failure.
async fn assert_stays_closed(rate: f64) {
    let breaker = CircuitBreaker::new("prices", BreakerConfig::network());
    let (mut random, mut calls_since_failure) = (fastrand::Rng::with_seed(1), 0.0);
    for call in 0..(86_400.0 * rate).min(1e7) as u32 {
        calls_since_failure += 1.0;
        if random.u8(..100) > 0 {
            breaker.try_acquire().unwrap().record(Class::Success);
            continue;
        }
        // Only the time of a failure matters, so the clock moves in bulk.
        let passed = std::mem::take(&mut calls_since_failure) / rate;
        tokio::time::advance(Duration::from_secs_f64(passed)).await;
        breaker.try_acquire().unwrap().record(Class::Transient);
        assert_eq!(breaker.state(), CircuitState::Closed, "call {call} at {rate} a second");
    }
}

#[tokio::test(start_paused = true)]
async fn background_errors_never_open_it_under_light_traffic() {
    assert_stays_closed(0.1).await;
    assert_stays_closed(2.0).await;
}

#[tokio::test(start_paused = true)]
async fn background_errors_never_open_it_under_heavy_traffic() {
    assert_stays_closed(200.0).await;
    assert_stays_closed(5000.0).await;
}

/// The hang, with no limit but the callers' five seconds.
#[cfg(feature = "http")]
mod unmodified_layers {
    use std::cell::RefCell;

    use bytes::Bytes;
    use http::{Request, Response};
    use http_body_util::Empty;
    use tokio::time::Instant;
    use tower::{Layer, ServiceExt};
    use tower_ballast::{Event, EventKind};

    use crate::candidates::erase_error;
    use crate::client::{Call, WrapClient};
    use crate::simulation::run;

    thread_local! {
        /// When the breaker opened or closed. A `WrapClient` can capture nothing.
        static CHANGES: RefCell<Vec<(&'static str, Instant)>> = RefCell::default();
    }

    fn note_change(event: &Event<'_>) {
        let change = match event.kind {
            EventKind::Opened { .. } => "opened",
            EventKind::Closed { .. } => "closed",
            _ => return,
        };
        CHANGES.with_borrow_mut(|changes| changes.push((change, Instant::now())));
    }

    fn request<B: Default>() -> Request<B> {
        Request::get("http://mock.test/test.Echo/Get").body(B::default()).unwrap()
    }

    async fn assert_opens_and_recovers(wrap_client: WrapClient) {
        let (scenario, start) = (crate::standard("hang"), Instant::now());
        let (start_time, end_time) = scenario.windows[0];
        let score = run(scenario, wrap_client, 1).await;
        let changes =
            CHANGES.take().into_iter().map(|(state, at)| (state, (at - start).as_secs_f64()));
        let changes = Vec::from_iter(changes);
        let [("opened", opened), ("closed", closed)] = changes[..] else { panic!("{changes:?}") };
        // The first callers leave after 5 s, and their streak must last 100 ms.
        assert!((5.1..5.2).contains(&(opened - start_time)), "opened at {opened}");
        assert!((0.0..0.6).contains(&(closed - end_time)), "closed at {closed}");
        let (load, lost) = (score.fault_load(), score.lost_seconds());
        assert!(load <= 0.052 && lost <= 0.6, "load {load}, lost {lost}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_hang_opens_the_http_layers_breaker_and_it_recovers() {
        assert_opens_and_recovers(|dependency, _| {
            let mock = dependency
                .map_request(|_: Request<_>| Call::default())
                .map_response(|()| Response::new(Empty::<Bytes>::new()));
            let layer = tower_ballast::http::HttpLayer::new();
            layer.subscribe(note_change);
            erase_error(
                layer.layer(mock).map_request(|_| request::<Empty<Bytes>>()).map_response(drop),
            )
        })
        .await;
    }

    #[cfg(feature = "grpc")]
    #[tokio::test(start_paused = true)]
    async fn a_hang_opens_the_grpc_layers_breaker_and_it_recovers() {
        assert_opens_and_recovers(|dependency, _| {
            let mock = dependency
                .map_request(|_: Request<tonic::body::Body>| Call::default())
                .map_response(|()| tonic::Status::ok("").into_http::<tonic::body::Body>());
            let layer = tower_ballast::grpc::GrpcLayer::new();
            layer.subscribe(note_change);
            erase_error(layer.layer(mock).map_request(|_| request()).map_response(drop))
        })
        .await;
    }
}
