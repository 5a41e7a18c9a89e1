//! Twenty instances: the propagation latency of a trip, and the load reduction on the dependency.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tower_ballast::breaker::BreakerConfigBuilder;
use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitState, Class, EventKind};

use crate::common::{ms, wait_until};
use crate::server::Redis;
use crate::support::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_trip_reaches_all() {
    let redis = Redis::start().await;
    let all = join_instances::<20>(&redis, long_cooldown_config()).await;
    let openings = Arc::new(Mutex::new(Vec::new()));
    for instance in &all {
        let openings = openings.clone();
        instance.breaker.subscribe(move |event| {
            if matches!(event.kind, EventKind::Opened { .. }) {
                openings.lock().unwrap().push(Instant::now());
            }
        });
    }
    let mut times = Vec::new();
    for _ in 0..11 {
        sync_instances(&all).await[0].fail();
        let start_time = Instant::now();
        all[1].fail();
        wait_until(|| openings.lock().unwrap().len() == 20).await;
        times.push(openings.lock().unwrap().drain(..).max().unwrap() - start_time);
        sync_instances(&all).await[0].fleet.reset(NAME, ()).await.unwrap();
        wait_until(|| all.iter().all(Instance::is_closed)).await;
    }
    times.sort();
    println!("a trip reached all in {:.1?} (median), and {:.1?} at worst", times[5], times[10]);
    assert!(times[5] < ms(2000), "{times:?}");
}

#[derive(Clone, Copy, Debug)]
struct Outage {
    lasts: Duration,
    /// Of each instance, on average.
    calls_a_second: f64,
    /// Calls receive no response, and fail after one second.
    hangs: bool,
}

/// Sends the same random calls to twenty fleet breakers and twenty separate ones. Returns the
/// share of the separate ones' attempts that the fleet made.
async fn measure_attempt_ratio(name: &str, config: BreakerConfigBuilder, outage: Outage) -> f64 {
    let redis = Redis::start().await;
    let fleet = join_instances::<20>(&redis, config).await;
    let separate = [(); 20].map(|()| CircuitBreaker::new(NAME, config.build().unwrap()));
    let (mut attempts, mut random) = ([0; 2], fastrand::Rng::with_seed(1));
    let (rate, mut due) = (20.0 * outage.calls_a_second, Instant::now());
    for _ in 0..(rate * outage.lasts.as_secs_f64()) as u32 {
        // A busy machine delays the calls. Making up for that would send them in bursts.
        due = due.max(Instant::now() - ms(5));
        due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate);
        tokio::time::sleep_until(due.into()).await;
        let number = random.usize(..20);
        for (breaker, attempts) in
            [&fleet[number].breaker, &separate[number]].iter().zip(&mut attempts)
        {
            let Ok(permit) = breaker.try_acquire() else { continue };
            *attempts += 1;
            if outage.hangs {
                tokio::spawn(async {
                    tokio::time::sleep(ms(1000)).await;
                    permit.record(Class::Transient);
                });
            } else {
                permit.record(Class::Transient);
            }
        }
    }
    assert!(separate.iter().all(|breaker| breaker.state() != CircuitState::Closed));
    wait_until(|| fleet.iter().filter(|instance| instance.succeed()).count() == 20).await;
    let share = f64::from(attempts[0]) / f64::from(attempts[1]);
    println!(
        "{name}, {outage:?}: {} of {} attempts, {:.0}%",
        attempts[0],
        attempts[1],
        share * 100.0
    );
    share
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_dependency_gets_at_most_a_fifth_of_the_attempts() {
    let network = BreakerConfig::network().to_builder();
    let fixed = BreakerConfig::builder().cooldown(ms(100));
    let outage = Outage { lasts: ms(10_000), calls_a_second: 100.0, hangs: false };
    let shares = tokio::join!(
        measure_attempt_ratio("network()", network, outage),
        measure_attempt_ratio("a cooldown of 100 ms", fixed, outage),
    );
    assert!(shares.0 <= 0.2 && shares.1 <= 0.2, "{shares:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn where_the_first_trips_weigh_most_it_still_gets_fewer() {
    let network = BreakerConfig::network().to_builder();
    let shares = [(1000, 100.0, false), (10_000, 10.0, false), (10_000, 100.0, true)].map(
        |(millis, calls_a_second, hangs)| {
            let outage = Outage { lasts: ms(millis), calls_a_second, hangs };
            measure_attempt_ratio("network()", network, outage)
        },
    );
    let shares = futures_util::future::join_all(shares).await;
    assert!(shares.iter().all(|share| *share < 0.9), "{shares:?}");
}
