//! The timer on which a call waits at an open `network()` breaker.

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitState, ErrorKind};

use crate::common::{call, ms, wait_until_blocking};

#[tokio::test(start_paused = true)]
async fn many_waiters_ask_for_admission_less_often() {
    let breaker = CircuitBreaker::new("prices", BreakerConfig::network());
    let service =
        CircuitBreakerLayer::new(breaker.clone()).layer(Script::<()>::new([Step::fail()]));
    while breaker.state() == CircuitState::Closed {
        sleep(ms(20)).await;
        call(&service).await.unwrap_err();
    }
    let mut waiters = Vec::from_iter((0..5000).map(|_| Box::pin(call(&service))));
    waiters.retain_mut(|waiter| waiter.now_or_never().is_none());
    let started_at = Instant::now();
    call(&service).await.unwrap_err();
    // The cooldown is about 30 ms, and each waiter adds 20 µs.
    assert!((ms(120)..ms(150)).contains(&started_at.elapsed()), "{:?}", started_at.elapsed());
}

#[test]
fn no_call_waits_on_a_runtime_without_a_timer() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let config = BreakerConfig::network().to_builder().cooldown(ms(60_000)).build().unwrap();
    let service = CircuitBreakerLayer::new(CircuitBreaker::new("prices", config));
    let service = service.layer(Script::<()>::new([Step::fail()]));
    let is_rejected =
        || runtime.block_on(call(&service)).unwrap_err().kind() == ErrorKind::CircuitOpen;
    wait_until_blocking(is_rejected);
    // These calls exceed the limit on immediate rejections.
    assert!((0..100).filter(|_| is_rejected()).count() > 0);
}
