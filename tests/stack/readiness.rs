//! Tower's readiness contract, beside the layers of Tower that depend on it.

use std::future::{Ready, ready};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::poll;
use tokio::time::{Instant, advance, sleep};
use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::limit::ConcurrencyLimit;
use tower::load::Constant;
use tower::{Layer, Service, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::support::*;

/// Services that a second caller cannot enter while the first holds readiness.
const BOTTLENECKS: [fn(Script<u32>) -> BoxedTestService; 2] = [
    |script| box_test_service(Buffer::new(script, 1)),
    |script| box_test_service(ConcurrencyLimit::new(script, 1)),
];

#[tokio::test(start_paused = true)]
async fn each_layer_recovers_over_unready_clones_and_bottlenecks() {
    let bare: fn(Script<u32>) -> BoxedTestService = box_test_service;
    for kind in Kind::ALL {
        for beneath in [bare, BOTTLENECKS[0], BOTTLENECKS[1]] {
            let steps = [Step::fail(), Step::fail(), Step::ok(1)];
            let script = Script::new(steps.map(|step| step.unready_for(5 * MS)));
            let service = kind.wrap(beneath(script.clone()));
            if !matches!(kind, Kind::Retry) {
                call(&service).await.unwrap_err();
                call(&service).await.unwrap_err();
            }
            assert_eq!(call(&service).await.unwrap(), 1, "{kind:?}");
            assert_eq!(script.calls(), 3, "{kind:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_through_any_two_layers_share_a_bottleneck() {
    for (outer, inner) in Kind::pairs() {
        for bottleneck in BOTTLENECKS {
            let service = outer.wrap(inner.wrap(bottleneck(repeat_step(Step::ok(1).after(MS)))));
            let answers = join_all((0..8).map(|_| call(&service))).await;
            assert!(answers.iter().all(Result::is_ok), "{outer:?} over {inner:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_backoff_holds_no_permit() {
    for bottleneck in BOTTLENECKS {
        let script = Script::new([Step::fail(), Step::ok(1), Step::ok(2)]);
        let service = create_retry_layer().layer(bottleneck(script.clone()));
        let (first, second) = tokio::join!(call(&service), async {
            sleep(50 * MS).await;
            call(&service).await
        });
        assert_eq!((first.unwrap(), second.unwrap()), (2, 1));
        assert_eq!(script.call_times(), [0, 50, 100].map(|at| at * MS));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_holds_no_permit() {
    for bottleneck in BOTTLENECKS {
        let (breaker, limited) = (create_breaker(), bottleneck(repeat_step(Step::ok(1))));
        let mut service = CircuitBreakerLayer::new(breaker.clone()).layer(limited.clone());
        service.ready().await.unwrap();
        breaker.force_open();
        let rejection = service.call(());
        assert_eq!(call(&limited).await.unwrap(), 1);
        assert_eq!(rejection.await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_rejects_at_once_over_a_service_that_is_never_ready() {
    let never_ready = repeat_step(Step::ok(1).unready_for(Duration::MAX));
    let (service, start) =
        (CircuitBreakerLayer::new(create_open_breaker()).layer(never_ready), Instant::now());
    assert_eq!(call(&service).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    assert_eq!(Instant::now(), start);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_under_a_buffer_works_again_after_its_cooldown() {
    let service = Buffer::new(
        CircuitBreakerLayer::new(create_open_breaker()).layer(repeat_step(Step::ok(1))),
        1,
    );
    advance(9_999 * MS).await;
    assert_eq!(downcast_error(call(&service).await.unwrap_err()).retry_after(), Some(MS));
    advance(MS).await;
    assert_eq!(call(&service).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_balancer_avoids_a_dead_endpoint_and_returns_when_it_recovers() {
    let endpoints = [repeat_step(Step::fail()), repeat_step(Step::ok(1)), repeat_step(Step::ok(2))];
    let gated = endpoints.clone().map(|endpoint| {
        Constant::new(CircuitBreakerLayer::new(create_breaker()).gating().layer(endpoint), 0)
    });
    let mut balance = Balance::new(ServiceList::new::<()>(gated));
    let mut failures_in_300_calls = async || {
        let mut failures = 0;
        for _ in 0..300 {
            failures += balance.ready().await.unwrap().call(()).await.map_or(1, |_| 0);
        }
        failures
    };

    assert_eq!(failures_in_300_calls().await, 3, "only the calls that trip it");
    sleep(10 * SECOND).await;
    assert_eq!(failures_in_300_calls().await, 1, "only the probe");
    endpoints[0].set([Step::ok(0)]);
    sleep(10 * SECOND).await;
    assert_eq!(failures_in_300_calls().await, 0);
    assert!(endpoints[0].calls() > 30, "{} calls", endpoints[0].calls());
}

#[tokio::test(start_paused = true)]
async fn a_gating_breaker_wakes_when_its_cooldown_ends() {
    let script = repeat_step(Step::ok(1));
    call(&CircuitBreakerLayer::new(create_open_breaker()).gating().layer(script.clone()))
        .await
        .unwrap();
    assert_eq!(script.call_times(), [10 * SECOND]);
}

#[tokio::test(start_paused = true)]
async fn backpressure_passes_through_all_but_a_keyed_breaker() {
    for kind in Kind::ALL {
        let mut service = kind.wrap(box_test_service(repeat_step(Step::ok(1).unready_for(SECOND))));
        let ready = poll!(service.ready()).is_ready();
        assert_eq!(ready, matches!(kind, Kind::KeyedBreaker), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_with_no_delay_still_yields() {
    let budget =
        RetryBudget::builder().max_attempts(1_000).backoff(Duration::ZERO).build().unwrap();
    let script = repeat_step(Step::fail());
    let service = RetryBudgetLayer::new(budget).layer(script.clone());
    assert!(poll!(std::pin::pin!(service.oneshot(()))).is_pending());
    assert_eq!(script.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_reported_readiness_is_not_polled_again() {
    #[derive(Clone, Default)]
    struct ReadyOnce {
        was_asked: bool,
    }

    impl Service<()> for ReadyOnce {
        type Response = u32;
        type Error = &'static str;
        type Future = Ready<Result<u32, &'static str>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
            let again = std::mem::replace(&mut self.was_asked, true);
            Poll::Ready(if again { Err("asked again") } else { Ok(()) })
        }

        fn call(&mut self, (): ()) -> Self::Future {
            ready(Ok(1))
        }
    }

    for kind in Kind::ALL {
        assert_eq!(
            call(&kind.wrap(box_test_service(ReadyOnce::default()))).await.unwrap(),
            1,
            "{kind:?}"
        );
    }
}
