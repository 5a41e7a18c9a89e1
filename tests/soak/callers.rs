//! The calls of the fault phase and the recovery phase, and the invariants of each call.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};
use tower::{Service, ServiceExt};
use tower_ballast::{CircuitState, Error, ErrorKind, Served};

use crate::dependency::{Fault, FaultProfile, Key, Request, Response};
use crate::probes::hides_failures;
use crate::stack::{Client, FORCED, MAX_ATTEMPTS, MAX_TTL, PERMANENT_KEY_COUNT, Stack};

const SHORT_DELAY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OutcomeKind {
    Fresh,
    Stale,
    Cancelled,
    Failed(ErrorKind),
}

impl OutcomeKind {
    pub const EXPECTED: [Self; 9] = [
        Self::Fresh,
        Self::Stale,
        Self::Cancelled,
        Self::Failed(ErrorKind::Inner),
        Self::Failed(ErrorKind::Exhausted),
        Self::Failed(ErrorKind::DeadlineExceeded),
        Self::Failed(ErrorKind::CircuitOpen),
        Self::Failed(ErrorKind::Suppressed),
        Self::Failed(ErrorKind::Panicked),
    ];

    fn classify(request: &Request, outcome: &Result<Served<Response>, Error>) -> Self {
        match outcome {
            Ok(served) => {
                assert_eq!(served.get().key, request.key, "a response reached the wrong key");
                assert_eq!(served.get().id != request.id, served.is_stale(), "{served:?}");
                assert!(served.age() < MAX_TTL, "{served:?}");
                if served.is_stale() { Self::Stale } else { Self::Fresh }
            }
            Err(error) => {
                assert!(error.downcast_ref().is_none_or(|fault: &Fault| fault.id == request.id));
                assert_ne!(error.kind(), ErrorKind::Stopped);
                Self::Failed(error.kind())
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Counters(HashMap<OutcomeKind, u64>);

impl Counters {
    pub fn add(&mut self, other: Self) {
        other
            .0
            .into_iter()
            .for_each(|(outcome_kind, count)| *self.0.entry(outcome_kind).or_default() += count);
    }

    pub fn record(&mut self, outcome_kind: OutcomeKind) {
        *self.0.entry(outcome_kind).or_default() += 1;
    }

    pub fn assert_includes(&self, expected: &[OutcomeKind]) {
        for outcome_kind in expected {
            assert!(
                self.0.contains_key(outcome_kind),
                "insufficient fault coverage: no call ended as {outcome_kind:?}"
            );
        }
    }
}

/// Creates a request. Half of the requests use a permanent key, and half use a sliding window of
/// keys that are never reused. At any time, a quarter of the keys have an outage.
fn create_request(number: u64, random: &mut Rng) -> Request {
    let key = match random.bool() {
        true => random.u64(..PERMANENT_KEY_COUNT),
        false => PERMANENT_KEY_COUNT + number / 16 + random.u64(..16),
    };
    let is_down = Rng::with_seed(key << 32 ^ (number / 1000)).u8(..4) == 0;
    let percent = if is_down { 90 } else { 5 };
    let fault_profile = FaultProfile::Random { percent, may_panic: !hides_failures(key) };
    Request { key, id: random.u64(..), fault_profile, attempts: Arc::default() }
}

async fn call_or_cancel(client: &mut Client, request: &Request, random: &mut Rng) -> OutcomeKind {
    let call = client.ready().await.unwrap().call(request.clone());
    let outcome = match random.u8(..32) {
        0 => None,
        1 => call.now_or_never(),
        2 | 3 => timeout(SHORT_DELAY, call).await.ok(),
        _ => Some(call.await),
    };
    outcome.map_or(OutcomeKind::Cancelled, |outcome| OutcomeKind::classify(request, &outcome))
}

pub async fn run_fault_phase(stack: Arc<Stack>, calls: u64, mut random: Rng) -> Counters {
    let (mut client, mut counters) = (stack.client.clone(), Counters::default());
    for _ in 0..calls {
        if random.u8(..64) == 0 {
            stack.change_random_setting(&mut random);
        }
        let request = create_request(stack.calls.fetch_add(1, Relaxed), &mut random);
        let outcome_kind = call_or_cancel(&mut client, &request, &mut random).await;
        assert_eq!(Arc::strong_count(&request.attempts), 1, "an attempt outlives its call");
        assert!(request.attempts.load(Relaxed) <= MAX_ATTEMPTS.into());
        counters.record(outcome_kind);
        // Without this delay, one suspension would reject all remaining calls of the phase.
        if !stack.handler.should_allow() {
            sleep(SHORT_DELAY).await;
        }
    }
    counters
}

async fn is_fresh(stack: &Stack, key: Key, fault_profile: FaultProfile) -> bool {
    let request = Request { key, id: fastrand::u64(..), fault_profile, attempts: Arc::default() };
    OutcomeKind::classify(&request, &stack.client.clone().oneshot(request.clone()).await)
        == OutcomeKind::Fresh
}

/// Returns when calls have closed every breaker, resumed the policy and refilled the throttle. Only
/// the forced breakers are reset manually.
pub async fn recover(stack: &Stack) {
    FORCED.for_each(|key| stack.breakers.reset(&key));
    stack.allow_one_retry();
    loop {
        let mut is_healthy = true;
        for key in (0..PERMANENT_KEY_COUNT)
            .chain(stack.breakers.snapshots().into_iter().map(|entry| entry.0))
        {
            is_healthy &= is_fresh(stack, key, FaultProfile::Healthy).await;
        }
        if is_healthy
            && stack.breakers.snapshots().iter().all(|entry| entry.1.state == CircuitState::Closed)
        {
            break;
        }
        sleep(SHORT_DELAY).await;
    }
    assert!(stack.handler.should_allow());
    assert!(is_fresh(stack, 0, FaultProfile::FailsOnce).await, "retries have not come back");
}
