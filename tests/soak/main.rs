//! Alternates fault phases and recovery phases: through the four core layers here, and through the
//! limiters, the pool, the `network()` breaker and `Pipeline` in `network`.
//!
//! `SOAK_CALLS=10000000 cargo test --all-features --test soak -- --nocapture` is the long run.
//! `SOAK_SEED` chooses the keys, faults and settings; how threads interleave is left to chance.

#[path = "../common/mod.rs"]
mod common;

mod callers;
mod dependency;
mod harness;
mod network;
mod probes;
mod stack;

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::callers::{Counters, OutcomeKind};
use crate::harness::{CALLERS, Clock, Plan};
use crate::stack::Stack;

async fn run_soak(Plan { phase_count, calls_per_caller, calls, mut random }: Plan) {
    let stack = Arc::new(Stack::new(calls));
    let (mut counters, mut heap) = (Counters::default(), Vec::with_capacity(phase_count as usize));
    for _ in 0..phase_count {
        stack.restore_deadline(&mut random);
        stack.probes.trip(&stack.breakers, &mut random);
        let caller = |_| callers::run_fault_phase(stack.clone(), calls_per_caller, random.fork());
        let callers: JoinSet<_> = (0..CALLERS).map(caller).collect();
        callers.join_all().await.into_iter().for_each(|own| counters.add(own));
        heap.push(harness::get_heap_bytes());
        stack.assert_within_capacity();
        stack.probes.assert_within_limits_and_release(&stack.breakers);
        callers::recover(&stack).await;
    }

    println!("{phase_count} fault phases: {counters:?}");
    harness::assert_heap_is_flat(&heap);
    counters.assert_includes(&OutcomeKind::EXPECTED);
    stack.probes.assert_limits_were_reached();
}

#[test]
fn the_stack_recovers_from_random_faults() {
    harness::run_with_watchdog(Clock::Real, 60_000, run_soak);
}
