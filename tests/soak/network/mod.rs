//! Soaks both limiters, an endpoint pool, `network()` breakers with their waiters, and a `Pipeline`.

mod callers;
mod recovery;
mod replica;
mod stack;

use std::sync::Arc;

use tokio::task::JoinSet;
use tower_ballast::ErrorKind;

use self::stack::Stack;
use crate::callers::{Counters, OutcomeKind};
use crate::harness::{self, CALLERS, Clock, Plan};

const EXPECTED_OUTCOMES: [OutcomeKind; 9] = [
    OutcomeKind::Fresh,
    OutcomeKind::Cancelled,
    OutcomeKind::Failed(ErrorKind::Inner),
    OutcomeKind::Failed(ErrorKind::Exhausted),
    OutcomeKind::Failed(ErrorKind::DeadlineExceeded),
    OutcomeKind::Failed(ErrorKind::CircuitOpen),
    OutcomeKind::Failed(ErrorKind::Panicked),
    OutcomeKind::Failed(ErrorKind::Overloaded),
    OutcomeKind::Failed(ErrorKind::NoEndpoint),
];

async fn run_soak(clock: Clock, Plan { phase_count, calls_per_caller, calls, mut random }: Plan) {
    let stack = Arc::new(Stack::new(clock, calls));
    let (mut counters, mut heap) = (Counters::default(), Vec::with_capacity(phase_count as usize));
    for _ in 0..phase_count {
        stack.randomize_settings(&mut random);
        let caller = |_| callers::run_fault_phase(stack.clone(), calls_per_caller, random.fork());
        let callers: JoinSet<_> = (0..CALLERS).map(caller).collect();
        callers.join_all().await.into_iter().for_each(|own| counters.add(own));
        stack.assert_is_idle();
        recovery::recover(&stack).await;
        heap.push(harness::get_heap_bytes());
    }

    println!("{phase_count} fault phases: {counters:?}");
    println!("events: {:?}", stack.event_counts.lock().unwrap());
    harness::assert_heap_is_flat(&heap);
    recovery::assert_no_breaker_waiter_leaked(&stack).await;
    // In real time, the CPU load decides which faults occur.
    if clock == Clock::Paused {
        counters.assert_includes(&EXPECTED_OUTCOMES);
        stack.assert_all_components_reacted();
    }
}

#[test]
fn the_network_stack_recovers_in_paused_time() {
    harness::run_with_watchdog(Clock::Paused, 24_000, |plan| run_soak(Clock::Paused, plan));
}

#[test]
fn the_network_stack_recovers_on_several_threads() {
    harness::run_with_watchdog(Clock::Real, 12_000, |plan| run_soak(Clock::Real, plan));
}
