//! The seatbelt and tower-resilience candidates, without telemetry or listeners.

use std::time::Duration;

use futures_util::FutureExt;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::{Layer, Service, ServiceExt};

use crate::harness::Candidate;
use crate::leaf::{Leaf, LeafError};

const HOUR: Duration = Duration::from_secs(3600);

fn trip_breaker<S: Service<u64>>(mut failing: S) {
    for _ in 0..1000 {
        let call = async { failing.ready().await.ok().unwrap().call(0).await.is_err() };
        assert_eq!(call.now_or_never(), Some(true));
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Breaker,
    OpenBreaker,
    Retry,
    Stack,
}

pub fn create_seatbelt_candidate(workload: Workload) -> Candidate {
    use seatbelt::breaker::Breaker;
    use seatbelt::fallback::Fallback;
    use seatbelt::retry::Retry;
    use seatbelt::timeout::Timeout;

    type Outcome = Result<u64, LeafError>;
    let context = || ResilienceContext::<u64, Outcome>::new(tick::Clock::new_tokio());
    let recovery = |outcome: &Outcome| {
        if outcome.is_ok() { RecoveryInfo::never() } else { RecoveryInfo::retry() }
    };
    let breaker = move || {
        let layer =
            Breaker::layer("bench", &context()).recovery_with(move |outcome, _| recovery(outcome));
        layer.rejected_input_error(|_, _| LeafError).break_duration(HOUR)
    };
    // seatbelt has no retry throttle.
    let retry = move || {
        let retry = Retry::layer("bench", &context())
            .clone_input()
            .recovery_with(move |outcome, _| recovery(outcome));
        (
            retry,
            Timeout::layer("bench", &context())
                .timeout_error(|_| LeafError)
                .timeout(Duration::from_secs(1)),
        )
    };
    let fallback = move || {
        Fallback::layer("bench", &context()).should_fallback(Outcome::is_err).fallback_output(Ok(0))
    };
    match workload {
        Workload::Breaker => Candidate::new("seatbelt", move |leaf| breaker().layer(leaf)),
        Workload::OpenBreaker => {
            Candidate::new("seatbelt", move |_| create_open_service(&breaker()))
        }
        Workload::Retry => Candidate::new("seatbelt", move |leaf| retry().layer(leaf)),
        Workload::Stack => {
            Candidate::new("seatbelt", move |leaf| (fallback(), breaker(), retry()).layer(leaf))
        }
    }
}

pub fn create_tower_resilience_candidate(workload: Workload) -> Candidate {
    use tower_resilience::circuitbreaker::CircuitBreakerLayer;
    use tower_resilience::fallback::FallbackLayer;
    use tower_resilience::retry::{RetryBudgetBuilder, RetryLayer};
    use tower_resilience::timelimiter::TimeLimiterLayer;

    const NAME: &str = "tower-resilience";
    let breaker = || {
        CircuitBreakerLayer::builder()
            .consecutive_failures(5)
            .wait_duration_in_open(HOUR)
            .build()
            .unwrap()
    };
    let retry = || {
        let budget = RetryBudgetBuilder::new().token_bucket().build().unwrap();
        let timeout = TimeLimiterLayer::builder().timeout_duration(Duration::from_secs(1)).build();
        (RetryLayer::builder().max_attempts(3).budget(budget).build(), timeout)
    };
    match workload {
        Workload::Breaker => Candidate::new(NAME, move |leaf| breaker().layer(leaf)),
        Workload::OpenBreaker => Candidate::new(NAME, move |_| create_open_service(&breaker())),
        Workload::Retry => Candidate::new(NAME, move |leaf| retry().layer(leaf)),
        Workload::Stack => Candidate::new(NAME, move |leaf| {
            (FallbackLayer::value(0), breaker(), retry()).layer(leaf)
        }),
    }
}

fn create_open_service<L: Layer<Leaf, Service: Service<u64> + Clone>>(breaker: &L) -> L::Service {
    let service = breaker.layer(Leaf::new(false).with_failure_interval(1));
    trip_breaker(service.clone());
    service
}
