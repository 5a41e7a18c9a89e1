//! What a stack's types allow: naming, boxing, spawning, and neither `Send` nor `'static`.

use std::cell::Cell;
use std::rc::Rc;

use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::support::*;

type Stack<S, Req> = LastGoodService<PolicyService<BreakerService<RetryService<S>>>, Req>;

fn stack<S, Req>(inner: S) -> Stack<S, Req>
where
    S: tower::Service<Req, Response: Clone, Error: Into<BoxError> + 'static> + Clone,
    Req: Clone,
{
    ServiceBuilder::new()
        .layer(LastGoodLayer::latest())
        .layer(create_policy_layer(FailurePolicy::Ignore))
        .layer(CircuitBreakerLayer::new(create_breaker()))
        .layer(create_retry_layer())
        .service(inner)
}

fn flaky() -> Script<u32> {
    Script::new([Step::fail(), Step::ok(1)])
}

#[tokio::test(start_paused = true)]
async fn a_stack_with_closures_can_be_a_struct_field() {
    type Guarded = BreakerService<RetryService<Script<u32>, u32>, u32>;
    struct Client {
        prices: LastGoodService<Guarded, String, usize>,
    }
    let layers = Classifier::new().response(|_: &u32| Class::Success).layers((
        LastGoodLayer::keyed(|symbol: &String| symbol.len()),
        CircuitBreakerLayer::new(create_breaker()),
        create_retry_layer(),
    ));
    let client = Client { prices: layers.layer(flaky()) };
    let answer = tokio::spawn(async move { client.prices.oneshot("ACME".into()).await });
    assert_eq!(answer.await.unwrap().unwrap().into_inner(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stack_can_be_boxed() {
    let service = BoxCloneSyncService::new(stack(flaky()));
    assert_eq!(call(&service).await.unwrap().into_inner(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stack_over_boxed_errors_can_be_spawned() {
    let service = stack(box_test_service(flaky()));
    let answer = tokio::spawn(service.oneshot(()));
    assert_eq!(answer.await.unwrap().unwrap().into_inner(), 1);
}

#[tokio::test(start_paused = true)]
async fn nothing_needs_to_be_send() {
    let service = stack(service_fn(|calls: Rc<Cell<u32>>| async move {
        tokio::task::yield_now().await;
        calls.set(calls.get() + 1);
        if calls.get() < 3 { Err("not yet") } else { Ok(calls) }
    }));
    assert_eq!(service.oneshot(Rc::default()).await.unwrap().get().get(), 3);
}

#[tokio::test(start_paused = true)]
async fn services_requests_and_responses_may_borrow() {
    let (text, calls) = (String::from("two words"), Cell::new(0));
    let service = stack(service_fn(|text| {
        calls.set(calls.get() + 1);
        std::future::ready(str::split(text, ' ').nth(3 - calls.get()).ok_or("no such word"))
    }));
    assert_eq!(service.oneshot(text.as_str()).await.unwrap().into_inner(), "words");
}

#[tokio::test(start_paused = true)]
async fn keys_can_come_from_a_borrowed_request() {
    let (text, shards) =
        (String::from("ACME"), CircuitBreakers::new("shards", create_breaker_config()));
    let service = ServiceBuilder::new()
        .layer(LastGoodLayer::keyed(|text: &&str| text.len()))
        .layer(CircuitBreakerLayer::keyed(shards.clone(), |text: &&str| text.len()))
        .layer(create_retry_layer().throttle_by(|text: &&str| text.len()))
        .service(repeat_step(Step::fail()));
    service.oneshot(text.as_str()).await.unwrap_err();
    assert_eq!(shards.snapshot(&4).failure_count, 1);
}

#[tokio::test(start_paused = true)]
async fn the_layers_spawn_no_task() {
    let service = stack(repeat_step(Step::fail()));
    for _ in 0..5 {
        call(&service).await.unwrap_err();
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    }
}

/// Calls `$service` inside the `async` block of a spawned task, where lifetimes are erased.
macro_rules! assert_spawns {
    ($service:expr) => {{
        let service = $service;
        tokio::spawn(async move { service.oneshot(1).await }).await.unwrap().unwrap();
    }};
}

#[tokio::test(start_paused = true)]
async fn each_stack_type_of_the_manual_can_be_spawned() {
    type Backend = BoxedService<u32, u32>;
    let backend: Backend = box_service(service_fn(async |number| Ok::<u32, BoxError>(number)));
    let classifier = Classifier::new().response(|_: &u32| Class::Success);
    let breaker = || CircuitBreakerLayer::new(create_breaker());
    let policy = || create_policy_layer(FailurePolicy::Ignore);
    let limiter = RateLimiter::new("test", RateConfig::default());
    let get_key = |number: &u32| *number;

    assert_spawns!(create_retry_layer().layer(backend.clone()));
    assert_spawns!(create_retry_layer().clone_request(|n: &u32| Some(*n)).layer(backend.clone()));
    assert_spawns!(breaker().layer(backend.clone()));
    let breakers = CircuitBreakers::new("test", BreakerConfig::network());
    assert_spawns!(CircuitBreakerLayer::keyed(breakers, get_key).layer(backend.clone()));
    assert_spawns!(policy().layer(backend.clone()));
    assert_spawns!(RateLimiterLayer::new(limiter.clone()).layer(backend.clone()));
    assert_spawns!(RateLimiterLayer::keyed(limiter, get_key).layer(backend.clone()));
    assert_spawns!(LastGoodLayer::keyed(get_key).layer(backend.clone()));
    assert_spawns!(EndpointPool::new("test", [("a", backend.clone())]).service());
    assert_spawns!(stack(backend.clone()));
    assert_spawns!(box_service(stack(backend.clone())));
    assert_spawns!(classifier.layers((policy(), breaker(), create_retry_layer())).layer(backend));
}
