//! When a caller who waits at a gating breaker is woken, and when not.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tokio::time::advance;
use tower::{Layer, Service};
use tower_ballast::breaker::BreakerConfigBuilder;
use tower_ballast::testing::Script;
use tower_ballast::{BreakerService, CircuitBreaker, CircuitBreakerLayer, Class};

use crate::common::{secs, threshold_3_config};
use crate::support::Fixture;

#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Caller {
    service: BreakerService<Script<()>>,
    woken: Arc<WakeFlag>,
}

impl Caller {
    async fn with_open_breaker(config: BreakerConfigBuilder) -> (Self, CircuitBreaker) {
        let Fixture { breaker, script, .. } = Fixture::tripped(config).await;
        let service = CircuitBreakerLayer::new(breaker.clone()).gating().layer(script);
        (Self { service, woken: Arc::default() }, breaker)
    }

    fn is_ready(&mut self) -> bool {
        let waker = Waker::from(self.woken.clone());
        let readiness =
            Service::<()>::poll_ready(&mut self.service, &mut Context::from_waker(&waker));
        readiness.map(Result::unwrap).is_ready()
    }

    fn was_woken(&self) -> bool {
        self.woken.0.swap(false, Relaxed)
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_frees_its_slot_wakes_the_next_caller() {
    for class in [Class::Success, Class::Ignored] {
        let (mut caller, breaker) =
            Caller::with_open_breaker(threshold_3_config().success_threshold(2)).await;
        advance(secs(10)).await;
        let probe = breaker.try_acquire().unwrap();
        assert!(!caller.is_ready());
        probe.record(class);
        assert!(caller.was_woken() && caller.is_ready(), "{class:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_in_the_cooldown_wakes_no_task() {
    let (mut caller, breaker) = Caller::with_open_breaker(threshold_3_config()).await;
    assert!(!caller.is_ready());
    breaker.try_acquire().unwrap_err();
    assert!(!caller.was_woken());
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_was_admitted_is_not_woken_again() {
    let (mut caller, breaker) = Caller::with_open_breaker(threshold_3_config()).await;
    assert!(!caller.is_ready());
    advance(secs(10)).await;
    assert!(caller.was_woken() && caller.is_ready());
    breaker.force_open();
    assert!(!caller.was_woken());
}

#[tokio::test(start_paused = true)]
async fn it_is_ready_the_moment_its_cooldown_ends_even_between_two_timer_ticks() {
    let cooldown = Duration::from_micros(1500);
    let (mut caller, _) = Caller::with_open_breaker(threshold_3_config().cooldown(cooldown)).await;
    advance(cooldown).await;
    assert!(caller.is_ready());
}
