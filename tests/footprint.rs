//! What a call takes in memory: no allocation, and a small future.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tower::util::ServiceFn;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ballast::*;

const KEYS: u64 = 100;
const HOUR: Duration = Duration::from_secs(3600);

/// Pending once, so that the deadline's timer is needed.
struct Echo {
    request: u64,
    polled: bool,
}

impl Future for Echo {
    type Output = Result<u64, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if std::mem::replace(&mut self.polled, true) {
            return Poll::Ready(Ok(self.request));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

type Leaf = ServiceFn<fn(u64) -> Echo>;

fn echo() -> Leaf {
    service_fn(|request| Echo { request, polled: false })
}

fn last_good() -> LastGoodLayer<u64, u64, u64> {
    LastGoodLayer::keyed(|request: &u64| request % KEYS).ttl(HOUR)
}

fn handler() -> FailureHandler {
    FailureHandler::new("node", FailurePolicy::skip(1, HOUR)).unwrap()
}

fn breaker() -> CircuitBreaker {
    CircuitBreaker::new("prices", BreakerConfig::network())
}

fn tripped() -> CircuitBreaker {
    let breaker = CircuitBreaker::new("prices", BreakerConfig::default());
    (0..5).for_each(|_| breaker.try_acquire().unwrap().record(Class::Transient));
    breaker
}

/// All keys are healthy, but for `u64::MAX`.
fn shards() -> CircuitBreakers<u64> {
    let breakers = CircuitBreakers::new("shards", BreakerConfig::network());
    breakers.force_open(&u64::MAX);
    breakers
}

fn retry() -> RetryBudgetLayer {
    RetryBudgetLayer::new(RetryBudget::network())
}

fn stack<B>(breaker: B) -> impl Service<u64, Response = Served<u64>, Error = Error> + Clone
where
    B: Layer<RetryService<Leaf>>,
    B::Service: Service<u64, Response = u64, Error = Error> + Clone,
{
    (last_good(), FailurePolicyLayer::new(handler()), breaker, retry()).layer(echo())
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// The allocations of 1,000 calls, once the first few have made the store and the timer.
fn allocations_of(mut call: impl FnMut(u64)) -> u64 {
    (0..KEYS).for_each(&mut call);
    allocation_counter::measure(|| (0..1000).for_each(call)).count_total
}

/// Each call is made on a new clone.
fn allocations<S: Service<u64, Error = Error> + Clone>(
    service: &S,
    check: impl Fn(Result<S::Response, Error>) -> bool,
) -> u64 {
    let runtime = runtime();
    allocations_of(|request| assert!(check(runtime.block_on(service.clone().oneshot(request)))))
}

fn succeeded(outcome: Result<u64, Error>) -> bool {
    outcome.is_ok()
}

fn fresh(outcome: Result<Served<u64>, Error>) -> bool {
    !outcome.unwrap().is_stale()
}

fn stale(outcome: Result<Served<u64>, Error>) -> bool {
    outcome.unwrap().is_stale()
}

fn rejected<T>(outcome: Result<T, Error>) -> bool {
    outcome.is_err_and(|error| error.kind() == ErrorKind::CircuitOpen)
}

#[test]
fn the_count_sees_an_allocation_in_a_call() {
    assert_eq!(
        allocations(&retry().layer(echo()).map_response(Box::new), |result| result.is_ok()),
        1000
    );
}

#[test]
fn a_success_allocates_nothing_in_any_layer() {
    assert_eq!(allocations(&CircuitBreakerLayer::new(breaker()).layer(echo()), succeeded), 0);
    assert_eq!(allocations(&FailurePolicyLayer::new(handler()).layer(echo()), succeeded), 0);
    assert_eq!(allocations(&retry().layer(echo()), succeeded), 0);
    assert_eq!(allocations(&retry().throttle_by(|key: &u64| *key).layer(echo()), succeeded), 0);
    assert_eq!(allocations(&last_good().layer(echo()), fresh), 0);
}

#[test]
fn a_success_allocates_nothing_under_any_trip_rule() {
    // A window takes its memory while it first fills.
    let (rules, calls) = (BreakerConfig::builder(), Window::Calls(KEYS as u32));
    for rule in [
        rules.failure_threshold(3),
        rules.failures_within(3, HOUR),
        rules.failure_rate(0.5, calls, 10),
        rules.failure_rate(0.5, Window::Time(HOUR), 10),
        rules.slow_call_rate(HOUR, 0.5, calls, 10),
    ] {
        let layer = CircuitBreakerLayer::new(CircuitBreaker::new("prices", rule.build().unwrap()));
        assert_eq!(allocations(&layer.layer(echo()), succeeded), 0, "{rule:?}");
    }
}

#[test]
fn hooks_listeners_and_a_replaced_budget_add_no_allocation() {
    let hooks = Classifier::new().any_error(|_| None::<Class>).response(|_: &u64| Class::Success);
    let (breaker, retry) = (breaker(), retry().classifier(hooks.clone()));
    breaker.subscribe(|_| {});
    retry.subscribe(|_| {});
    retry.set_budget(RetryBudget::network());
    let service = (CircuitBreakerLayer::new(breaker).classifier(hooks), retry).layer(echo());
    assert_eq!(allocations(&service, succeeded), 0);
}

#[test]
fn successful_calls_and_stale_responses_allocate_nothing_in_a_stack() {
    let breaker = breaker();
    let service = stack(CircuitBreakerLayer::new(breaker.clone()));
    assert_eq!(allocations(&service, fresh), 0);
    breaker.force_open();
    assert_eq!(allocations(&service, stale), 0);
}

#[test]
fn calls_that_a_breaker_rejects_allocate_nothing() {
    let layer = CircuitBreakerLayer::new(tripped());
    assert_eq!(allocations(&layer.layer(echo()), rejected), 0);
    assert_eq!(allocations(&stack(layer), rejected), 0);
}

#[test]
fn calls_that_a_policy_rejects_allocate_nothing() {
    for (policy, kind) in [
        (FailurePolicy::skip(1, HOUR), ErrorKind::Suppressed),
        (FailurePolicy::restart(1, HOUR), ErrorKind::Suppressed),
        (FailurePolicy::Fatal, ErrorKind::Stopped),
    ] {
        let layer = FailurePolicyLayer::new(FailureHandler::new("node", policy).unwrap());
        let failing = layer.layer(service_fn(async |()| Err::<(), _>("down")));
        runtime().block_on(failing.oneshot(())).unwrap_err();
        assert_eq!(
            allocations(&layer.layer(echo()), |result| result.unwrap_err().kind() == kind),
            0
        );
    }
}

#[test]
fn keyed_breakers_allocate_nothing_for_new_healthy_keys_or_for_rejections() {
    let healthy = CircuitBreakerLayer::keyed(shards(), |request: &u64| *request);
    assert_eq!(allocations(&stack(healthy), fresh), 0);
    let open = CircuitBreakerLayer::keyed(shards(), |_: &u64| u64::MAX);
    assert_eq!(allocations(&stack(open), rejected), 0);
}

#[test]
fn permits_and_their_refusals_allocate_nothing() {
    let (closed, open, shards) = (breaker(), tripped(), shards());
    assert_eq!(allocations_of(|_| closed.try_acquire().unwrap().record(Class::Success)), 0);
    assert_eq!(allocations_of(|_| assert!(rejected(open.try_acquire()))), 0);
    assert_eq!(allocations_of(|key| shards.try_acquire(key).unwrap().record(Class::Success)), 0);
    assert_eq!(allocations_of(|_| assert!(rejected(shards.try_acquire(u64::MAX)))), 0);
}

#[test]
fn another_thread_allocates_nothing_after_its_first_calls() {
    let healthy = stack(CircuitBreakerLayer::new(breaker()));
    let open = CircuitBreakerLayer::new(tripped()).layer(echo());
    let count = || (allocations(&healthy, fresh), allocations(&open, rejected));
    assert_eq!(std::thread::scope(|scope| scope.spawn(count).join().unwrap()), (0, 0));
}

#[test]
fn calls_in_flight_together_reuse_their_timers() {
    let (runtime, service) = (runtime(), retry().layer(echo()));
    let call = |request| service.clone().oneshot(request);
    let three = |key| runtime.block_on(async { tokio::try_join!(call(key), call(1), call(2)) });
    assert_eq!(allocations_of(|key| assert_eq!(three(key).unwrap(), (key, 1, 2))), 0);
}

#[cfg(feature = "metrics")]
#[test]
fn a_registry_and_metrics_add_no_allocation() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _installed = ::metrics::set_default_local_recorder(&recorder);
    let (last_good, handler, breaker, retry) = (last_good(), handler(), breaker(), retry());
    let (registry, open, publisher) = (registry::Registry::new(), tripped(), runtime());
    registry.register(&last_good).register(&handler).register(&retry);
    registry.register(&breaker).register(&open);
    let metrics = publisher.block_on(async { tower_ballast::metrics::Metrics::start(&registry) });

    let layers =
        (last_good, FailurePolicyLayer::new(handler), CircuitBreakerLayer::new(breaker), retry);
    assert_eq!(allocations(&layers.layer(echo()), fresh), 0);
    assert_eq!(allocations(&CircuitBreakerLayer::new(open).layer(echo()), rejected), 0);

    metrics.flush();
    let page = recorder.handle().render();
    for name in ["ballast_calls_total", "ballast_rejections_total", "ballast_attempts_total"] {
        let counted = |line: &str| line.starts_with(name) && line.ends_with(" 1100");
        assert!(page.lines().any(counted), "no {name} in {page}");
    }
}

/// How much larger the service's future is than the inner one.
fn added<S: Service<u64>>(_: S) -> usize {
    size_of::<S::Future>() - size_of::<Echo>()
}

#[test]
fn an_error_takes_at_most_seven_words() {
    assert!(size_of::<Error>() <= 56, "{} bytes", size_of::<Error>());
}

#[test]
fn futures_stay_small() {
    let single = || CircuitBreakerLayer::new(breaker());
    let keyed = || CircuitBreakerLayer::keyed(shards(), |request: &u64| *request);
    let sizes = [
        ("breaker", added(single().layer(echo())), 96),
        ("keyed breaker", added(keyed().layer(echo())), 104),
        ("retry", added(retry().layer(echo())), 112),
        ("policy", added(FailurePolicyLayer::new(handler()).layer(echo())), 72),
        ("last-good", added(last_good().layer(echo())), 72),
        ("stack", added(stack(single())), 256),
        ("keyed stack", added(stack(keyed())), 256),
    ];
    assert!(sizes.iter().all(|(_, bytes, limit)| bytes <= limit), "{sizes:?}");
}
