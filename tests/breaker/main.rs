//! The circuit breaker, in paused time.

#[path = "../common/mod.rs"]
mod common;

mod cooldown;
mod dropped_calls;
mod events;
mod gating;
mod keyed;
mod lookups;
mod operators;
mod pacing;
mod probes;
mod settings;
mod stopping_retries;
mod support;
mod trip_rules;
mod unusual_streak;
mod waiter_timers;
mod waiting;
mod without_runtime;

#[test]
fn a_permit_that_a_panic_drops_is_a_failure() {
    let breaker = tower_ballast::CircuitBreaker::new("disk", Default::default());
    let call = std::panic::AssertUnwindSafe(|| {
        let _permit = breaker.try_acquire().unwrap();
        panic!("boom");
    });
    assert!(std::panic::catch_unwind(call).is_err());
    assert_eq!(breaker.snapshot().failure_count, 1);
}
