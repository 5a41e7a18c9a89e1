//! The calls of the fault phase, and the invariants of each call.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tower_ballast::{Error, ErrorKind};

use super::stack::{Client, MAX_ATTEMPTS, PERMANENT_KEY_COUNT, Stack};
use crate::callers::{Counters, OutcomeKind};
use crate::common::ms;
use crate::dependency::{Fault, FaultProfile, Key, PlannedPanic, Request};
use crate::harness::Clock;

/// The indexes of `Stack::clients`, and one more for `Stack::pipeline`.
pub const CLIENT_COUNT: usize = 3;

/// Creates a request. Every 250 calls, each key has an outage or not, and sometimes all keys have one.
fn create_request(clock: Clock, number: u64, random: &mut Rng) -> Request {
    // In real time, the limiters keep an unused key for longer than the soak lasts.
    let key = match clock == Clock::Paused && random.u8(..4) == 0 {
        true => PERMANENT_KEY_COUNT + number / 16,
        false => random.u64(..PERMANENT_KEY_COUNT),
    };
    let draw_outage = |key: Key| Rng::with_seed(key << 32 ^ (number / 250)).u8(..6) == 0;
    let percent = if draw_outage(key) || draw_outage(Key::MAX) { 100 } else { 5 };
    let fault_profile = FaultProfile::Random { percent, may_panic: true };
    Request { key, id: random.u64(..), fault_profile, attempts: Arc::default() }
}

/// Sends `request` through the client at `client_index`, and checks that it gets its own result.
pub async fn call(stack: &Stack, client_index: usize, request: &Request) -> OutcomeKind {
    let check_error = |kind: ErrorKind, error: Option<&Error>| {
        let fault = error.and_then(Error::downcast_ref);
        assert!(fault.is_none_or(|fault: &Fault| fault.id == request.id), "{fault:?}");
        OutcomeKind::Failed(kind)
    };
    let send = |client: Client| client.oneshot(request.clone());
    let result = match stack.clients.get(client_index).cloned() {
        Some(client) => send(client).await.map_err(|error| check_error(error.kind(), Some(&error))),
        None => {
            let result = stack.pipeline.run_on(&stack.pool, send).await;
            result.map_err(|error| check_error(error.kind(), error.inner()))
        }
    };
    match result {
        Ok(response) => {
            assert_eq!((response.key, response.id), (request.key, request.id));
            OutcomeKind::Fresh
        }
        Err(outcome_kind) => outcome_kind,
    }
}

async fn call_or_cancel(stack: &Stack, request: &Request, random: &mut Rng) -> OutcomeKind {
    let call = AssertUnwindSafe(call(stack, random.usize(..CLIENT_COUNT), request)).catch_unwind();
    let outcome = match random.u8(..16) {
        0 => call.now_or_never(),
        1 | 2 => timeout(ms(1 << random.u8(..9)), call).await.ok(),
        _ => Some(call.await),
    };
    match outcome {
        None => OutcomeKind::Cancelled,
        Some(Ok(outcome_kind)) => outcome_kind,
        Some(Err(payload)) if payload.is::<PlannedPanic>() => {
            OutcomeKind::Failed(ErrorKind::Panicked)
        }
        Some(Err(payload)) => resume_unwind(payload),
    }
}

pub async fn run_fault_phase(stack: Arc<Stack>, call_count: u64, mut random: Rng) -> Counters {
    let mut counters = Counters::default();
    for _ in 0..call_count {
        if random.u8(..32) == 0 {
            stack.change_random_setting(&mut random);
        }
        let request = create_request(stack.clock, stack.calls.fetch_add(1, Relaxed), &mut random);
        let outcome_kind = call_or_cancel(&stack, &request, &mut random).await;
        assert_eq!(Arc::strong_count(&request.attempts), 1, "an attempt outlives its call");
        assert!(request.attempts.load(Relaxed) <= MAX_ATTEMPTS.into());
        counters.record(outcome_kind);
        // Without this delay, immediate rejections would end the phase before any timer fires.
        if outcome_kind != OutcomeKind::Fresh {
            sleep(ms(random.u64(..if stack.clock == Clock::Paused { 50 } else { 2 }))).await;
        }
    }
    counters
}
